"""All that experiments and analyses know of a classifier."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import optax

from jaxdecept.data import Corpus, CorpusSource, Reading, Split
from jaxdecept.data.reading import read_rows
from jaxdecept.engine.member import Watcher
from jaxdecept.errors import ConfigError, DataError, RunError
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
    start: Path | None = None  # a network starts from the weights and inputs that `store` left here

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
    out_of_fold: np.ndarray | None = None  # probabilities of the training rows, from inner folds; or NaN


def tested(record: Mapping[str, Any], predict: Callable[[], dict[str, np.ndarray]]) -> Fitted:
    """The outcome of a training whose test rows `predict` scores."""
    started = time.perf_counter()
    test = predict()
    return Fitted(record, test, time.perf_counter() - started)


class Run(Protocol):
    """The training that a classifier came from."""

    @property
    def metrics(self) -> dict[str, Any]: ...

    def save(self, model: "Classifier", out: str | Path, *, overwrite: bool) -> None: ...


class Classifier(ABC):
    """What `train` and `load` give."""

    reading: Reading | None = None  # of the table that it was trained on; other tables are read alike
    run: Run | None = None
    needs_validation = False  # if not, `fit` gives `Fitted.out_of_fold`
    caches_features = False  # whether predicting uses the feature cache, as training does

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """What it reads: "audio", "text", and the names of any other columns."""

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
    def store(self, folder: Path) -> None:
        """Write the model's own files, which `restore` reads."""

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    @abstractmethod
    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """As `predict_heads`, for some rows that have the right columns."""

    @abstractmethod
    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        """As `predict_masked`, for some distinct variants that use every row."""

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds: the scores on the test part under "test", and the training's record."""
        return self._run().metrics

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the model's run into the folder `out`, as `train` would have, for `load` and every command.

        Raises:
            RunError: The folder holds other files, or a run and `overwrite` is false.
        """
        self._run().save(self, out, overwrite=overwrite)

    def _run(self) -> Run:
        if self.run is None:
            raise RunError(
                "This model has no test part, and so no run. Use jaxdecept.train, or pickle the Estimator."
            )
        return self.run

    def predict_proba(self, corpus: CorpusSource) -> np.ndarray:
        """[N] the probability that each row is deceptive.

        Args:
            corpus: A `Corpus` or a table in memory. For a model that reads only text or only audio, also
                a list of texts, or of paths or `{"array": samples, "sampling_rate": rate}`.

        Raises:
            DataError: A column that the model reads is missing, or a row cannot be used.
        """
        return self.predict_heads(corpus)["main"]

    def predict_heads(self, corpus: CorpusSource) -> dict[str, np.ndarray]:
        """The probabilities of "main", and of any part that also gives its own."""
        corpus = self._read(corpus)
        if not len(corpus):
            return {"main": np.zeros(0)}
        chunks = np.array_split(np.arange(len(corpus)), math.ceil(len(corpus) / _ROWS_AT_ONCE))
        parts = [self._predict(corpus.take(rows)) for rows in chunks]
        return {head: np.concatenate([part[head] for part in parts]) for head in parts[0]}

    def predict_masked(self, corpus: CorpusSource, variants: Sequence[Variant]) -> np.ndarray:
        """The probability that each variant is deceptive. Equal variants are scored once.

        An encoder reads its mask token for each piece that a span touches, and a BLSTM the unknown word.
        An n-gram model drops the n-grams that hold a touched word. Audio stays as it is.
        """
        if "text" not in self.columns:
            raise ConfigError(
                "This model reads no text, so there is nothing to mask. Give a model that does."
            )
        corpus = self._read(corpus)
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

    def _read(self, rows: CorpusSource) -> Corpus:
        corpus = read_rows(rows, self.columns, self.reading)
        corpus.require(*self.columns, purpose="this model")
        return corpus
