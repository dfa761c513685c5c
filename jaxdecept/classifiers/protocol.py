"""All that experiments know of a classifier."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.corpus import Corpus, require_corpus

_ROWS_AT_ONCE = 8192  # prediction holds the features of no more rows than this


class Classifier(ABC):
    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """What it reads: "audio", "text" or both."""

    def check_sources(self) -> None:  # noqa: B027
        """Refuse now what `fit` would refuse of the settings: a missing file, encoder or package."""

    @abstractmethod
    def fit(self, train: Corpus, validation: Corpus, *, scratch: Path | None = None) -> Mapping[str, Any]:
        """Learn, and give a JSON record of the training. Work left in `scratch` is resumed."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    @abstractmethod
    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """As `predict_heads`, for some rows that have the right columns."""

    def predict_proba(self, corpus: Corpus) -> np.ndarray:
        """[N] the probability that each row is deceptive."""
        return self.predict_heads(corpus)["main"]

    def predict_heads(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """The probabilities of "main", and of any part that also gives its own."""
        require_corpus(corpus)
        corpus.require(*self.columns, purpose="this model")
        if not len(corpus):
            return {"main": np.zeros(0)}
        chunks = np.array_split(np.arange(len(corpus)), -(-len(corpus) // _ROWS_AT_ONCE))
        parts = [self._predict(corpus.take(rows)) for rows in chunks]
        return {head: np.concatenate([part[head] for part in parts]) for head in parts[0]}
