"""The inputs and weights of one row, in a folder that every side reads. It imports no framework."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy


@dataclass(frozen=True)
class Way:
    """`work` is timed. `outputs`, or else its own result, must agree with the other sides'."""

    work: Callable[[], Any]
    outputs: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Case:
    folder: Path
    job: str
    scale: float
    tiny: bool

    @property
    def is_training(self) -> bool:
        return self.job.startswith("train-")

    @cached_property
    def facts(self) -> dict[str, Any]:
        """`count`, `unit`, `flops`, and any of `config`, `paths`, `texts` and `variants`."""
        return json.loads((self.folder / "facts.json").read_bytes())

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """Any of `acoustic`, `values`, `lengths`, `labels` and `batches`."""
        return dict(np.load(self.folder / "arrays.npz"))

    @cached_property
    def sequences(self) -> list[np.ndarray] | None:
        arrays = self.arrays
        return np.split(arrays["values"], np.cumsum(arrays["lengths"])[:-1]) if "values" in arrays else None

    @property
    def kind(self) -> str:
        return self.facts["config"]["model"]["kind"]

    def weights(self) -> dict[str, np.ndarray]:
        """By path, with the name of the branch left out."""
        stored = safetensors.numpy.load_file(self.folder / "model" / "weights.safetensors")
        branches = "branch", "acoustic", "lexical"
        return {"/".join(p for p in path.split("/") if p not in branches): x for path, x in stored.items()}
