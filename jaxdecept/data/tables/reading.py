"""CSV, TSV, JSON Lines and Parquet files as columns of text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, Self

from jaxdecept.data.tables.writing import unguard
from jaxdecept.errors import DataError

MAX_TABLE_BYTES = 1 << 30
FORMATS = "CSV, TSV, JSON Lines or Parquet"
PARQUET, JSON = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON, *PARQUET)
HEADER_WITHIN = 20  # lines

# Offered other single-byte code pages too, detectors misread small Windows-1252 files.
_ENCODINGS: tuple[str, ...] = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ENCODINGS += ("gb18030", "cp932", "cp949")
_DELIMITERS = "\t;,|"  # in order of preference: names hold commas more often than semicolons
_SAVE_AS_TABLE = f"Save the table as {FORMATS}, in UTF-8."
_ONE_COLUMN = "\x1f"  # a delimiter that no text holds


@dataclass(frozen=True)
class Table:
    """Named columns of text, and each row's number as a spreadsheet shows it."""

    source: str
    names: Sequence[str]
    columns: Sequence[Sequence[str]]
    row_numbers: Sequence[int]
    comma_separated: bool = False
    deceptive: str | None = None  # what a known corpus calls its deceptive labels
    hides_speakers: bool = False  # whether speakers are known to recur, though no column names them

    @classmethod
    def of(
        cls,
        source: str,
        records: Sequence[Mapping[str, Any]],
        numbers: Sequence[int] | None = None,
        **facts: Any,
    ) -> Self:
        """From a mapping for each row."""
        names = list(dict.fromkeys(name for record in records for name in record))
        columns = [[as_cell(record.get(name)) for record in records] for name in names]
        return cls(source, names, columns, numbers or range(1, len(records) + 1), **facts)

    def column(self, name: str) -> Sequence[str]:
        """Empty if there is none of that name."""
        keys = list(map(name_key, self.names))
        return self.columns[keys.index(name_key(name))] if name_key(name) in keys else ()

    def refuse(self, index: int, problem: str) -> NoReturn:
        raise DataError(f"{self.source}, row {self.row_numbers[index]}: {problem}")


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read a table whose header is the row with most of the `expected` names."""
    if path.suffix.lower() in PARQUET:
        return _read_parquet(_within_limit(path))
    return parse_table(read_text(path), path, expected)


def parse_table(text: str, path: Path, expected: Collection[str]) -> Table:
    if path.suffix.lower() in JSON:
        numbered = dict(_json_records(text, str(path)))
        return Table.of(str(path), list(numbered.values()), list(numbered))
    return _read_delimited(text, str(path), {name_key(name) for name in expected})


def read_text(path: Path, *, mend: str = _SAVE_AS_TABLE) -> str:
    return decode(_within_limit(path).read_bytes(), str(path), mend=mend)


def _within_limit(path: Path) -> Path:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GB. Divide it into several files.")
    return path


def detect_encoding(data: bytes, source: str, *, mend: str = _SAVE_AS_TABLE) -> str:
    import chardet

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise DataError(f"{source} is not a text file. {mend}")
    return encoding


def decode(data: bytes, source: str, *, mend: str = _SAVE_AS_TABLE) -> str:
    """Text from bytes, with every line end as a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), detect_encoding(data, source, mend=mend)).read()
    except UnicodeError as error:
        raise DataError(f"{source} is damaged or mixes encodings ({error}). Save it as UTF-8.") from error


def tidy(cell: str) -> str:
    """A name, label or number in plain characters, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def name_key(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return re.sub(r"[\s_\-\ufeff]+", "_", tidy(name).casefold()).strip("_")


def _read_delimited(text: str, source: str, expected: set[str]) -> Table:
    lines = [f"{line}\n" for line in text.split("\n")]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    top, delimiter = _find_header(lines, expected)
    header, *records = _parse(lines[top:], delimiter, source, top) or [[]]
    names = [unguard(name).strip() for name in header]
    needed = 1 + max((at for at, name in enumerate(names) if name_key(name) in expected), default=0)
    rows, numbers = [], []
    for number, cells in enumerate(records, start=top + 2):
        if is_filler(cells, header):
            continue
        if len(cells) < needed or "".join(cells[len(names) :]).strip():
            raise DataError(
                f"{source}, row {number}: found {len(cells)} cells, but the header has {len(names)}. "
                "Complete or remove the row, and put double quotes around a text "
                f"that holds {delimiter!r} or a line break."
            )
        rows.append(cells + [""] * (len(names) - len(cells)))
        numbers.append(number)
    columns = [[unguard(row[at]) for row in rows] for at in range(len(names))]
    return Table(source, names, columns, numbers, comma_separated=delimiter == ",")


def is_filler(cells: list[str], header: list[str]) -> bool:
    blank = not "".join(cells).strip()
    if len(header) == 1:
        return blank and cells != [""]  # A lone pair of quotes is an empty text.
    return blank or cells == header  # Files joined end to end repeat their header.


def _find_header(lines: Sequence[str], expected: set[str]) -> tuple[int, str]:
    """The header's index and its delimiter. Only it is sniffed: texts are full of commas and quotes."""
    best, found = -1, (0, _ONE_COLUMN)
    for index, line in islice(((at, line) for at, line in enumerate(lines) if line.strip()), HEADER_WITHIN):
        sample = line[:2000].rstrip("\n")
        if sum(name in name_key(sample) for name in expected) <= best:
            continue
        delimiter, cells = split_line(sample)
        if (known := len(expected.intersection(map(name_key, cells)))) > best:
            best, found = known, (index, delimiter)
    return found


def split_line(line: str) -> tuple[str, list[str]]:
    """A header's delimiter, and its cells."""
    delimiter = _sniff(line[:2000].rstrip("\n"))
    return delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _sniff(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(header, _DELIMITERS).delimiter
    except csv.Error:  # how it says that there is no delimiter
        return _ONE_COLUMN


def _parse(lines: Sequence[str], delimiter: str, source: str, top: int) -> list[list[str]]:
    """Records of cells. TSV comes with quoted cells, from spreadsheets, or with quotes as plain text."""
    literal = list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)) if delimiter == "\t" else []
    records: list[list[str]] = []
    try:
        records.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if literal:
            return literal
        raise DataError(
            f"{source}, row {top + len(records) + 1}: a quoted cell does not end where it should ({error}). "
            'Put double quotes around the whole cell, and write each one inside it twice ("").'
        ) from error
    every_line_is_a_row = literal and all(len(cells) >= len(literal[0]) for cells in literal if any(cells))
    return literal if every_line_is_a_row and len(literal) != len(records) else records


def _json_records(text: str, source: str) -> Iterator[tuple[int, dict[str, object]]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    mend = 'Write one object on each line, such as {"text": "I was at home", "label": "truthful"}.'
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise DataError(f"{source}, row {number}: this is not JSON ({reason}). {mend}") from error
        if not isinstance(record, dict):
            raise DataError(f"{source}, row {number}: this is not a JSON object. {mend}")
        yield number, record


@contextmanager
def opened_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}). Export it again.") from error


def _read_parquet(path: Path) -> Table:
    with opened_parquet(path) as file:
        table = file.read()
    columns = [[as_cell(value) for value in column.to_pylist()] for column in table.columns]
    return Table(str(path), table.column_names, columns, range(1, table.num_rows + 1))


def as_cell(value: object) -> str:
    if value is None or value != value:  # pandas writes NaN for a missing value
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
