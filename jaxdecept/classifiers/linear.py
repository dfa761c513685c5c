"""Logistic regression or a linear SVM on n-grams."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from jaxdecept.classifiers.calibration import HeldOut, groups_of, held_out_scores, sigmoid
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
_INNER_TOLERANCE = {"svm": 1e-2, "logistic": 1e-3}  # looser than the last fit's, as two numbers need no more
_MOST_CHARACTERS_TO_TRY = 10_000_000  # their n-grams take about 200 bytes for each


@dataclass(frozen=True)
class LinearSettings:
    kind: Literal["ngram"] = "ngram"
    ngrams: NgramSettings = NgramSettings()
    classifier: Literal["logistic", "svm"] = "logistic"
    c: Positive = 1.0  # scikit-learn's inverse strength of L2
    try_words_alone: bool = False  # drop punctuation and characters unless they help on inner folds


class _Candidate(NamedTuple):
    ngrams: Ngrams
    x: "csr_matrix"  # the training rows
    held_out: HeldOut


class LinearClassifier(Classifier):
    columns = ("text",)

    def __init__(self, settings: LinearSettings, *, seed: int, class_weights: bool) -> None:
        self.settings = settings
        self.ngrams = Ngrams(settings.ngrams)
        self._seed = seed
        self._class_weights = class_weights

    def fit(self, task: Task) -> Fitted:
        train = task.train
        groups = groups_of(task, task.split.train)
        candidates = (self._candidate(settings, train, groups) for settings in self._worth_trying(train))
        self.ngrams, x, held_out = max(candidates, key=lambda candidate: candidate.held_out.separation())
        calibration = held_out.calibration(class_weights=self._class_weights)
        learner = self._learner().fit(x, train.labels)
        self.weights = calibration.folded_into(learner.coef_[0], learner.intercept_)
        record = {
            "top_ngrams": self._top_ngrams(),
            "ngrams": dataclasses.asdict(self.ngrams.settings),
            "calibration": calibration._asdict(),
        }
        fitted = tested(record, lambda: self.predict_heads(task.test))
        return fitted._replace(out_of_fold=calibration.probabilities(held_out.scores))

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
        return sigmoid(rows @ self.weights["kernel"] + self.weights["bias"])

    def _learner(self) -> "LinearSVC | LogisticRegression":
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        kind = LinearSVC if self.settings.classifier == "svm" else LogisticRegression
        class_weight = "balanced" if self._class_weights else None
        return kind(C=self.settings.c, max_iter=5000, random_state=self._seed, class_weight=class_weight)

    def _worth_trying(self, train: Corpus) -> list[NgramSettings]:
        """The simpler comes first, and so wins a tie."""
        asked = self.settings.ngrams
        if not self.settings.try_words_alone:
            return [asked]
        words_alone = dataclasses.replace(asked, punctuation=False, characters=0)
        if sum(map(len, train.texts or ())) > _MOST_CHARACTERS_TO_TRY:
            asked = dataclasses.replace(asked, characters=0)
        return list(dict.fromkeys([words_alone, asked]))

    def _candidate(self, settings: NgramSettings, train: Corpus, groups: np.ndarray) -> _Candidate:
        labels = np.asarray(train.labels)
        ngrams = Ngrams(settings)
        x = ngrams.fit(train)

        def margins(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            x_fitted, x_held_out = ngrams.as_if_fitted_on(x, fitted, held_out)
            learner = self._learner().set_params(tol=_INNER_TOLERANCE[self.settings.classifier])
            return learner.fit(x_fitted, labels[fitted]).decision_function(x_held_out)

        return _Candidate(ngrams, x, held_out_scores(labels, groups, margins, self._seed))

    def _top_ngrams(self) -> dict[str, dict[str, float]]:
        """The heaviest word n-grams of each class: Table 2 of Mendels et al."""
        kernel = self.weights["kernel"][: len(self.ngrams.terms)]
        return {
            name: {
                self.ngrams.terms[i]: float(kernel[i])
                for i in np.argsort(-sign * kernel)[:_TOP]
                if sign * kernel[i] > 0
            }
            for name, sign in (("deceptive", 1), ("truthful", -1))
        }
