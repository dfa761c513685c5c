"""Wide tables of numbers made elsewhere: CSV, ARFF, Parquet and NumPy. They are read in blocks."""

import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv

from jaxdecept.data.corpus import Features
from jaxdecept.data.tables import reading as tables
from jaxdecept.data.tables.reading import Table
from jaxdecept.data.tables.writing import unguard
from jaxdecept.errors import DataError

MAX_FEATURE_BYTES = 16 << 30

_HEAD_BYTES, _BLOCK_BYTES = 2 << 20, 32 << 20
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))\s+(\S+)""")
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

Blocks = tuple[
    list[str], int, Iterator[Any]
]  # the columns' names, the first row's number, and record batches


def read_feature_file(path: Path, is_feature: Callable[[str], bool]) -> tuple[Table, Features]:
    """The other columns as text, and the features."""
    if path.stat().st_size > MAX_FEATURE_BYTES:
        raise DataError(
            f"{path} is larger than {MAX_FEATURE_BYTES >> 30} GB. Save it as Parquet or .npz, in float32."
        )
    suffix = path.suffix.lower()
    try:
        if suffix in (".npy", ".npz"):
            return _from_numpy(path)
        if suffix == ".arff":
            numeric, blocks = _arff(path)
            return _collect(path, blocks, lambda name: name in numeric and is_feature(name))
        if suffix in tables.PARQUET:
            with tables.opened_parquet(path) as file:
                return _collect(path, (file.schema_arrow.names, 1, file.iter_batches(4096)), is_feature)
        return _collect(path, _delimited(path), is_feature)
    except DataError:
        raise
    except (pyarrow.ArrowException, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} cannot be read as a table of features ({str(error)[:200]}). Export it again."
        ) from error


def _from_numpy(path: Path) -> tuple[Table, Features]:
    loaded = np.load(path, allow_pickle=False)
    arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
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
    return Table(str(path), list(others), list(others.values()), range(1, len(values) + 1)), Features(
        names, values
    )


def _head(path: Path) -> tuple[str, list[str]]:
    """The file's encoding, and its first lines."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
    encoding = tables.detect_encoding(data, str(path))
    return encoding, io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").readlines()


def _delimited(path: Path) -> Blocks:
    """The header is the first line that is about as wide as any."""
    encoding, lines = _head(path)
    split = [tables.split_line(line) for line in lines[: tables.HEADER_WITHIN] or [""]]
    widths = np.array([sum(map(bool, cells)) for _, cells in split])
    top = int(np.argmax(2 * widths >= widths.max()))
    delimiter, names = split[top][0], [unguard(name).strip() for name in split[top][1]]
    return names, top + 2, _batches(path, encoding, top + 1, len(names), delimiter=delimiter)


def _arff(path: Path) -> tuple[set[str], Blocks]:
    encoding, lines = _head(path)
    header = list(itertools.takewhile(lambda line: not line.lstrip().lower().startswith("@data"), lines))
    attributes = [(m[1] or m[2] or m[3] or "", m[4].lower()) for m in map(_ATTRIBUTE.match, header) if m]
    if len(header) == len(lines) or not attributes:
        raise DataError(f"{path} is not ARFF: it needs @attribute lines and then @data. Export it again.")
    numeric = {name for name, kind in attributes if kind in ("numeric", "real", "integer")}
    batches = _batches(path, encoding, len(header) + 1, len(attributes), quote_char="'", escape_char="\\")
    return numeric, ([name for name, _ in attributes], 1, batches)


def _batches(path: Path, encoding: str, skipped: int, width: int, **dialect: str) -> Iterator[Any]:
    def on_misfit(row: Any) -> str:
        return "skip" if not row.text.strip() or row.text.lstrip().startswith("%") else "error"

    keys = list(map(str, range(width)))
    yield from pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=skipped,
            column_names=keys,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(**dialect, newlines_in_values=True, invalid_row_handler=on_misfit),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pyarrow.string())),
    )


def _collect(path: Path, blocks: Blocks, is_feature: Callable[[str], bool]) -> tuple[Table, Features]:
    names, number, batches = blocks
    chosen = [place for place, name in enumerate(names) if is_feature(name)]
    if not chosen:
        raise DataError(f"{path} has no columns of features. Its header is: {', '.join(names)[:300]}.")
    others: dict[int, list[str]] = {place: [] for place in sorted(set(range(len(names))) - set(chosen))}
    matrices, numbers = [np.zeros((0, len(chosen)), np.float32)], []
    for batch in batches:
        kept = np.flatnonzero(~_is_filler(batch, names, chosen[0]))
        rows, own = batch.take(kept), (number + kept).tolist()
        matrices.append(_numbers([rows.column(place) for place in chosen]))
        if len(bad := np.argwhere(~np.isfinite(matrices[-1]))):
            row, place = bad[0][0], chosen[bad[0][1]]
            cell = tables.as_cell(rows.column(place)[row].as_py())
            raise DataError(
                f"{path}, row {own[row]}: '{names[place]}' is '{cell[:30]}', "
                "which is no finite number. Correct it, or remove the row or the column."
            )
        for place, cells in others.items():
            cells += map(_text, rows.column(place).to_pylist())
        numbers += own
        number += batch.num_rows
    table = Table(str(path), [names[place] for place in others], list(others.values()), numbers)
    return table, Features([names[place] for place in chosen], np.concatenate(matrices))


def _is_filler(batch: Any, names: list[str], first_feature: int) -> np.ndarray:
    """Comments, and what a manifest would skip. Only a row without its first feature is read whole."""
    firsts, features = (
        [tables.as_cell(x).strip() for x in batch.column(place).to_pylist()] for place in (0, first_feature)
    )
    filler = np.array([cell.startswith("%") for cell in firsts], bool)
    for row in (row for row, cell in enumerate(features) if cell in ("", names[first_feature])):
        cells = [unguard(tables.as_cell(column[row].as_py())).strip() for column in batch.columns]
        filler[row] |= tables.is_filler(cells, names)
    return filler


def _numbers(columns: list[Any]) -> np.ndarray:
    """[rows, columns] float32, with NaN for what is no number."""
    compute = pyarrow.compute
    if all(pyarrow.types.is_floating(x.type) or pyarrow.types.is_integer(x.type) for x in columns):
        cells = pyarrow.concat_arrays([column.cast(pyarrow.float32(), safe=False) for column in columns])
    else:
        cells = pyarrow.concat_arrays([column.cast(pyarrow.string()) for column in columns])
        cells = compute.replace_substring(compute.utf8_trim_whitespace(cells), ",", ".")
        cells = compute.if_else(compute.match_substring_regex(cells, _NUMBER), cells, None).cast(
            pyarrow.float32()
        )
    return cells.to_numpy(zero_copy_only=False).reshape(len(columns), -1).T


def _text(value: object) -> str:
    """openSMILE and ARFF put names in quotes, and write '?' for an unknown class."""
    cell = unguard(tables.as_cell(value)).strip()
    return "" if cell == "?" else re.sub(r"""^(['"])([^'"]*)\1$""", r"\2", cell)
