"""From the ways in which people write labels to 1 for deceptive and 0 for truthful."""

import re
from collections.abc import Mapping

import numpy as np

from jaxdecept.data.tables.reading import Table, name_key, tidy
from jaxdecept.errors import DataError

_DECEPTIVE = ("deceptive", "deception", "lie", "lies", "lying", "d")
_TRUTHFUL = ("truthful", "truth", "honest", "t")
CLASS_NAMES = {*_DECEPTIVE, *_TRUTHFUL}
_YES, _NO = ("true", "yes", "y", "1"), ("false", "no", "n", "0")

# Column names that say what "true" means. A bare "truth" does not: it may be the ground truth.
LABEL_FOR_YES = dict.fromkeys(("deceptive", "is_deceptive", "deception", "lie", "is_lie", "lying"), 1)
LABEL_FOR_YES |= dict.fromkeys(("truthful", "is_truthful", "is_true", "is_truth", "honest", "is_honest"), 0)


def parse_labels(
    table: Table, column: int, deceptive: str | None, *, also: Mapping[str, int] | None = None
) -> np.ndarray:
    """The labels of a column. `deceptive` names the deceptive value, or several with commas between.

    `also` has the meanings of further values, in lower case.
    """
    name, cells = table.names[column], table.columns[column]
    values = {cell: _plain(cell) for cell in dict.fromkeys(cells)}
    distinct = list(dict.fromkeys(values.values()))
    found = ", ".join(f"'{value[:30]}'" for value in distinct[:8]) + (", ..." if len(distinct) > 8 else "")
    if deceptive is None:
        meanings = {**_meanings(name_key(name), distinct), **(also or {})}
    else:
        chosen = {_plain(deceptive)} & set(distinct) or set(map(_plain, deceptive.split(",")))
        if len(distinct) > 1 and chosen.isdisjoint(distinct):
            raise DataError(f"{table.source}: no label is '{deceptive}'. Give --deceptive one of {found}.")
        meanings = {value: int(value in chosen) for value in distinct}
    for cell, value in values.items():
        if value not in meanings:
            table.refuse(
                cells.index(cell),
                f"it is not clear whether '{tidy(cell)[:30]}' in column '{name}' means deceptive or "
                f"truthful. The labels are {found}. Correct the row, or name the deceptive label with "
                "--deceptive VALUE; every other label then counts as truthful.",
            )
    return np.array([meanings[values[cell]] for cell in cells])


def _plain(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", tidy(cell).casefold())


def _meanings(column: str, values: list[str]) -> dict[str, int]:
    meanings = dict.fromkeys((*_DECEPTIVE, "1"), 1) | dict.fromkeys((*_TRUTHFUL, "0"), 0)
    if (yes := LABEL_FOR_YES.get(column)) is not None:
        meanings |= dict.fromkeys(_YES, yes) | dict.fromkeys(_NO, 1 - yes)
        if "f" in values:  # Beside "f", "t" is true rather than truthful.
            meanings |= {"t": yes, "f": 1 - yes}
    return meanings
