"""Orbax checkpoints of work under way."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxdecept.devices import first_hosts_choice, on_any_host
from jaxdecept.engine.interrupts import held_signals
from jaxdecept.engine.schedule import Progress
from jaxdecept.errors import RunError

log = logging.getLogger(__name__)


class _Uncopied(np.ndarray):
    """Orbax copies host arrays lest they change while it saves. Our saving blocks, so they cannot."""

    def __deepcopy__(self, memo: object) -> "_Uncopied":
        return self


class Checkpoints:
    """Keeps the latest checkpoint in a folder that all hosts share.

    Arrays are stored as host arrays, so a run can resume on other devices.
    """

    def __init__(self, folder: Path, *, seconds: float) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        arrays = ocp.PyTreeCheckpointHandler(use_compression=False)  # weights hardly compress
        handlers = {"arrays": arrays, "progress": ocp.JsonCheckpointHandler()}
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options, item_handlers=handlers)
        self._seconds = seconds
        self._last_saved = time.monotonic()
        self._signals: Sequence[int] = ()

    @property
    def step(self) -> int | None:
        """The step of the latest checkpoint."""
        return self._manager.latest_step()

    @property
    def is_urgent(self) -> bool:
        """Whether a signal waits. Several hosts must wait for a step at which they all ask."""
        return bool(self._signals) and jax.process_count() == 1

    @contextmanager
    def before_signals(self) -> Iterator[None]:
        """In this block, Ctrl-C and SIGTERM wait for the next `save_if_due`, which saves and then stops."""
        with held_signals() as self._signals:
            yield

    def save_if_due(self, arrays: Callable[[], Any], progress: Progress, *, force: bool = False) -> None:
        """All hosts must call this at the same steps."""
        stopping = on_any_host(bool(self._signals))
        if force or stopping or first_hosts_choice(time.monotonic() - self._last_saved >= self._seconds):
            self.save(arrays(), progress)
        if stopping:
            log.info("Saved step %d", progress.step)
            raise KeyboardInterrupt

    def save(self, arrays: Any, progress: Progress) -> None:
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave([np.asarray(x).view(_Uncopied) for x in jax.tree.leaves(arrays)]),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        try:
            self._manager.save(progress.step, args=items, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).rpartition(": ")[2]
            raise RunError(
                f"A checkpoint cannot be written in {self._manager.directory} ({cause}). "
                "Make room on that disk, and run the same command to carry on."
            ) from error
        self._last_saved = time.monotonic()

    def restore(self, like: Any) -> tuple[Any, Progress]:
        """The latest arrays, in the structure of `like`."""
        leaves, structure = jax.tree.flatten(like)
        items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(leaves), progress=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(self.step, args=items)
        except Exception as error:  # Orbax, TensorStore and JSON each have their own
            raise RunError(
                f"The checkpoint in {self._manager.directory} is damaged ({str(error)[:200]}). "
                "Delete that folder to train from the start."
            ) from error
        log.info("Resuming from step %d", self.step)
        return jax.tree.unflatten(structure, restored["arrays"]), Progress(**restored["progress"])

    def close(self) -> None:
        self._manager.close()
