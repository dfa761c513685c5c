"""Where files are cached, and how they are written and fetched."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from jaxdecept.errors import DataError


def cache_dir(name: str) -> Path:
    """The named folder under `JAXDECEPT_CACHE`, or under the user's cache folder."""
    folder = Path(os.environ.get("JAXDECEPT_CACHE") or platformdirs.user_cache_dir("jaxdecept")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_arrays(folder: Path, arrays: Mapping[str, Any], name: str = "weights") -> None:
    """Store named arrays in a format that holds no code."""
    import numpy as np
    import safetensors.numpy

    with replacing(folder / f"{name}.safetensors") as scratch:
        safetensors.numpy.save_file({key: np.ascontiguousarray(x) for key, x in arrays.items()}, scratch)


def read_arrays(folder: Path, name: str = "weights") -> dict[str, Any]:
    import safetensors.numpy

    return safetensors.numpy.load_file(folder / f"{name}.safetensors")


def download(url: str, *, sha256: str | None) -> Path:
    """Fetch `url` once into the cache, and verify it where its digest is known."""
    import pooch

    name = url.rsplit("/", 1)[-1]
    folder = cache_dir("downloads")
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=folder, progressbar=True))
    except (OSError, ValueError) as error:
        raise DataError(
            f"Could not download {url}: {error}\nFetch it another way and save it as {folder / name}."
        ) from error
