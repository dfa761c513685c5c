"""All that experiments and analyses know of a classifier."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.corpus import Corpus, require_corpus
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.masking import Variant

_ROWS_AT_ONCE = 8192  # prediction holds the features of no more rows than this
_CHARACTERS_AT_ONCE = 8_000_000  # nor of variants with more text than about this

EpochWatcher = Callable[[Mapping[str, Any]], None]


class Classifier(ABC):
    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """What it reads: "audio", "text" or both."""

    def check_sources(self) -> None:  # noqa: B027
        """Refuse now what `fit` would refuse of the settings: a missing file, encoder or package."""

    @abstractmethod
    def fit(
        self,
        train: Corpus,
        validation: Corpus,
        *,
        scratch: Path | None = None,
        watch: EpochWatcher | None = None,
    ) -> Mapping[str, Any]:
        """Learn, and give a JSON record of the training. Work left in `scratch` is resumed.

        A network shows each epoch's record to `watch`, which may stop it by raising.
        """

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    @abstractmethod
    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """As `predict_heads`, for some rows that have the right columns."""

    @abstractmethod
    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        """As `predict_masked`, for some distinct variants that use every row."""

    def predict_proba(self, corpus: Corpus) -> np.ndarray:
        """[N] the probability that each row is deceptive."""
        return self.predict_heads(corpus)["main"]

    def predict_heads(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """The probabilities of "main", and of any part that also gives its own."""
        self._require_columns(corpus)
        if not len(corpus):
            return {"main": np.zeros(0)}
        chunks = np.array_split(np.arange(len(corpus)), -(-len(corpus) // _ROWS_AT_ONCE))
        parts = [self._predict(corpus.take(rows)) for rows in chunks]
        return {head: np.concatenate([part[head] for part in parts]) for head in parts[0]}

    def predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        """The probability that each variant is deceptive. Equal variants are scored once.

        An encoder reads its mask token for each piece that a span touches, and a BLSTM the unknown word.
        An n-gram model drops the n-grams that hold a touched word. Audio stays as it is.
        """
        if "text" not in self.columns:
            raise ConfigError(
                "This model reads no text, so there is nothing to mask. Give a model that does."
            )
        self._require_columns(corpus)
        texts, wanted = (
            corpus.texts or (),
            [Variant(row, tuple((a, b) for a, b in spans)) for row, spans in variants],
        )
        distinct = sorted(set(wanted))
        for row, spans in distinct:
            if not (0 <= row < len(texts) and all(0 <= a <= b <= len(texts[row]) for a, b in spans)):
                raise DataError(f"A variant of row {row} lies outside the texts of {corpus.source}.")
        sizes = [max(len(texts[row]), _CHARACTERS_AT_ONCE // _ROWS_AT_ONCE) for row, _ in distinct]
        chunks = dict(zip(distinct, np.cumsum(sizes) // _CHARACTERS_AT_ONCE, strict=True))
        p: dict[Variant, float] = {}
        for chunk in (list(members) for _, members in itertools.groupby(distinct, chunks.get)):
            rows, places = np.unique([row for row, _ in chunk], return_inverse=True)
            local = [Variant(place, spans) for place, (_, spans) in zip(places.tolist(), chunk, strict=True)]
            p.update(zip(chunk, self._predict_masked(corpus.take(rows), local), strict=True))
        return np.array([p[variant] for variant in wanted])

    def _require_columns(self, corpus: Corpus) -> None:
        require_corpus(corpus)
        corpus.require(*self.columns, purpose="this model")
