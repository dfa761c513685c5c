"""Features as files for other tools."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import features
from jaxdecept.data import write_table
from jaxdecept.data.scanning import file_digest
from jaxdecept.data.store import Store
from jaxdecept.errors import ConfigError, JaxdeceptError
from jaxdecept.files import cache_dir, first_line, replacing


def check_format(path: Path, kind: str) -> None:
    """Refuse a suffix that we cannot write. Frames of unequal clips do not fit the one array of .npy."""
    suffixes = [".csv", ".parquet", ".npz"]
    if kind != "mfcc":
        suffixes.append(".npy")
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"Cannot write {kind} features to {path}. End its name in {' or '.join(suffixes)}.")


def write_features(
    path: Path, ids: Sequence[str], names: Sequence[str], values: np.ndarray | list[np.ndarray]
) -> None:
    """Write one line per clip from [N, F], or one per frame from a list of [T, F]."""
    keys: dict[str, Any] = {"id": np.array(ids)}
    if isinstance(values, list):
        counts = [len(frames) for frames in values]
        keys = {"id": np.repeat(keys["id"], counts), "frame": np.concatenate(list(map(np.arange, counts)))}
        values = np.concatenate(values)
    columns = keys | dict(zip(names, values.T, strict=True))
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_table(path, columns)
        return
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.table(columns), file)
        elif suffix == ".npz":
            np.savez(file, features=values, names=np.array(names), **keys)
        else:
            np.save(file, values)
    if suffix == ".npy":
        _written_arrays().write({file_digest(path).hex(): b""})


def is_features_file(path: Path) -> bool:
    """Whether `write_features` wrote this file, of whatever kind, and nobody has added a column."""
    if path.suffix.lower() == ".npy":
        return bool(_written_arrays().read([file_digest(path).hex()]))
    try:
        columns = _column_names(path)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return False
    if columns[:1] != ["id"]:
        return False
    for kind in features.KINDS:
        keys = ["id", "frame"] if kind == "mfcc" else ["id"]
        with suppress(JaxdeceptError):  # openSMILE may be missing
            if columns == [*keys, *features.feature_names(kind)]:
                return True
    return False


def _column_names(path: Path) -> list[str]:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return first_line(path).split(",")
    if suffix == ".parquet":
        import pyarrow.parquet

        return list(pyarrow.parquet.read_schema(path).names)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return [*(key for key in arrays.files if key not in ("features", "names")), *arrays["names"].tolist()]


def _written_arrays() -> Store:
    """A .npy file has no names to know it by, so its digest is remembered."""
    return Store(cache_dir("exports") / "npy.sqlite")
