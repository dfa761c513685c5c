"""All that experiments and analyses know of a classifier."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import optax

from jaxdecept.data import Split
from jaxdecept.data.corpus import Corpus, require_corpus
from jaxdecept.engine.member import Watcher
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.masking import Variant
from jaxdecept.inputs.base import Shared

_ROWS_AT_ONCE = 8192  # prediction holds the features of no more rows than this
_CHARACTERS_AT_ONCE = 8_000_000  # nor of variants with more text than about this


@dataclass(frozen=True, eq=False)
class Task:
    """One training of a job, such as a fold. A job's tasks share its `corpus`, `shared` and `job_rows`."""

    corpus: Corpus
    split: Split
    shared: Shared
    job_rows: np.ndarray  # the rows that any task of the job trains on
    scratch: Path | None = None  # work left here is resumed
    watch: Watcher | None = None  # a network shows it each epoch's record
    optimizer: optax.GradientTransformation | None = None
    name: str = ""  # which task of its job it is; a run that stands alone has none

    @classmethod
    def alone(cls, corpus: Corpus, split: Split, **options: Any) -> Self:
        """The only task of its job. `options` are the other fields."""
        return cls(corpus, split, Shared(training=True), split.train, **options)

    @property
    def train(self) -> Corpus:
        return self.corpus.take(self.split.train)

    @property
    def test(self) -> Corpus:
        return self.corpus.take(self.split.test)

    @property
    def job(self) -> Corpus:
        """The `job_rows`, as one object for all tasks, so that what is made of them is shared too."""
        key = "job rows", self.corpus, self.job_rows.tobytes()
        return self.shared.once(key, lambda: self.corpus.take(self.job_rows))


class Fitted(NamedTuple):
    record: Mapping[str, Any]  # of the training, for JSON
    test: dict[str, np.ndarray]  # each head's probabilities for the test rows
    test_seconds: float


def tested(record: Mapping[str, Any], predict: Callable[[], dict[str, np.ndarray]]) -> Fitted:
    """The outcome of a training whose test rows `predict` scores."""
    started = time.perf_counter()
    test = predict()
    return Fitted(record, test, time.perf_counter() - started)


class Classifier(ABC):
    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """What it reads: "audio", "text" or both."""

    @property
    def most_together(self) -> int:
        """How many tasks are worth giving to `fit_together` at once."""
        return 1

    def check_sources(self) -> None:  # noqa: B027
        """Refuse now what `fit` would refuse of the settings: a missing file, encoder or package."""

    @abstractmethod
    def fit(self, task: Task) -> Fitted:
        """Learn from the task's training and validation rows, and only then predict its test rows."""

    @classmethod
    def fit_together(
        cls, models: Sequence[Self], tasks: Sequence[Task], on_end: Callable[[int, Fitted | Exception], None]
    ) -> None:
        """Fit each model to its task, in any order, and call `on_end(its index, its outcome)` as it ends."""
        for index, (model, task) in enumerate(zip(models, tasks, strict=True)):
            outcome: Fitted | Exception
            try:
                outcome = model.fit(task)
            except Exception as error:  # the caller decides whether the others go on
                outcome = error
            on_end(index, outcome)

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
        chunks = np.array_split(np.arange(len(corpus)), math.ceil(len(corpus) / _ROWS_AT_ONCE))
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
        texts = corpus.texts or ()
        wanted = [Variant(row, tuple((a, b) for a, b in spans)) for row, spans in variants]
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
