"""Orbax checkpoints of work under way: named arrays, the progress, and a format version."""

import dataclasses
import functools
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jaxdecept.devices import first_hosts_choice
from jaxdecept.engine.schedule import Progress
from jaxdecept.errors import RunError

log = logging.getLogger(__name__)

FORMAT = 2  # format 1 is a list of arrays in tree order, and has no version

_VERSIONS = "format", "first_format"
_FIRST_SECONDS = 10.0  # a job that ends sooner is not worth a checkpoint
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations in one counter for the whole process

Tree = TypeVar("Tree")


class _Uncopied(np.ndarray):
    """Orbax copies host arrays lest they change while it saves. Our saving blocks, so they cannot."""

    def __deepcopy__(self, memo: object) -> "_Uncopied":
        return self


class Checkpoints:
    """Keeps the latest checkpoint in a folder that all hosts share.

    Arrays are stored as host arrays, so a run can resume on other devices.
    """

    def __init__(self, folder: Path, *, seconds: float) -> None:
        self.folder = folder
        self._seconds = seconds
        self._due_at: float | None = None

    @property
    def step(self) -> int | None:
        """The step of the latest checkpoint. One that is not yet whole has a suffix."""
        return max((int(path.name) for path in self.folder.glob("*") if path.name.isdigit()), default=None)

    @property
    def first_format(self) -> int:
        """The format of the release that began this work."""
        return FORMAT if self.step is None else self._record().get("first_format", 1)

    def is_due(self) -> bool:
        """All hosts must call this at the same steps. The clock starts at the first call, after compiling."""
        if self._due_at is None:
            self._due_at = time.monotonic() + min(self._seconds, _FIRST_SECONDS)
        return first_hosts_choice(time.monotonic() >= self._due_at)

    def save(self, arrays: Any, progress: Progress) -> None:
        """Store a tree of host arrays. All hosts must call this."""
        import orbax.checkpoint as ocp  # slow to import

        if progress.step == self.step:
            self._due_at = time.monotonic() + self._seconds
            return
        named = {name: np.asarray(x).view(_Uncopied) for name, x in _by_name(arrays).items()}
        record = dataclasses.asdict(progress) | {"format": FORMAT, "first_format": self.first_format}
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(named), progress=ocp.args.JsonSave(record))
        try:
            with self._manager() as manager:
                manager.save(progress.step, args=items, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).rpartition(": ")[2]
            raise RunError(
                f"A checkpoint cannot be written in {self.folder} ({cause}). "
                "Make room on that disk, and run the same command to carry on."
            ) from error
        self._due_at = time.monotonic() + self._seconds

    def restore(
        self, like: Tree, from_format_1: Callable[[list[np.ndarray]], Tree] | None = None
    ) -> tuple[Tree, Progress]:
        """The latest arrays, in the structure and the shapes of `like`.

        `from_format_1` converts that format's list, where it is not simply the leaves of `like`.
        """
        import orbax.checkpoint as ocp

        record = self._record()
        version = record.get("format", 1)
        if version > FORMAT:
            raise RunError(
                f"{self.folder} has format {version}, and we read up to {FORMAT}. Upgrade jaxdecept."
            )
        unflatten = functools.partial(jax.tree.unflatten, jax.tree.structure(like))
        with self._reading(), self._manager() as manager:
            items = manager.restore(self.step, args=ocp.args.Composite(arrays=ocp.args.PyTreeRestore()))
            stored = items["arrays"]
            if version == 1:
                arrays = (from_format_1 or unflatten)(stored)
            else:
                arrays = unflatten([stored[name] for name in _by_name(like)])
            for (name, x), wanted in zip(_by_name(arrays).items(), jax.tree.leaves(like), strict=True):
                if np.shape(x) != np.shape(wanted):
                    raise ValueError(f"{name} has the shape {np.shape(x)}, not {np.shape(wanted)}")
            progress = Progress(**{key: value for key, value in record.items() if key not in _VERSIONS})
        log.info("Resuming from step %d", progress.step)
        return arrays, progress

    def _record(self) -> dict[str, Any]:
        with self._reading():
            return json.loads((self.folder / str(self.step) / "progress" / "metadata").read_bytes())

    @contextmanager
    def _manager(self) -> Iterator[Any]:
        import orbax.checkpoint as ocp

        handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
        arrays = ocp.PyTreeCheckpointHandler(use_compression=False)  # weights hardly compress
        handlers.add("arrays", ocp.args.PyTreeSave, arrays)
        handlers.add("arrays", ocp.args.PyTreeRestore, arrays)
        handlers.add("progress", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(1),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        folder = self.folder.resolve()
        with (
            _ONE_AT_A_TIME,
            ocp.CheckpointManager(folder, options=options, handler_registry=handlers) as manager,
        ):
            yield manager

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax, TensorStore and JSON each have their own
            raise RunError(
                f"The checkpoint in {self.folder} is damaged ({str(error)[:200]}). "
                "Delete that folder to train from the start."
            ) from error


def _by_name(tree: Any) -> dict[str, Any]:
    """Leaves under names like "optimizer:adam:mu:params:head:kernel". Orbax keeps "/" and "." to itself."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=":").replace("/", ":"): x
        for path, x in jax.tree.leaves_with_path(tree)
    }
