"""Logistic regression or a linear SVM on n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept.classifiers.protocol import Classifier, EpochWatcher
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.ngrams import Ngrams, NgramSettings
from jaxdecept.settings import Positive

_TOP = 10
_CALIBRATION_FOLDS = 5


@dataclass(frozen=True)
class NgramModel:
    kind: Literal["ngram"] = "ngram"
    ngrams: NgramSettings = NgramSettings()
    classifier: Literal["logistic", "svm"] = "logistic"
    c: Positive = 1.0  # scikit-learn's inverse strength of L2


class LinearClassifier(Classifier):
    columns = ("text",)

    def __init__(self, settings: NgramModel, *, seed: int, class_weights: bool) -> None:
        self.settings, self.ngrams = settings, Ngrams(settings.ngrams)
        self._options = {"random_state": seed, "class_weight": "balanced" if class_weights else None}

    def fit(
        self,
        train: Corpus,
        validation: Corpus,
        *,
        scratch: Path | None = None,
        watch: EpochWatcher | None = None,
    ) -> dict[str, Any]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        x, labels, is_svm = (
            self.ngrams.fit(train),
            np.asarray(train.labels),
            self.settings.classifier == "svm",
        )
        learner = (LinearSVC if is_svm else LogisticRegression)(
            C=self.settings.c, max_iter=5000, **self._options
        )
        scale = self._log_odds_per_margin(learner, x, labels) if is_svm else 1.0
        learner.fit(x, labels)
        self.weights = {"kernel": scale * learner.coef_[0], "bias": scale * learner.intercept_}
        return {"top_ngrams": self._top_ngrams()}

    def save(self, folder: Path) -> None:
        self.ngrams.save(folder)
        write_arrays(folder, self.weights)

    def restore(self, folder: Path) -> None:
        self.ngrams.restore(folder)
        self.weights = read_arrays(folder)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        return {"main": self._probabilities(self.ngrams.encode(corpus))}

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        return self._probabilities(self.ngrams.encode_masked(corpus, variants))

    def _probabilities(self, rows: Any) -> np.ndarray:
        from scipy.special import expit

        return expit(rows @ self.weights["kernel"] + self.weights["bias"])

    def _log_odds_per_margin(self, svm: Any, x: Any, labels: np.ndarray) -> float:
        """Platt's scaling on out-of-fold training margins, without an offset, so that no decision changes."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import cross_val_predict

        folds = min(_CALIBRATION_FOLDS, np.bincount(labels).min())
        if folds < 2:
            return 1.0
        margins = cross_val_predict(svm, x, labels, cv=folds, method="decision_function")
        platt = LogisticRegression(fit_intercept=False, **self._options).fit(margins[:, None], labels)
        return max(float(platt.coef_[0, 0]), 0.01)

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
