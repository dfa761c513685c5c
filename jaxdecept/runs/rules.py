"""Rules that hold for every folder of results: runs, searches and analyses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from jaxdecept.errors import RunError

FORMAT = 1


@contextmanager
def claimed(path: Path, marker: Path, kind: str, *, wait: bool = False) -> Iterator[None]:
    """Hold a folder against other processes. It must be new, empty, or have the `marker` of its `kind`."""
    if path.is_file():
        raise RunError(f"{path} is a file. Give --out a folder.")
    if any(path.glob("[!.]*")) and not marker.is_file():
        raise RunError(f"{path} holds other files and is not a {kind}. Give --out a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / ".lock").acquire(blocking=wait)
    except filelock.Timeout:
        raise RunError(f"Another process is working in {path}. Give --out another folder.") from None
    with held:
        yield


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise RunError(f"{path} has format {version}, and this jaxdecept reads up to {FORMAT}. Upgrade it.")


def other_work(path: Path, held: str, changes: Sequence[str]) -> RunError:
    return RunError(
        f"{path} holds {held} with other data or settings: {'; '.join(changes)}. "
        "Undo that, give --out another folder, or add --overwrite to replace it."
    )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a failure to read the folder's files as damage."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:  # each file's parser has its own errors
        raise RunError(
            f"The {kind} {path} is damaged ({error}). Restore it from a copy, "
            "or make it again with --overwrite."
        ) from error
