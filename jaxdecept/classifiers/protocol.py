"""All that experiments and analyses know of a classifier."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import optax

from jaxdecept.batch import Values
from jaxdecept.data import Corpus, CorpusSource, Reading, Split
from jaxdecept.data.reading import read_rows
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.engine.member import Watcher
from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.features.masking import Variant, without
from jaxdecept.inputs.base import Shared

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Encoded: TypeAlias = "Values | csr_matrix"  # what one branch reads of N rows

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
    ties: Ties | None = None  # of the corpus, if the job has already worked them out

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


class BranchInputs(NamedTuple):
    """Some rows as each branch of a model reads them, for an analysis to change and score again."""

    values: Mapping[str, Encoded]  # by the branch's name
    acoustic_names: Mapping[str, Sequence[str]]  # of the features, for each branch that reads acoustic ones
    predict: Callable[[Mapping[str, Encoded]], np.ndarray]  # [N], with these in place of some `values`


def joined_branches(
    members: Mapping[str, BranchInputs], mix: Callable[[list[np.ndarray]], np.ndarray]
) -> BranchInputs:
    """The branches of a model that `mix`es its members' probabilities: "member", or "member/branch"."""
    places = {
        member if len(own.values) == 1 else f"{member}/{branch}": (member, branch)
        for member, own in members.items()
        for branch in own.values
    }
    unchanged = {member: own.predict({}) for member, own in members.items()}

    def predict(changed: Mapping[str, Encoded]) -> np.ndarray:
        p = []
        for member, own in members.items():
            its = {places[name][1]: values for name, values in changed.items() if places[name][0] == member}
            p.append(own.predict(its) if its else unchanged[member])
        return mix(p)

    values = {name: members[member].values[branch] for name, (member, branch) in places.items()}
    names = {name: members[member].acoustic_names.get(branch) for name, (member, branch) in places.items()}
    return BranchInputs(values, {name: own for name, own in names.items() if own}, predict)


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
    def has_several_branches(self) -> bool:
        """Whether `branch_inputs` gives more than one."""
        return len(self.columns) > 1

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
        return self._predict_variants(corpus, variants, self._predict_masked)

    def predict_deleted(self, corpus: CorpusSource, variants: Sequence[Variant]) -> np.ndarray:
        """As `predict_masked`, but each variant's spans are deleted from its text."""

        def predict(rows: Corpus, own: Sequence[Variant]) -> np.ndarray:
            places = [row for row, _ in own]
            edited = Corpus(
                texts=[without((rows.texts or ())[row], spans) for row, spans in own],
                clips=rows.clips and [rows.clips[row] for row in places],
                features=rows.features and rows.features.take(places),
                metadata={name: [cells[row] for row in places] for name, cells in rows.metadata.items()},
                source=rows.source,
                row_numbers=[rows.row_numbers[row] for row in places],
            )
            return self._predict(edited)["main"]

        return self._predict_variants(corpus, variants, predict)

    def branch_inputs(self, corpus: Corpus) -> BranchInputs:
        """By default a model is one branch, and each row's probability stands for what it reads."""
        p = self.predict_proba(corpus)
        return BranchInputs({"branch": p}, {}, lambda changed: np.asarray(changed.get("branch", p)))

    def _predict_variants(
        self,
        corpus: CorpusSource,
        variants: Sequence[Variant],
        predict: Callable[[Corpus, Sequence[Variant]], np.ndarray],
    ) -> np.ndarray:
        """`predict` gets a chunk of the distinct variants at a time, with just the rows that they use."""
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
            p.update(zip(chunk, predict(corpus.take(rows), local), strict=True))
        return np.array([p[variant] for variant in wanted])

    def _read(self, rows: CorpusSource) -> Corpus:
        corpus = read_rows(rows, self.columns, self.reading)
        corpus.require(*self.columns, purpose="this model")
        return corpus
