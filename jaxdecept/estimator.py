"""Our classifiers and feature sets as scikit-learn estimators."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxdecept import features, metrics
from jaxdecept.classifiers.branch import Architecture, Branch, register_branch
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, FusionSettings, read_config
from jaxdecept.data import Clip, Corpus, CorpusSource, Features, read_corpus, split_corpus
from jaxdecept.data.columns import is_speaker_name, locate
from jaxdecept.data.labels import means_deceptive
from jaxdecept.data.reading import column_mapping, read_rows
from jaxdecept.data.tables.formats import as_cell
from jaxdecept.data.tables.frames import column_values, frame_columns, is_frame, read_frame
from jaxdecept.data.tables.reading import name_key
from jaxdecept.errors import ConfigError, DataError, JaxdeceptError
from jaxdecept.runs.job_data import JobData

Rows = CorpusSource | ArrayLike

_LEFT_TO_SCIKIT_LEARN = {"id": "", "label": "", "split": "", "fold": ""}


class Estimator(ClassifierMixin, BaseEstimator):
    """Any of our models as a scikit-learn classifier. It writes no run, and can be cloned and pickled.

    `X` is a table in memory, a `Corpus`, or a list of texts or of recordings. For a model of acoustic
    statistics it may also be a matrix [N, F] of features.

    >>> texts = ["I was at home", "I was at work", "honestly never", "honestly not"] * 3
    >>> Estimator("ngram").fit(texts, [0, 0, 1, 1] * 3).predict(["honestly", "at home"]).tolist()
    [1, 0]

    Args:
        config: A preset's name, a TOML file, a table or a `Config`.
        overrides: Settings by dotted key. `set_params` and searches take such keys too: "train.epochs".
        columns: A table's name for any of our columns, as in `read_corpus`.

    Attributes:
        classes_: The two values of `y`, sorted. The model takes the second for deceptive, unless the
            first is a word for that, such as "lie".
        config_: The config that was trained.
        model_: The trained `Classifier`.
        record_: What its training recorded, such as a network's "history".
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        config: ConfigSource = "hybrid",
        overrides: Mapping[str, Any] | None = None,
        *,
        columns: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        self.config = config
        self.overrides = overrides
        self.columns = columns

    def set_params(self, **params: Any) -> Self:
        """As scikit-learn's. A dotted name, or "seed", is added to `overrides`."""
        settings = {key: value for key, value in params.items() if "." in key or key == "seed"}
        super().set_params(**{key: value for key, value in params.items() if key not in settings})
        if settings:
            self.overrides = {**(self.overrides or {}), **settings}
        return self

    def fit(self, X: Rows, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train on all rows but a validation part, if the config has one. No test part is kept back.

        Args:
            X: N rows. A table's id, label, split and fold columns are ignored.
            y: [N] two classes.
            groups: [N] speakers, whom the validation part keeps apart. The default is X's speaker column.

        Raises:
            ConfigError: A setting is unknown or out of range.
            DataError: The rows cannot be used, or `y` does not have two classes.
        """
        config = read_config(self.config, self.overrides)
        model = make_classifier(config)
        corpus = self._corpus(X, model.columns, reset=True, with_speakers=groups is None)
        self.classes_, labels = _two_classes(y)
        if means_deceptive(self.classes_[0]):
            labels = 1 - labels
        speakers = corpus.speakers if groups is None else _speakers(groups)
        corpus = dataclasses.replace(corpus, labels=labels, speakers=speakers, splits=None, folds=None)
        data = JobData(corpus, model.columns)
        settings = config.split
        if settings.train_on_validation:
            settings = dataclasses.replace(settings, validation=0)
        if not settings.validation:  # nothing is held out, so nobody has to be kept apart
            settings = dataclasses.replace(settings, by="random")
        split = split_corpus(corpus, settings, config.seed, with_test=False, ties=data.ties)
        self.record_ = model.fit(Task.alone(corpus, split, ties=data.ties)).record
        self.config_ = config
        self.model_ = model
        return self

    def predict_proba(self, X: Rows) -> np.ndarray:
        """[N, 2] in the order of `classes_`. Raises `DataError` if the rows of `X` cannot be used."""
        check_is_fitted(self, "model_")
        p = self.model_.predict_proba(self._corpus(X, self.model_.columns, reset=False, with_speakers=False))
        return np.column_stack([p, 1 - p] if means_deceptive(self.classes_[0]) else [1 - p, p])

    def predict(self, X: Rows) -> np.ndarray:
        """[N] the likelier of `classes_` for each row of `X`."""
        p = self.predict_proba(X)[:, 1]
        return self.classes_[np.asarray(metrics.decide(p), int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as the files of a run, and users' branches go along for a worker to register."""
        state = dict(super().__getstate__())
        state["_branches"] = []
        with suppress(JaxdeceptError):  # `fit` reports a bad config
            state["_branches"] = _branches(read_config(self.config, self.overrides))
        if model := state.pop("model_", None):
            with TemporaryDirectory() as folder:
                model.store(Path(folder))
                paths = filter(Path.is_file, Path(folder).rglob("*"))
                state["_files"] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        for branch in state.pop("_branches"):
            register_branch(branch)
        stored = state.pop("_files", None)
        super().__setstate__(state)
        if stored:
            self.model_ = make_classifier(self.config_)
            with TemporaryDirectory() as folder:
                for name, content in stored.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(content)
                self.model_.restore(Path(folder))

    def _corpus(self, X: Any, columns: Sequence[str], *, reset: bool, with_speakers: bool) -> Corpus:
        if tuple(columns) == ("audio",) and not _holds_recordings(X):
            matrix = validate_data(self, X, reset=reset, dtype=np.float32)
            names = list(map(str, getattr(self, "feature_names_in_", range(matrix.shape[1]))))
            mapping = _mapping(self.columns, with_speakers=True)
            named = set(map(name_key, [*_LEFT_TO_SCIKIT_LEARN, *mapping.values()]))
            is_feature = [name_key(name) not in named and not is_speaker_name(name) for name in names]
            speakers = None
            if with_speakers and not all(is_feature):
                table = read_frame({name: X[name] for name in compress(names, np.logical_not(is_feature))})
                at = locate(table, mapping, {})
                speakers = table.columns[at["speaker"]] if "speaker" in at else None
            vectors = Features(list(compress(names, is_feature)), matrix[:, is_feature])
            return Corpus(features=vectors, speakers=speakers, source="X")
        return _read(X, columns, _mapping(self.columns, with_speakers=with_speakers))


class AcousticFeatures(TransformerMixin, BaseEstimator):
    """A feature set as a scikit-learn transformer, from N recordings to [N, F]. It learns nothing.

    >>> AcousticFeatures("is09").get_feature_names_out().shape
    (384,)

    Args:
        kind: One of `features.KINDS` that gives one vector for each recording.
        backend: "jax" or "reference", as in `features.extract`.
        cache: Whether to read and write the feature cache.
        columns: A table's name for any of our columns, as in `read_corpus`.
    """

    def __init__(
        self,
        kind: str = "is09",
        *,
        backend: str | None = None,
        cache: bool = True,
        columns: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        self.kind = kind
        self.backend = backend
        self.cache = cache
        self.columns = columns

    def fit(self, X: Rows, y: ArrayLike | None = None) -> Self:
        """Only checks the settings, and raises `ConfigError`. `X` and `y` are not read."""
        self.get_feature_names_out()
        return self

    def transform(self, X: Rows) -> np.ndarray:
        """[N, F] float32 for `X`: a table, a `Corpus`, or a list of paths or of waveforms with their rates.

        Raises:
            DataError: It names all the recordings that cannot be read.
        """
        self.get_feature_names_out()
        corpus = _read(X, ["audio"], _mapping(self.columns, with_speakers=False))
        clips = corpus.recordings(f"computing {self.kind}")
        return features.extract(clips, self.kind, backend=self.backend, cache=self.cache)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """[F] the features' names, whatever the `input_features`."""
        if features.feature_set(self.kind).per_frame:
            raise ConfigError(f"{self.kind} gives frames, not one vector. Use features.extract, or is09.")
        return np.array(features.feature_names(self.kind), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags


def _mapping(columns: Mapping[str, str | Sequence[str]] | None, *, with_speakers: bool) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise ConfigError('`columns` must be a dict, such as {"text": "review"}.')
    mapping = _LEFT_TO_SCIKIT_LEARN | column_mapping((columns or {}).items())
    return mapping if with_speakers else mapping | {"speaker": ""}


def _read(X: Any, needed: Sequence[str], columns: Mapping[str, str]) -> Corpus:
    if is_frame(X):
        return read_corpus(X, columns=columns)
    return read_rows(X, needed)


def _holds_recordings(X: Any) -> bool:
    """Whether `X` is something other than a matrix of numbers, by its first row."""
    if isinstance(X, Corpus | Mapping):
        return not issparse(X)  # one sparse format is a dict
    if is_frame(X):
        first = [cell for _, values in frame_columns(X[:1]) for cell in values]
    else:
        first = list(X[:1]) if isinstance(X, list | tuple) else np.atleast_1d(np.asarray(X))[:1].tolist()
    return any(isinstance(cell, str | os.PathLike | Clip | Mapping) for cell in first)


def _two_classes(y: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's index among them. scikit-learn's checks look for these words."""
    if y is None:
        raise DataError("Estimator requires y to be passed, but the target y is None. Give each row's label.")
    values = column_or_1d(y, warn=True)
    if len({isinstance(value, str) for value in values}) > 1:
        raise DataError("A label in y is missing, or is a number among names. Correct it, or remove the row.")
    check_classification_targets(values)
    classes, labels = np.unique(values, return_inverse=True)
    if type_of_target(values) != "binary":
        raise DataError(f"Only binary classification is supported, and y has {len(classes)} classes.")
    return classes, labels


def _speakers(groups: ArrayLike) -> tuple[str, ...]:
    return tuple(map(as_cell, column_values(groups, "groups")))


def _branches(config: Config) -> list[type[Branch]]:
    model = config.model
    if isinstance(model, FusionSettings):
        return [branch for member in model.members.values() for branch in _branches(member)]
    return list(map(type, model.named_branches().values())) if isinstance(model, Architecture) else []
