"""Rules that hold for every folder of results: runs, searches, curves and analyses."""

import enum
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from jaxdecept.errors import RunError

log = logging.getLogger(__name__)

FORMAT = 1


class Step(enum.Enum):
    START = enum.auto()  # the folder holds nothing that could be lost
    RESUME = enum.auto()  # it holds this work, unfinished
    FINISHED = enum.auto()  # it holds this work, finished
    REPLACE = enum.auto()  # it holds work that may be overwritten


def next_step(
    path: Path,
    held: str,
    changes: Callable[[], Sequence[str]],
    *,
    begun: bool,
    finished: bool,
    overwrite: bool,
) -> Step:
    """Whether work in a folder starts, resumes, is finished or replaces what is there.

    Args:
        path: The folder.
        held: What it holds, for a message, as in "a search".
        changes: Gives the ways in which the work asked for differs from the stored work.
        begun: Whether starting afresh would lose anything.
        finished: Whether the stored work is whole.
        overwrite: Whether finished, other or damaged work may be replaced.

    Raises:
        RunError: The folder holds other work, and `overwrite` is false.
    """
    if not begun:
        return Step.START
    if overwrite:
        with suppress(RunError):
            if not finished and not changes():
                return Step.RESUME
        return Step.REPLACE
    if found := changes():
        raise RunError(
            f"{path} holds {held} with other data or settings: {'; '.join(found)}. "
            "Undo that, give --out another folder, or add --overwrite to replace it."
        )
    return Step.FINISHED if finished else Step.RESUME


def mention_finished(path: Path) -> None:
    log.info("%s is already finished. Add --overwrite to make it again.", path)


@contextmanager
def claimed(path: Path, marker: Path, kind: str, *, wait: bool = False) -> Iterator[None]:
    """Hold a folder against other processes. It must be new, empty, or have the `marker` of its `kind`."""
    if path.is_file():
        raise RunError(f"{path} is a file. Give --out a folder.")
    if any(path.glob("[!.]*")) and not marker.is_file():
        raise RunError(f"{path} holds other files and is not a {kind}. Give --out a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / ".lock", thread_local=False).acquire(blocking=wait)
    except filelock.Timeout:
        raise RunError(f"Another process is working in {path}. Give --out another folder.") from None
    with held:
        yield


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise RunError(f"{path} has format {version}, and this jaxdecept reads up to {FORMAT}. Upgrade it.")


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
