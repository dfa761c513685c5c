"""Numbers and times as people write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from jaxdecept.data.tables.reading import Table, tidy

_UNCLEAR = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,210 is either 1.21 or 1210
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\u2019 ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")  # 1.200,25
_DECIMAL = re.compile(r"[+-]?(?:\d*|\d{1,3}(?:([,.'\u2019 ])\d{3})+(?!\1))(?P<mark>[.,])\d+(?:[eE][+-]?\d+)?")
_NO_TIMES = ("", "nat", "na", "nan")  # as pandas and R write a missing time


class UnclearNumberError(ValueError):
    """A comma may divide thousands or start the decimals."""


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The point or the comma, if the cells that can be read in only one way agree on it."""
    marks = set()
    for cell in map(str.strip, cells):
        if (match := _DECIMAL.fullmatch(cell)) and not _UNCLEAR.fullmatch(cell):
            marks.add(match["mark"])
    return marks.pop() if len(marks) == 1 else None


def to_number(cell: str, mark: str | None) -> float:
    """The number in a cell of a table with this decimal mark. Raises ValueError if there is none."""
    cell = tidy(cell).replace("\u2212", "-")
    if unclear := _UNCLEAR.fullmatch(cell):
        if mark is None and unclear[1] == ",":
            raise UnclearNumberError("may be thousands or a decimal. Write it without a comma.")
        if mark not in (None, unclear[1]):
            cell = cell.replace(unclear[1], "")
    elif grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return float(cell.replace(",", "."))


def to_numbers(cells: Sequence[str], mark: str | None) -> list[float]:
    """`to_number` of each cell, quickly where all are plain."""
    try:
        if mark != ",":
            return list(map(float, cells))
        joined = "\0".join(cells)
        if "." not in joined and joined.count("\0") == len(cells) - 1:
            return list(map(float, joined.replace(",", ".").split("\0")))
    except ValueError:
        pass
    return [to_number(cell, mark) for cell in cells]


def read_seconds(table: Table, name: str, cells: Sequence[str], unit: float = 1) -> list[float | None]:
    """Times such as 83.5, 1:23,5 or 0 days 00:01:23.5; None where a cell is blank.

    A bare number counts in units of `unit` seconds.
    """
    with suppress(ValueError):  # Plain numbers need none of what follows.
        plain = [float(cell) * unit if cell else None for cell in cells]
        if math.isfinite(sum(filter(None, plain))):
            return plain
    cells = list(map(tidy, cells))
    mark = None
    if any("," in cell for cell in cells):
        mark = decimal_mark(cells)
        if mark is None and not table.comma_separated and not any("." in cell for cell in cells):
            mark = ","
    times: list[float | None] = []
    for index, cell in enumerate(cells):
        try:
            time = None if cell.lower() in _NO_TIMES else _seconds(cell, mark, unit)
        except UnclearNumberError as error:
            table.refuse(index, f"the {name} '{cell}' {error}")
        if time is not None and not math.isfinite(time):
            table.refuse(index, f"the {name} '{cell[:30]}' is not a time. Write seconds, such as 83.5.")
        times.append(time)
    return times


def _seconds(cell: str, mark: str | None, unit: float) -> float:
    """NaN for what is no time."""
    try:
        return to_numbers([cell], mark)[0] * unit
    except UnclearNumberError:
        raise
    except ValueError:
        import pytimeparse2

    # It would read the frames of a timecode, 00:01:23:12, as seconds.
    if len(cell) > 50 or cell.count(":") > 2 or not re.search(r"\d", cell):
        return math.nan
    seconds = pytimeparse2.parse(re.sub(r"(?<=\d),(?=\d)", ".", cell))
    return math.nan if seconds is None else float(seconds)
