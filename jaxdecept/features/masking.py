"""Texts with some of their characters hidden from a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Span = tuple[int, int]  # as a slice of a text


class Variant(NamedTuple):
    """A row of a corpus with these spans of its text masked. With none, it is the row itself."""

    row: int
    spans: tuple[Span, ...] = ()


def touched(tokens: np.ndarray, spans: Sequence[Span]) -> np.ndarray:
    """[N] which of the tokens, given as [N, 2] spans, share a character with any of `spans`."""
    starts, ends = np.array([(-1, -1), *sorted(span for span in spans if span[0] < span[1])]).T
    last_begun = np.searchsorted(starts, tokens[:, 1]) - 1
    return np.maximum.accumulate(ends)[last_begun] > tokens[:, 0]
