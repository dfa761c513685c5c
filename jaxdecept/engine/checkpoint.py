"""Orbax checkpoints of a run under way."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from jaxdecept.devices import first_hosts_choice
from jaxdecept.engine.schedule import Progress
from jaxdecept.errors import RunError


class Checkpoints:
    """Keeps the latest checkpoint in a folder that all hosts share.

    Arrays are stored as host arrays, so a run can resume on other devices.
    """

    def __init__(self, folder: Path, *, seconds: float) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._seconds = seconds
        self._last_saved = time.monotonic()

    @property
    def step(self) -> int | None:
        """The step of the latest checkpoint."""
        return self._manager.latest_step()

    def is_due(self) -> bool:
        return first_hosts_choice(time.monotonic() - self._last_saved >= self._seconds)

    def save(self, arrays: Any, progress: Progress) -> None:
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(jax.tree.leaves(arrays)),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        self._manager.save(progress.step, args=items, force=True)
        self._last_saved = time.monotonic()

    def restore(self, like: Any) -> tuple[Any, Progress]:
        """The latest arrays, in the structure of `like`."""
        leaves, structure = jax.tree.flatten(like)
        items = ocp.args.Composite(arrays=ocp.args.StandardRestore(leaves), progress=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(self.step, args=items)
        except Exception as error:  # Orbax, TensorStore and JSON each have their own
            raise RunError(
                f"The checkpoint in {self._manager.directory} is damaged ({str(error)[:200]}). "
                "Delete that folder to train from the start."
            ) from error
        return jax.tree.unflatten(structure, restored["arrays"]), Progress(**restored["progress"])

    def close(self) -> None:
        self._manager.close()
