"""How the lines of a CSV or TSV file divide into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxdecept.data.tables.text_files import MAX_TABLE_BYTES, lines_of
from jaxdecept.errors import DataError

SNIFFED_CHARACTERS = 2000

_DELIMITERS = "\t;,|"  # in order of preference: names hold commas more often than semicolons
_ONE_COLUMN = "\x1f"  # a delimiter that no text holds
_SINGLE_QUOTED = r"'(?:[^'\\\n]++|\\.|'')*+'"

Dialect = dict[str, Any]  # the options of `csv.reader`


def split_header(line: str) -> tuple[str, list[str]]:
    """A header's delimiter, and its cells. Only headers are sniffed: texts are full of commas and quotes."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff(line, _DELIMITERS).delimiter
    except csv.Error:  # how it says that there is no delimiter
        delimiter = _ONE_COLUMN
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return delimiter, [cell.strip("'") for cell in cells]


def dialect_of(text: str, delimiter: str) -> Dialect:
    """How a table quotes its cells, from its text, which starts with the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    usual: Dialect = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
    if _has_single_quotes(text, delimiter):
        return usual | {"quotechar": "'", "escapechar": "\\" if "\\'" in text else None}
    literal: Dialect = {"delimiter": delimiter, "quoting": csv.QUOTE_NONE}
    if delimiter == "\t" and _has_literal_quotes(text, usual, literal):
        return literal
    return usual


def records(
    lines: Iterable[str], dialect: Dialect, source: str, first: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record's number, counted from `first`, and its cells."""
    number = first - 1
    try:
        for number, cells in enumerate(csv.reader(lines, **dialect), first):
            yield number, cells
    except csv.Error as error:
        raise DataError(
            f"{source}, row {number + 1}: a quoted cell does not end where it should ({error}). "
            'Put double quotes around the whole cell, and write each one inside it twice ("").'
        ) from error


def _has_single_quotes(text: str, delimiter: str) -> bool:
    """As Weka writes: quotes stand only around cells, and the cells that need them have them."""
    if "'" not in text:
        return False
    edge = re.escape(delimiter)
    cell = rf"(?<![^{edge}\n ]){_SINGLE_QUOTED}(?![^{edge}\n])"
    if not re.fullmatch(rf"""(?:[^'"]++|{cell})*+""", text):
        return False
    if any(delimiter in quoted for quoted in re.findall(cell, text)):
        return True
    return not re.search(r"\w \w", re.sub(cell, "", text.partition("\n")[2]))


def _has_literal_quotes(text: str, usual: Dialect, literal: Dialect) -> bool:
    """TSV comes with quoted cells, from spreadsheets, or with quotes as plain text."""
    if '"' not in text:
        return True
    lines = lines_of(text)
    try:
        if sum(1 for _ in csv.reader(lines, **usual)) == len(lines):
            return False
    except csv.Error:
        return True
    widths = [len(cells) for cells in csv.reader(lines, **literal) if any(cells)]
    return min(widths) >= widths[0]
