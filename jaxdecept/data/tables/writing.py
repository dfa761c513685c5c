"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from jaxdecept import files

# Apostrophes in front count too, so that `unguard` undoes exactly what `_guard` did.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_table(path: str | Path | None, columns: Mapping[str, Iterable[object]]) -> None:
    """Write UTF-8 CSV, whole or not at all; with no path, to standard output.

    Text that looks like a formula gets an apostrophe in front.

    `columns` has each column's values by its name.
    """
    lines = chain([columns], zip(*columns.values(), strict=True))
    rows = (list(map(_guard, line)) for line in lines)
    if path is None:
        _write_rows(sys.stdout, rows, "\n")
        return
    with (
        files.replacing(Path(path)) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        _write_rows(file, rows, "\r\n")


def _write_rows(file: TextIO, rows: Iterable[list[str]], line_end: str) -> None:
    """Double quotes keep a text that is itself in single quotes from being read as a quoted cell."""
    usual = csv.writer(file, lineterminator=line_end)
    quoting = csv.writer(file, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    for row in rows:
        if "'" in "".join(row) and any(cell.endswith("'") for cell in row):
            quoting.writerow(row)
        else:
            usual.writerow(row)


def as_columns(lines: Sequence[Mapping[str, Any]], names: Iterable[str] = ()) -> dict[str, list[Any]]:
    """Give `names` where there may be no lines."""
    return {name: [line[name] for line in lines] for name in names or lines[0]}


def unguard(cell: str) -> str:
    """A cell as it was before `write_table` protected it."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _guard(value: object) -> str:
    if isinstance(value, str | Path) and _is_formula(str(value)):
        return f"'{value}"
    return "" if value is None else str(value)


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)
