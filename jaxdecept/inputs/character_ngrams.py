"""Texts as sparse rows of character n-grams, which keep case, punctuation and the edges of words."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxdecept.features.masking import Span
from jaxdecept.features.text.words import normalized

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_CHARACTERS_AT_ONCE = 500_000  # looking up their n-grams takes about 200 bytes for each
_HIDDEN = "\0"  # no n-gram that holds it is counted
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class CharacterNgrams:
    """Counts the n-grams of up to `longest` characters. `keys[i]` is the 64-bit hash of column `i`.

    A text has several of these for each letter, so they are found as arrays and never made into strings.
    """

    keys: np.ndarray

    def __init__(self, longest: int) -> None:
        self.longest = longest

    def fit(self, texts: Sequence[str], min_texts: int) -> "csr_matrix":
        """Keep the n-grams that at least `min_texts` of the texts hold, and give their counts."""
        rows, keys = self._find(texts)
        distinct, columns = np.unique(keys, return_inverse=True)
        counts = _counted(rows, columns, (len(texts), len(distinct)))
        kept = counts.getnnz(axis=0) >= min_texts
        self.keys = distinct[kept]
        return counts[:, kept]

    def count(self, texts: Sequence[str]) -> "csr_matrix":
        """[texts, keys] how often each text holds each n-gram."""
        from scipy import sparse

        chunks = np.cumsum([len(text) for text in texts]) // _CHARACTERS_AT_ONCE
        edges = 0, *(np.flatnonzero(np.diff(chunks)) + 1), len(texts)
        return sparse.vstack([self._count(texts[a:b]) for a, b in itertools.pairwise(edges)], "csr")

    def _count(self, texts: Sequence[str]) -> "csr_matrix":
        rows, keys = self._find(texts)
        columns = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        known = self.keys[columns] == keys
        return _counted(rows[known], columns[known], (len(texts), len(self.keys)))

    def _find(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The text and the key of every n-gram."""
        plain = [" ".join(normalized(text).split()) + _HIDDEN for text in texts]
        codes = np.frombuffer("".join(plain).encode("utf-32-le"), "<u4")
        rows = np.repeat(np.arange(len(plain), dtype=np.int32), list(map(len, plain)))
        keys = np.zeros(len(codes), np.uint64)
        is_whole = np.ones(len(codes), bool)
        found_rows = []
        found_keys = []
        for offset in range(self.longest):
            following = np.roll(codes, -offset)
            keys = (keys + following) * _MULTIPLIER
            is_whole &= following != ord(_HIDDEN)
            found_rows.append(rows[is_whole])
            found_keys.append(keys[is_whole])
        return np.concatenate(found_rows), np.concatenate(found_keys)


def hiding(text: str, spans: Sequence[Span]) -> str:
    """A text that lacks the n-grams which touch these spans."""
    letters = list(text)
    for start, end in spans:
        letters[start:end] = _HIDDEN * (end - start)
    return "".join(letters)


def _counted(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "csr_matrix":
    from scipy import sparse

    # Going by columns leaves each row's entries in order, which spares a sort.
    by_column = sparse.coo_matrix((np.ones(len(rows)), (rows, columns)), shape).tocsc()
    return by_column.tocsr()
