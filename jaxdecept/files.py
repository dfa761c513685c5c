"""Where files are cached, and how they are written and fetched."""

import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs
import xxhash

from jaxdecept.errors import DataError

log = logging.getLogger(__name__)


def cache_dir(name: str) -> Path:
    """The named folder under `JAXDECEPT_CACHE`, or under the user's cache folder."""
    folder = Path(os.environ.get("JAXDECEPT_CACHE") or platformdirs.user_cache_dir("jaxdecept")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_folder(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache, which `fill` makes once, whole or not at all."""
    import filelock

    folder = cache_dir(str(Path(name).parent)) / Path(name).name
    scratch = folder.with_name(f"{folder.name}.partial")
    with filelock.FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            shutil.rmtree(scratch, ignore_errors=True)
            fill(scratch)
            scratch.rename(folder)
    return folder


def is_clutter(name: str) -> bool:
    """Whether a path within an archive or a folder is hidden, or one that macOS adds."""
    return any(part.startswith(".") or part == "__MACOSX" for part in PurePosixPath(name).parts)


def files_within(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """In order and without clutter, at any depth. `suffixes` are in lower case."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        folders[:] = [
            x for x in folders if not (is_clutter(x) or here.resolve().is_relative_to((here / x).resolve()))
        ]
        found += [here / name for name in names if not is_clutter(name)]
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def mention_ignored(source: Path, names: Sequence[str]) -> None:
    if names:
        log.warning("Ignoring %d files in %s, such as %s", len(names), source, ", ".join(names[:3]))


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before the work, a file that cannot be written or would replace an input."""
    read = {Path(path).resolve() for path in inputs if path}
    for path in outputs:
        if path.is_dir():
            raise DataError(f"{path} is a folder. Give --out the name of a file.")
        if path.resolve() in read:
            raise DataError(f"--out would replace the input {path}. Give it another name.")


def fingerprint(value: Any) -> str:
    """A digest of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())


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
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_arrays(folder: Path, arrays: Mapping[str, Any], name: str = "weights") -> None:
    """Store named arrays in a format that holds no code."""
    import numpy as np
    import safetensors.numpy

    with replacing(folder / f"{name}.safetensors") as scratch:
        try:
            safetensors.numpy.save_file({key: np.ascontiguousarray(x) for key, x in arrays.items()}, scratch)
        except safetensors.SafetensorError as error:
            raise OSError(f"{folder / name}.safetensors cannot be written: {error}") from error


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
