"""A piece of work to be timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdecept.batch import Examples
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant


@dataclass(frozen=True)
class Job:
    """`work` gives its outputs, and handles `count` real units. The rest says what it works on."""

    work: Callable[[], Any]
    count: int
    unit: str = "rows"
    model: Any = None
    corpus: Corpus | None = None
    examples: Examples | None = None
    batches: np.ndarray | None = None  # [steps, batch size] rows, in training
    variants: Sequence[Variant] | None = None
    outputs: Callable[[], Any] | None = None  # to compare with a peer's, where those of `work` cannot be
