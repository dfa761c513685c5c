"""A linear model on the pooled activations of a frozen text encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from jaxdecept.classifiers.calibration import (
    HeldOut,
    can_hold_out,
    class_balance,
    groups_of,
    inner_folds,
    sigmoid,
)
from jaxdecept.classifiers.protocol import Classifier, Fitted, Task, tested
from jaxdecept.classifiers.ridge import fit_ridges
from jaxdecept.data import Corpus
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.activations import Activations
from jaxdecept.inputs.base import FeatureSettings, Shared
from jaxdecept.settings import Count, Positive

_MOST_VALUES = 2**32  # of all rows together; training holds about 8 bytes for each


@dataclass(frozen=True)
class ProbeSettings:
    kind: Literal["probe"] = "probe"
    encoder: str = "FacebookAI/roberta-base"
    layers: tuple[Count, ...] = ()  # counted from 0; none gives `usual_layers`
    penalties: tuple[Positive, ...] = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # inner folds choose one

    def __post_init__(self) -> None:
        if not self.penalties:
            raise ConfigError("model.penalties is empty. Give one or more numbers above 0, such as [1, 10].")


class ProbeClassifier(Classifier):
    columns = ("text",)

    def __init__(
        self, settings: ProbeSettings, features: FeatureSettings, train: TrainSettings, *, seed: int
    ) -> None:
        self.settings = settings
        self.activations = Activations(settings.encoder, settings.layers, features, train)
        self._seed = seed
        self._class_weights = train.class_weights

    def check_sources(self) -> None:
        self.activations.check_sources()

    def fit(self, task: Task) -> Fitted:
        train = task.train
        self.activations.fit(train, task.shared)
        self._check_size(task.corpus)
        x = self.activations.encode(task.corpus, task.shared)

        labels = np.asarray(train.labels)
        groups = groups_of(task, task.split.train)
        folds = inner_folds(labels, groups, self._seed) if can_hold_out(labels) else np.full(len(labels), -1)
        masks = np.ones(len(labels), bool), *(folds != fold for fold in range(folds.max() + 1))
        sets = np.stack([self._row_weights(labels, mask) for mask in masks])
        ridges = fit_ridges(x[task.split.train], 2 * labels - 1, sets, np.array(self.settings.penalties))

        scores = np.where(folds >= 0, ridges.scores[1 + folds, :, np.arange(len(labels))].T, np.nan)
        candidates = [HeldOut(own, labels, groups) for own in scores]
        best = int(np.argmax([candidate.separation() for candidate in candidates]))
        calibration = candidates[best].calibration(class_weights=self._class_weights)
        self.weights = calibration.folded_into(ridges.kernels[best], ridges.biases[best, None])

        record = {"penalty": self.settings.penalties[best], "layers": list(self.activations.layers)}
        fitted = tested(record, lambda: {"main": self._probabilities(x[task.split.test])})
        return fitted._replace(out_of_fold=calibration.probabilities(scores[best]))

    def store(self, folder: Path) -> None:
        self.activations.save(folder)
        write_arrays(folder, self.weights)

    def restore(self, folder: Path) -> None:
        self.activations.restore(folder)
        self.weights = read_arrays(folder)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        x = self.activations.encode(corpus, Shared(training=self.caches_features))
        return {"main": self._probabilities(x)}

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        return self._probabilities(self.activations.encode_masked(corpus, variants))

    def _row_weights(self, labels: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
        weights = is_fitted.astype(float)
        if self._class_weights:
            weights[is_fitted] = class_balance(labels[is_fitted])
        return weights

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        """A row at a time, so that the rows are never all held in a wider type."""
        scores = np.array([row @ self.weights["kernel"] for row in x])
        return sigmoid(scores + self.weights["bias"])

    def _check_size(self, corpus: Corpus) -> None:
        most = _MOST_VALUES // self.activations.width
        if len(corpus) > most:
            raise DataError(
                f"{corpus.source} has {len(corpus):,} rows, and a probe on these layers takes {most:,} at "
                f"most. Read fewer layers, as with --set 'model.layers=[{self.activations.layers[-1]}]'. "
                "In a fusion, that key is model.members.NAME.model.layers."
            )
