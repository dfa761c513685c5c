"""Where files are cached, and how they are written and fetched."""

import functools
import json
import logging
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs
import xxhash

from jaxdecept.errors import DataError

log = logging.getLogger(__name__)

# `Path` turns gs://bucket into gs:/bucket. One letter is a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")


def local_path(path: str | Path) -> Path:
    """`path` with `~` expanded.

    Raises:
        DataError: It is a URL, such as gs://bucket/run, or starts with the home of an unknown user.
    """
    if _URL.match(str(path)):
        url = re.sub(r":[/\\]+", "://", str(path), count=1)
        raise DataError(
            f"{url} is a URL, and only local paths work. "
            "Give a path on this machine, such as a mounted bucket, or copy the files yourself."
        )
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        raise DataError(f"The home folder in {path} is not known. Give the full path.") from error


def cache_path(name: str) -> Path:
    """Where `name` belongs under `JAXDECEPT_CACHE`, or under the user's cache folder. It may not exist."""
    return local_path(os.environ.get("JAXDECEPT_CACHE") or platformdirs.user_cache_dir("jaxdecept")) / name


def can_write(folder: Path) -> bool:
    """Make the folder if it is missing, and say whether files can be added to it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def cache_dir(name: str) -> Path:
    """The named folder of the cache or, if that is read-only, one that lasts as long as this process."""
    folder = cache_path(name)
    if not can_write(folder):
        folder = Path(_temporary_cache().name) / name
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jaxdecept-")


def cached_folder(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache, which `fill` makes once, whole or not at all."""
    import filelock

    if os.access(cache_path(name), os.R_OK):
        return cache_path(name)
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
    """Say that these files of a folder or an archive are not read."""
    if names:
        log.warning("Ignoring %d files in %s, such as %s", len(names), source, ", ".join(names[:3]))


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before the work, a file that cannot be written or would replace an input."""
    existing: dict[tuple[int, int] | None, Path] = {}
    for path in map(local_path, outputs):
        if path.is_dir():
            raise DataError(f"{path} is a folder. Give --out the name of a file.")
        if identity := _identity(path):
            existing[identity] = path
    if not existing:
        return
    for source in filter(None, inputs):
        if (identity := _identity(source)) in existing:
            raise DataError(f"--out would replace the input {existing[identity]}. Give it another name.")


def _identity(path: str | Path) -> tuple[int, int] | None:
    """Equal for all names of one file: through links, or in another case. None if there is no such file."""
    try:
        status = Path(path).expanduser().stat()
    except (OSError, RuntimeError, ValueError):
        return None
    return status.st_dev, status.st_ino


def first_line(path: Path) -> str:
    """The header of a table that we may have written, or some other text for any other file."""
    with path.open("rb") as file:
        return file.readline(1 << 20).rstrip(b"\r\n").decode(errors="replace")


def fingerprint(value: object) -> str:
    """A digest of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends well. The umask decides its mode."""
    path = local_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        scratch.touch()
        mode = stat.S_IMODE(scratch.stat().st_mode)
        yield scratch
        if stat.S_IMODE(scratch.stat().st_mode) != mode:  # safetensors puts a private file in its place
            scratch.chmod(mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text whole or not at all."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file whole or not at all."""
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
    """What `write_arrays` stored."""
    import safetensors.numpy

    path = folder / f"{name}.safetensors"
    path.open("rb").close()  # safetensors says that a forbidden file is missing
    return safetensors.numpy.load_file(path)


def download(url: str, *, sha256: str | None) -> Path:
    """Fetch `url` once into the cache, and verify it where its digest is known."""
    import pooch

    name = url.rsplit("/", 1)[-1]
    kept = cache_path("downloads") / name
    if os.access(kept, os.R_OK) and (sha256 is None or sha256 == pooch.file_hash(str(kept))):
        return kept
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=cache_dir("downloads"), progressbar=True))
    except (OSError, ValueError) as error:
        raise DataError(
            f"Could not download {url}: {error}\nFetch it another way and save it as {kept}."
        ) from error
