"""Tables in memory: pandas, Polars, Arrow, a Hugging Face `Dataset`, or a dict of columns.

Each is known by the module of its class, so that none of these libraries has to be installed.
"""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdecept.data.audio import Clip
from jaxdecept.data.tables.formats import arrow_values, as_cell
from jaxdecept.data.tables.reading import Table
from jaxdecept.data.waveform import Waveform
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    import pyarrow

FRAMES = "a pandas, Polars or Arrow table, a Hugging Face Dataset, or a dict of columns"
ARRAY_CELL = "[...]"  # stands for a list or array, such as an embedding, which nothing reads

SOURCE = "the table in memory"
_KINDS = {
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
    ("datasets", "Dataset"),
}
_SOUND_KEYS = {"array", "sampling_rate", "bytes", "path"}


def is_frame(value: object) -> bool:
    return isinstance(value, Mapping) or not _KINDS.isdisjoint(_classes(value))


def read_frame(frame: Any) -> Table:
    """The table that a file of the same cells would give. A waveform's cell holds its name."""
    named = frame_columns(frame)
    if len({len(values) for _, values in named}) > 1:
        found = ", ".join(f"{len(values)} {name}" for name, values in named)
        raise DataError(f"The columns of {SOURCE} differ in length: {found}.")
    waveforms: dict[str, Waveform] = {}
    columns = [_cells(values, waveforms) for _, values in named]
    numbers = range(1, 1 + max(map(len, columns), default=0))
    return Table(SOURCE, [name for name, _ in named], columns, numbers, waveforms=waveforms)


def frame_columns(frame: Any) -> list[tuple[str, list[object]]]:
    """Each column's name and values, with None for a missing one."""
    library = _library(frame)
    if isinstance(frame, Mapping):
        pairs = list(frame.items())
    elif library == "datasets":
        table = frame.with_format("arrow")[:]
        pairs = [(name, _by_name(table[name], frame.features[name])) for name in table.column_names]
    elif library == "pandas":
        # A named index, such as the speaker, counts as a column.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        pairs = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    else:
        names = frame.columns if library == "polars" else frame.column_names
        pairs = [(name, frame[name]) for name in names]
    return [(str(name), column_values(column, str(name))) for name, column in pairs]


def column_values(column: Any, name: str) -> list[object]:
    """The values of a list, an array or any library's column."""
    is_list = isinstance(column, Iterable) and not isinstance(column, str | bytes | Set)
    if not is_list or is_frame(column):
        raise DataError(
            f"The column '{name}' is a {type(column).__name__}. Give a list with a value for each row."
        )
    match _library(column):
        case "pyarrow":
            return _arrow_column(column)
        case "polars":
            return column.to_list() if column.dtype.is_object() else _arrow_column(column.to_arrow())
        case "pandas":
            return np.where(column.isna(), np.array(None), column.astype(object).to_numpy()).tolist()
    if hasattr(column, "__array__") and np.ndim(column) == 1:
        return np.asarray(column).tolist()
    return list(column)


def _classes(value: object) -> list[tuple[str, str]]:
    return [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__]


def _library(value: object) -> str:
    libraries = {library for library, _ in _KINDS}
    return next((library for library, _ in _classes(value) if library in libraries), "")


def _by_name(column: "pyarrow.ChunkedArray", feature: object) -> Any:
    """A `ClassLabel` is stored as numbers, and its class 1 may well be the truthful one."""
    names = getattr(feature, "names", None)
    if names is None:
        return column
    return [None if number is None or number < 0 else names[number] for number in column.to_pylist()]


def _arrow_column(column: "pyarrow.Array | pyarrow.ChunkedArray") -> list[object]:
    """Samples stay arrays: as Python's numbers they would be slow, and lose the type of their scale."""
    import pyarrow

    if not pyarrow.types.is_struct(column.type):
        return arrow_values(column)

    def value(scalar: "pyarrow.Scalar") -> object:
        is_list = isinstance(scalar, pyarrow.ListScalar) and scalar.is_valid
        return scalar.values.to_numpy(zero_copy_only=False) if is_list else scalar.as_py()

    return [{key: value(x) for key, x in row.items()} if row.is_valid else None for row in column]


def _cells(values: Sequence[object], waveforms: dict[str, Waveform]) -> list[str]:
    cells = []
    for number, value in enumerate(values, start=1):
        try:
            cells.append(value if type(value) is str else _cell(value, waveforms))
        except DataError as error:
            raise DataError(f"{SOURCE}, row {number}: {error}") from error
    return cells


def _cell(value: object, waveforms: dict[str, Waveform]) -> str:
    if value is None or isinstance(value, int | float):
        return as_cell(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Clip):
        raise DataError("a cell holds a Clip. Give its path, with its times in the columns start and end.")
    if isinstance(value, Mapping) and _SOUND_KEYS.intersection(value):
        if value.get("path") and value.get("array") is None and not value.get("bytes"):
            return str(value["path"])
        waveform = Waveform.of(value)
        name = str(waveform.name)
        waveforms[name] = waveform
        return name
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return ARRAY_CELL
    return "" if _library(value) == "pandas" and str(value) in ("<NA>", "NaT") else as_cell(value)
