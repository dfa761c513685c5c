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


def without(text: str, spans: Sequence[Span]) -> str:
    """The text with these spans deleted, and with the space before each unless a word follows at once.

    >>> without("We stayed seven nights. It didn't rain.", [(10, 15), (27, 30), (34, 38)])
    "We stayed nights. It n't."
    """
    kept = []
    position = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        before = text[position:start]
        position = max(position, end)
        kept.append(before if text[position : position + 1].isalnum() else before.rstrip())
    return "".join([*kept, text[position:]]).strip()
