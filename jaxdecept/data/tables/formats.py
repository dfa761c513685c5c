"""Tables that are not delimited text: JSON, Excel, Parquet and ARFF."""

import datetime
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxdecept.data.tables import dialects
from jaxdecept.data.tables.text_files import TextFile, check_size
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    import pyarrow.parquet
    from python_calamine import CalamineSheet

_JSON_MEND = 'Write one object on each line, such as {"text": "I was at home", "label": "truthful"}.'
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))\s+(\S+)""")
_ARFF = {"quotechar": "'", "escapechar": "\\", "skipinitialspace": True}


def as_cell(value: object) -> str:
    if value is None or value != value:  # pandas writes NaN for a missing value
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return str(value)


def json_records(text: str, source: str, *, by_line: bool) -> dict[int, dict[str, object]]:
    """Each row's number and fields, from JSON Lines, one list or, unless `by_line`, one object."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    values = {}
    number = 0
    stripped = text.lstrip()
    try:
        whole = None
        end = 0
        if stripped.startswith("[") or (stripped and not by_line):
            whole, end = decoder.raw_decode(text, text.index(stripped[0]))
        if end and not text[end:].strip():
            values = dict(enumerate(_json_rows(whole), start=1))
        else:
            for number, line in enumerate(text.split("\n"), start=1):
                if line.strip():
                    values[number] = decoder.decode(line)
    except (ValueError, RecursionError) as error:
        place = f"row {number}" if number else f"line {getattr(error, 'lineno', 1)}"
        reason = getattr(error, "msg", "nested too deeply")
        raise DataError(f"{source}, {place}: this is not JSON ({reason}). {_JSON_MEND}") from error
    records = {}
    for number, value in values.items():
        if not isinstance(value, dict):
            raise DataError(f"{source}, row {number}: this is not a JSON object. {_JSON_MEND}")
        records[number] = value
    return records


def _json_rows(value: object) -> list[object]:
    """The rows of a list, of an object around one list of objects, or of an object of columns."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not value:
        return [value]
    parts = list(value.values())
    lists = [part for part in parts if isinstance(part, list)]
    tables = [part for part in lists if part and isinstance(part[0], dict)]
    if len(tables) == 1 and value.keys().isdisjoint(("text", "audio")):
        return tables[0]
    if len(lists) == len(parts) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    if all(isinstance(part, dict) for part in parts):  # as pandas writes by default
        return [{name: column.get(row) for name, column in value.items()} for row in parts[0]]
    return [value]


def sheets(path: Path, most: int | None = None) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet of a workbook, by its name; at `most` so many of each."""
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                check_size(path, sum(member.file_size for member in zipped.infolist()))
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            visible = python_calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            merges = path.suffix.lower() != ".ods"  # The library cannot list them there.
            found = ((name, book.get_sheet_by_name(name, load_merged_cells=merges)) for name in names)
            return {name: _sheet_rows(sheet, most, merges) for name, sheet in found}
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}). Save it again.") from error


def _sheet_rows(sheet: "CalamineSheet", most: int | None, merges: bool) -> list[list[str]]:
    """A cell that is merged down over several rows, as a speaker's often is, counts in each."""
    rows = [list(map(_sheet_cell, row)) for row in sheet.to_python(skip_empty_area=False, nrows=most)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(row):
                row[column] = rows[top][column]
    return rows


def _sheet_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # A workbook has no other kind of number.
        return str(int(value))
    return as_cell(value).replace("\r\n", "\n")


@contextmanager
def opened_parquet(path: Path) -> Iterator["pyarrow.parquet.ParquetFile"]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}). Export it again.") from error


def arrow_cells(column: "pyarrow.Array | pyarrow.ChunkedArray") -> list[str]:
    return list(map(as_cell, arrow_values(column)))


def arrow_values(column: "pyarrow.Array | pyarrow.ChunkedArray") -> list[object]:
    import pyarrow

    if pyarrow.types.is_duration(column.type):  # Python's own durations hold no nanoseconds.
        column = column.cast(pyarrow.duration("us"), safe=False)
    return column.to_pylist()


def arff(file: TextFile) -> tuple[dict[str, bool], Iterator[tuple[int, list[str]]]]:
    """Whether each attribute is numeric, by its name, and the numbered records."""
    lines = file.lines()
    is_numeric: dict[str, bool] = {}
    for line in lines:
        if match := _ATTRIBUTE.match(line):
            name = match[1] or match[2] or match[3] or ""
            is_numeric[name] = match[4].lower() in ("numeric", "real", "integer")
        elif is_numeric and line.lstrip().lower().startswith("@data"):
            data = (line for line in lines if line.strip() and not line.lstrip().startswith("%"))
            return is_numeric, dialects.records(data, _ARFF, str(file.path), 1)
    raise DataError(f"{file.path} is not ARFF: it needs @attribute lines and then @data. Export it again.")
