"""The numbers of a wide table, apart from its other columns."""

import array
import logging
import re
import zipfile
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NoReturn

import numpy as np

from jaxdecept.data.corpus import Features
from jaxdecept.data.labels import MISSING
from jaxdecept.data.tables import formats
from jaxdecept.data.tables.numbers import UnclearNumberError, decimal_mark, to_number, to_numbers
from jaxdecept.data.tables.reading import PARQUET, Rows, Table, open_rows
from jaxdecept.data.tables.text_files import check_size, format_suffix
from jaxdecept.errors import DataError

log = logging.getLogger(__name__)

ARRAYS = (".npy", ".npz")

# The first rows, and as many more as hold these cells, tell the columns of words and the decimal mark.
_FIRST_ROWS = 4
_FIRST_CELLS = 30_000
_PARQUET_CELLS_AT_ONCE = 1 << 24
_NO_NUMBER = "which is no finite number. Correct it, or remove the row or the column."


def read_feature_file(
    path: Path, is_feature: Callable[[str], bool], expected: Collection[str], encoding: str | None
) -> tuple[Table, Features]:
    """The other columns as text, and the features. The header is the row with most `expected` names."""
    check_size(path, path.stat().st_size, wide=True)
    if format_suffix(path) in ARRAYS:
        table, features = _from_arrays(path)
    elif format_suffix(path) in PARQUET:
        table, features = _from_parquet(path, is_feature)
    else:
        table, features = _from_rows(open_rows(path, expected, encoding), is_feature)
    if bad := features.first_not_finite():
        row, column = bad
        table.refuse(row, f"'{features.names[column]}' is '{features.values[row, column]}', {_NO_NUMBER}")
    return table, features


def _others(source: str, names: Sequence[str], chosen: list[int]) -> list[int]:
    """The places of the columns that are not among the chosen features."""
    if not chosen:
        raise DataError(f"{source} has no columns of features. Its header is: {', '.join(names)[:300]}.")
    return sorted(set(range(len(names))) - set(chosen))


def _from_rows(rows: Rows, is_feature: Callable[[str], bool]) -> tuple[Table, Features]:
    first = list(islice(rows.records, _FIRST_ROWS + _FIRST_CELLS // max(len(rows.names), 1)))
    chosen = []
    for place, name in enumerate(rows.names):
        if name in rows.text_names or not is_feature(name):
            continue
        if _holds_words([cells[place] for _, cells in first]):
            log.info("The column '%s' of %s holds words, so it is no feature.", name, rows.source)
        else:
            chosen.append(place)
    others = _others(rows.source, rows.names, chosen)
    names = [rows.names[place] for place in chosen]
    is_one_run = chosen[-1] - chosen[0] + 1 == len(chosen)
    pick = itemgetter(slice(chosen[0], chosen[-1] + 1)) if is_one_run else itemgetter(*chosen)
    mark = decimal_mark(cell for _, cells in first for cell in pick(cells))
    values = array.array("f")  # It grows in place, so that the matrix is never held twice.
    records = []
    for number, cells in chain(first, rows.records):
        try:
            values.fromlist(to_numbers(pick(cells), mark))
        except ValueError:
            _refuse_row(f"{rows.source}, row {number}", names, pick(cells), mark)
        records.append((number, [_text(cells[place]) for place in others]))
    matrix = np.frombuffer(values, np.float32).reshape(len(records), len(chosen))
    return rows.table(records, others), Features(names, matrix)


def _holds_words(cells: Sequence[str]) -> bool:
    """Whether a column holds remarks or names, rather than numbers of which some are missing or mistyped."""
    if any(re.fullmatch(r"\W*+\d[\W\deE]*", cell) for cell in cells):
        return False
    words = {cell.strip().casefold() for cell in cells} - MISSING - {"inf", "-inf"}
    return any(not word.startswith("#") for word in words)


def _refuse_row(where: str, names: Sequence[str], cells: Sequence[str], mark: str | None) -> NoReturn:
    for name, cell in zip(names, cells, strict=True):
        try:
            to_number(cell, mark)
        except ValueError as error:
            problem = f"which {error}" if isinstance(error, UnclearNumberError) else _NO_NUMBER
            raise DataError(f"{where}: '{name}' is '{cell[:30]}', {problem}") from error
    raise DataError(f"{where}: a feature is no number. Correct it, or remove the row.")


def _from_parquet(path: Path, is_feature: Callable[[str], bool]) -> tuple[Table, Features]:
    """Columns of numbers are copied as they are; numbers stored as text go the way of any other table."""
    import pyarrow

    with formats.opened_parquet(path) as file:
        names = file.schema_arrow.names
        kinds = file.schema_arrow.types
        chosen = [place for place, name in enumerate(names) if is_feature(name)]
        others = _others(str(path), names, chosen)
        if not all(pyarrow.types.is_floating(kinds[x]) or pyarrow.types.is_integer(kinds[x]) for x in chosen):
            return _from_rows(open_rows(path, ()), is_feature)
        matrix = np.empty((file.metadata.num_rows, len(chosen)), np.float32)
        columns: list[list[str]] = [[] for _ in others]
        done = 0
        for batch in file.iter_batches(1 + _PARQUET_CELLS_AT_ONCE // len(names)):
            numbers = [batch.column(place).cast(pyarrow.float32(), safe=False) for place in chosen]
            block = pyarrow.concat_arrays(numbers).to_numpy(zero_copy_only=False)
            matrix[done : done + batch.num_rows] = block.reshape(len(chosen), -1).T
            for cells, place in zip(columns, others, strict=True):
                cells += map(_text, formats.arrow_cells(batch.column(place)))
            done += batch.num_rows
    table = Table(str(path), [names[place] for place in others], columns, range(1, done + 1))
    return table, Features([names[place] for place in chosen], matrix)


def _from_arrays(path: Path) -> tuple[Table, Features]:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} cannot be read as a table of features ({str(error)[:200]}). Export it again."
        ) from error
    matrices = [name for name, x in arrays.items() if x.ndim == 2 and x.dtype.kind in "fiu"]
    if len(matrices) != 1 or "frame" in arrays:
        raise DataError(f"{path} must hold one matrix of numbers, with a row for each example.")
    values = arrays.pop(matrices[0])
    width = values.shape[1]
    names = [f"{1 + column} of {width}" for column in range(width)]  # so that no other width matches
    if "names" in arrays and arrays["names"].shape == (width,):
        names = arrays.pop("names").astype(str).tolist()
    elif "names" in arrays:
        arrays["name"] = arrays.pop("names")
    others = {name: x.astype(str).tolist() for name, x in arrays.items() if x.shape == (len(values),)}
    table = Table(str(path), list(others), list(others.values()), range(1, len(values) + 1))
    return table, Features(names, values)


def _text(cell: str) -> str:
    """openSMILE and ARFF put names in quotes, and write '?' for an unknown class."""
    cell = cell.strip()
    return "" if cell == "?" else re.sub(r"""^(['"])([^'"]*)\1$""", r"\2", cell)
