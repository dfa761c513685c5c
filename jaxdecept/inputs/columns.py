"""Further columns of a corpus, such as personality scores, as one vector per row."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxdecept.data import Corpus, Features
from jaxdecept.data.labels import MISSING, plain_label
from jaxdecept.data.tables.numbers import decimal_mark, to_number
from jaxdecept.errors import DataError
from jaxdecept.files import write_text
from jaxdecept.inputs.base import Input, Shared

_FILE = "categories.json"


class Columns(Input):
    """[N, F] from the columns of these `names`.

    A column of numbers is one feature. A column without any is one-hot over the training rows' values,
    and zeros for a new value. `fit` and `encode` raise `DataError` for a cell that is missing, for one
    that is no number among numbers, and for a column that is the label itself.
    """

    column = ""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.categories: dict[str, list[str]] = {}

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names

    def fit(self, train: Corpus, shared: Shared) -> None:
        self.categories = {}
        for name in self.names:
            cells = train.other_column(name) or ()
            if np.isnan(_numbers(cells)).all():
                self.categories[name] = sorted(set(map(plain_label, cells)))
        names = [name for name in self.names for _ in self.categories.get(name, [name])]
        features = Features(
            [f"{name} ({at})" for at, name in enumerate(names, 1)], self.encode(train, shared)
        )
        Corpus(features=features, labels=train.labels, source=train.source).refuse_label_among_features()

    def encode(self, corpus: Corpus, shared: Shared) -> np.ndarray:
        return np.column_stack([self._encoded(corpus, name) for name in self.names]).astype(np.float32)

    def save(self, folder: Path) -> None:
        write_text(folder / _FILE, json.dumps(self.categories))

    def restore(self, folder: Path) -> None:
        self.categories = json.loads((folder / _FILE).read_bytes())

    def _encoded(self, corpus: Corpus, name: str) -> np.ndarray:
        cells = corpus.other_column(name) or ()
        if name in self.categories:
            plain = {cell: plain_label(cell) for cell in set(cells)}
            values = np.array([plain[cell] for cell in cells])
            is_bad = np.isin(values, list(MISSING - {"none"}))
            encoded = values[:, None] == np.array(self.categories[name])
        else:
            encoded = _numbers(cells)
            is_bad = ~(np.abs(encoded) <= np.finfo(np.float32).max)
        if is_bad.any():
            row = int(is_bad.argmax())
            problem = "missing" if name in self.categories else "no finite number"
            raise DataError(
                f"{corpus.where(row)}: the {name} '{cells[row][:30]}' is {problem}. "
                "Correct it, or remove the row."
            )
        return encoded


def _numbers(cells: Sequence[str]) -> np.ndarray:
    """NaN where a cell holds none."""
    distinct = set(cells)
    mark = decimal_mark(distinct)

    def number(cell: str) -> float:
        try:
            return to_number(cell, mark)
        except ValueError:
            return math.nan

    known = {cell: number(cell) for cell in distinct}
    return np.array([known[cell] for cell in cells])
