"""Features as files for other tools."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data import write_table
from jaxdecept.errors import ConfigError
from jaxdecept.files import replacing


def check_format(path: Path, kind: str) -> None:
    """Frames of unequal clips do not fit the single array of a .npy file."""
    suffixes = [".csv", ".parquet", ".npz"] + [".npy"] * (kind != "mfcc")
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
    columns, suffix = keys | dict(zip(names, values.T, strict=True)), path.suffix.lower()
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
