"""The one reader of tables: it finds the header, and gives the rows below it as text."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn, Self

from jaxdecept.data.tables import dialects, formats
from jaxdecept.data.tables.formats import as_cell
from jaxdecept.data.tables.text_files import TextFile, check_size, format_suffix, open_text
from jaxdecept.data.tables.writing import unguard
from jaxdecept.data.waveform import Waveform
from jaxdecept.errors import DataError

FORMATS = "CSV, TSV, Excel, JSON or Parquet"
PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON, *PARQUET, *WORKBOOKS)
HEADER_WITHIN = 20  # lines that are not blank

Record = tuple[int, list[str]]  # a row's number as a spreadsheet shows it, and its cells


@dataclass(frozen=True)
class Table:
    """Named columns of text, and each row's number as a spreadsheet shows it."""

    source: str
    names: Sequence[str]
    columns: Sequence[Sequence[str]]
    row_numbers: Sequence[int]
    comma_separated: bool = False
    encoding: str | None = None
    labels: Mapping[str, int] | None = None  # what a known corpus means by its label values
    hides_speakers: bool = False  # whether speakers are known to recur, though no column names them
    waveforms: Mapping[str, Waveform] = field(default_factory=dict)  # by the cell that stands for each

    @classmethod
    def of(
        cls,
        source: str,
        records: Sequence[Mapping[str, object]],
        numbers: Sequence[int] | None = None,
        *,
        encoding: str | None = None,
        labels: Mapping[str, int] | None = None,
        hides_speakers: bool = False,
    ) -> Self:
        """From a mapping for each row."""
        names = list(dict.fromkeys(name for record in records for name in record))
        columns = [[as_cell(record.get(name)) for record in records] for name in names]
        numbers = numbers or range(1, len(records) + 1)
        return cls(
            source, names, columns, numbers, encoding=encoding, labels=labels, hides_speakers=hides_speakers
        )

    def column(self, name: str) -> Sequence[str]:
        """Empty if there is none of that name."""
        keys = list(map(name_key, self.names))
        return self.columns[keys.index(name_key(name))] if name_key(name) in keys else ()

    def refuse(self, index: int, problem: str) -> NoReturn:
        raise DataError(f"{self.source}, row {self.row_numbers[index]}: {problem}")


@dataclass(frozen=True)
class Rows:
    """A table's header, and its records, which can be gone through once. Each is as wide as the header."""

    source: str
    names: list[str]
    records: Iterator[Record]
    comma_separated: bool = False
    encoding: str | None = None
    text_names: Collection[str] = ()  # the columns that the file declares not to be numbers

    def table(self, records: Sequence[Record], places: Sequence[int]) -> Table:
        """The columns at `places`, from records that hold just those."""
        names = [self.names[place] for place in places]
        columns = [[unguard(cells[at]) for _, cells in records] for at in range(len(names))]
        numbers = [number for number, _ in records]
        return Table(self.source, names, columns, numbers, self.comma_separated, self.encoding)


def read_table(path: Path, expected: Collection[str], encoding: str | None = None) -> Table:
    """Read a table whose header is the row with most of the `expected` names."""
    suffix = format_suffix(path)
    if suffix not in (*PARQUET, *WORKBOOKS):
        return parse_table(open_text(path, encoding), expected)
    check_size(path, path.stat().st_size)
    if suffix in WORKBOOKS:
        return _whole(_sheet_rows(path, expected))
    with formats.opened_parquet(path) as file:
        table = file.read()
        columns = list(map(formats.arrow_cells, table.columns))
    return Table(str(path), table.column_names, columns, range(1, table.num_rows + 1))


def parse_table(file: TextFile, expected: Collection[str]) -> Table:
    """`read_table` for a text file that has been read."""
    suffix = format_suffix(file.path)
    if suffix not in JSON:
        return _whole(_delimited_rows(file, expected, every_cell=False))
    numbered = formats.json_records(file.text, str(file.path), by_line=suffix != ".json")
    return Table.of(str(file.path), list(numbered.values()), list(numbered), encoding=file.encoding)


def open_rows(path: Path, expected: Collection[str], encoding: str | None = None) -> Rows:
    """`read_table` for a wide table, whose text is not held in memory and whose rows must be complete."""
    suffix = format_suffix(path)
    if suffix in (*PARQUET, *WORKBOOKS, *JSON):
        table = read_table(path, expected, encoding)
        records = zip(table.row_numbers, map(list, zip(*table.columns, strict=True)), strict=False)
        return Rows(table.source, list(table.names), records, encoding=table.encoding)
    file = open_text(path, encoding, wide=True)
    if suffix != ".arff":
        return _delimited_rows(file, expected, every_cell=True)
    is_numeric, data = formats.arff(file)
    names = list(is_numeric)
    text_names = {name for name in names if not is_numeric[name]}
    return Rows(str(path), names, _body(data, names, len(names), str(path)), True, file.encoding, text_names)


def tidy(cell: str) -> str:
    """A name, label or number in plain characters, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def name_key(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return re.sub(r"[\s_\-\ufeff]+", "_", tidy(name).casefold()).strip("_")


def name_letters(name: str) -> str:
    """A name's letters and digits alone, so that `SpeakerID` and `speaker.id` are alike."""
    return re.sub(r"[\W_]+", "", name_key(name))


def name_words(name: str) -> list[str]:
    """The words of a name such as `utt_start`, `Begin Time (s)` or `SpeakerID`, in lower case."""
    return re.findall(r"[^\W_]+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))


def _whole(rows: Rows) -> Table:
    return rows.table(list(rows.records), range(len(rows.names)))


def _delimited_rows(file: TextFile, expected: Collection[str], *, every_cell: bool) -> Rows:
    source = str(file.path)
    lines = enumerate(re.finditer(r"(?m)^.*$", file.text))
    first = list(islice(((index, line) for index, line in lines if line[0].strip()), HEADER_WITHIN))
    if not first:
        return Rows(source, [], iter(()))
    split = [dialects.split_header(line[0][: dialects.SNIFFED_CHARACTERS]) for _, line in first]
    place, _ = _find_header([cells for _, cells in split], expected)
    top, line = first[place]
    delimiter = split[place][0]
    dialect = dialects.dialect_of(file.text[line.start() :], delimiter)
    records = dialects.records(islice(file.lines(), top, None), dialect, source, top + 1)
    _, header = next(records)
    names = [unguard(name).strip() for name in header]
    wanted = set(map(name_letters, expected))
    needed = [at for at, name in enumerate(names) if name and (every_cell or name_letters(name) in wanted)]
    body = _body(records, header, 1 + max(needed, default=0), source, delimiter)
    return Rows(source, names, body, delimiter == ",", file.encoding)


def _sheet_rows(path: Path, expected: Collection[str]) -> Rows:
    """The rows of the sheet whose header has most of the expected names."""
    sheets: dict[str, list[Record]] = {}
    known: dict[str, int] = {}
    for name, rows in formats.sheets(path).items():
        filled = [(number, cells) for number, cells in enumerate(rows, start=1) if "".join(cells).strip()]
        if filled:
            top, known[name] = _find_header([cells for _, cells in filled[:HEADER_WITHIN]], expected)
            sheets[name] = filled[top:]
    if not sheets:
        return Rows(str(path), [], iter(()))
    best = [name for name in sheets if known[name] == max(known.values())]
    if len(best) > 1:
        raise DataError(
            f"{path} has a table on each of the sheets {', '.join(best)}. "
            "Put the rows on one sheet, and hide or delete the others."
        )
    (_, header), *records = sheets[best[0]]
    return Rows(str(path), [unguard(name).strip() for name in header], _body(records, header, 0, str(path)))


def _find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[int, int]:
    """The index of the first row with most expected names, and their count.

    If no row has any, it is the first that is about as wide as the widest, which a title is not.
    """
    wanted = set(map(name_letters, expected))
    known = [len(wanted.intersection(map(name_letters, cells))) for cells in rows]
    if max(known):
        return known.index(max(known)), max(known)
    widths = [max((1 + at for at, cell in enumerate(cells) if cell), default=0) for cells in rows]
    usual = sorted(widths)[len(widths) // 2]
    return next(index for index, width in enumerate(widths) if width == usual or 2 * width > usual), 0


def _body(
    records: Iterable[Record], header: list[str], needed: int, source: str, delimiter: str = ","
) -> Iterator[Record]:
    """The records that hold an example. Each must have its first `needed` cells."""
    width = len(header)
    examples = (record for record in records if not _is_filler(record[1], header))
    first = list(islice(examples, 2))
    for number, cells in chain(first[_survey_headers(header, first) :], examples):
        if len(cells) != width:
            if len(cells) < needed or "".join(cells[width:]).strip():
                raise DataError(
                    f"{source}, row {number}: found {len(cells)} cells, but the header has {width}. "
                    "Complete or remove the row, and put double quotes around a text "
                    f"that holds {delimiter!r} or a line break."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield number, cells


def _is_filler(cells: list[str], header: list[str]) -> bool:
    blank = not any(map(str.strip, cells))
    if len(header) == 1:
        return blank and cells != [""]  # A lone pair of quotes is an empty text.
    return blank or cells == header  # Files joined end to end repeat their header.


def _survey_headers(header: list[str], first: Sequence[Record]) -> int:
    """How many of the first records are the further headers of Qualtrics: the questions, and their ids."""
    for count, (_, cells) in enumerate(first, start=1):
        if any(cell.startswith('{"ImportId":') for cell in cells):
            return count
    below = dict(zip(header, first[0][1], strict=False)) if first else {}
    return int(below.get("ResponseId") == "Response ID" or below.get("StartDate") == "Start Date")
