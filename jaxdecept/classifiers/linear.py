"""Logistic regression or a linear SVM on n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxdecept.classifiers.calibration import Calibration, calibrate, is_uneven
from jaxdecept.classifiers.protocol import Classifier, Fitted, Task, tested
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.ngrams import Ngrams, NgramSettings
from jaxdecept.settings import Positive

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

_TOP = 10


@dataclass(frozen=True)
class LinearSettings:
    kind: Literal["ngram"] = "ngram"
    ngrams: NgramSettings = NgramSettings()
    classifier: Literal["logistic", "svm"] = "logistic"
    c: Positive = 1.0  # scikit-learn's inverse strength of L2


class LinearClassifier(Classifier):
    columns = ("text",)

    def __init__(self, settings: LinearSettings, *, seed: int, class_weights: bool) -> None:
        self.settings = settings
        self.ngrams = Ngrams(settings.ngrams)
        self._seed = seed
        self._class_weights = class_weights

    def fit(self, task: Task) -> Fitted:
        train = task.train
        x = self.ngrams.fit(train)
        slope, middle = self._calibration(train, x)
        learner = self._learner().fit(x, train.labels)
        self.weights = {"kernel": slope * learner.coef_[0], "bias": slope * (learner.intercept_ - middle)}
        return tested({"top_ngrams": self._top_ngrams()}, lambda: self.predict_heads(task.test))

    def store(self, folder: Path) -> None:
        self.ngrams.save(folder)
        write_arrays(folder, self.weights)

    def restore(self, folder: Path) -> None:
        self.ngrams.restore(folder)
        self.weights = read_arrays(folder)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        return {"main": self._probabilities(self.ngrams.encode(corpus))}

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        return self._probabilities(self.ngrams.encode_masked(corpus, variants))

    def _probabilities(self, rows: "csr_matrix") -> np.ndarray:
        from scipy.special import expit

        return expit(rows @ self.weights["kernel"] + self.weights["bias"])

    def _learner(self) -> "LinearSVC | LogisticRegression":
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        kind = LinearSVC if self.settings.classifier == "svm" else LogisticRegression
        class_weight = "balanced" if self._class_weights else None
        return kind(C=self.settings.c, max_iter=5000, random_state=self._seed, class_weight=class_weight)

    def _calibration(self, train: Corpus, x: "csr_matrix") -> Calibration:
        """An SVM's margins always need a scale. Logistic regression needs one only to balance its classes."""
        labels = np.asarray(train.labels)
        if self.settings.classifier == "logistic" and not (self._class_weights and is_uneven(labels)):
            return Calibration()

        def margins(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            x_fitted, x_held_out = self.ngrams.as_if_fitted_on(x, fitted, held_out)
            return self._learner().fit(x_fitted, labels[fitted]).decision_function(x_held_out)

        return calibrate(train, margins, seed=self._seed, class_weights=self._class_weights)

    def _top_ngrams(self) -> dict[str, dict[str, float]]:
        """The heaviest n-grams of each class: Table 2 of Mendels et al."""
        kernel = self.weights["kernel"]
        return {
            name: {
                self.ngrams.terms[i]: float(kernel[i])
                for i in np.argsort(-sign * kernel)[:_TOP]
                if sign * kernel[i] > 0
            }
            for name, sign in (("deceptive", 1), ("truthful", -1))
        }
