"""Model inputs on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Examples:
    """N rows, each with a vector, a sequence or both."""

    acoustic: np.ndarray | None = None  # [N, F]
    sequences: Sequence[Sequence[np.ndarray]] | None = None  # each row's windows, [T] or [T, D]
    labels: np.ndarray | None = None  # [N]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def lengths(self) -> np.ndarray:
        """[N] steps in each row, over all of its windows."""
        if self.sequences is not None:
            return np.array([sum(map(len, windows)) for windows in self.sequences], np.int64)
        return np.zeros(0 if self.acoustic is None else len(self.acoustic), np.int64)
