"""A random forest on acoustic statistics, alone or beside n-grams."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxdecept.classifiers import trees
from jaxdecept.classifiers.calibration import Calibration, HeldOut, groups_of, held_out_scores
from jaxdecept.classifiers.protocol import BranchInputs, Classifier, Encoded, Fitted, Task, tested
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.features.sets import feature_group
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.base import FeatureSettings, Shared
from jaxdecept.inputs.ngrams import Ngrams, NgramSettings
from jaxdecept.inputs.statistics import AcousticVectors
from jaxdecept.settings import Count, PositiveCount

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.ensemble import RandomForestClassifier

_TOP = 20
_FOLD_TREES_SHARE = 0.05  # of the trees, for each forest that scores an inner fold
_LEAST_FOLD_TREES = 20


@dataclass(frozen=True)
class ForestSettings:
    kind: Literal["forest", "forest-ngram"] = "forest"
    trees: PositiveCount = 1000
    select: Count = 0  # keep this many features, by ANOVA F on the training rows; 0 keeps all
    ngrams: NgramSettings = NgramSettings()


def _joined(acoustic: np.ndarray, ngram_rows: "csr_matrix | None") -> trees.Rows:
    from scipy import sparse

    return acoustic if ngram_rows is None else sparse.hstack([acoustic, ngram_rows], "csr", np.float32)


class ForestClassifier(Classifier):
    def __init__(
        self, settings: ForestSettings, features: FeatureSettings, *, seed: int, class_weights: bool
    ) -> None:
        self.settings = settings
        self.vectors = AcousticVectors(features)
        self.ngrams = Ngrams(settings.ngrams) if settings.kind == "forest-ngram" else None
        self._seed = seed
        self._class_weights = class_weights

    @property
    def columns(self) -> tuple[str, ...]:
        return ("audio", "text") if self.ngrams else ("audio",)

    @property
    def _fold_trees(self) -> int:
        return max(round(_FOLD_TREES_SHARE * self.settings.trees), _LEAST_FOLD_TREES)

    def check_sources(self) -> None:
        self.vectors.check_sources()

    def fit(self, task: Task) -> Fitted:
        train = task.train
        self.vectors.fit(train, task.shared)
        acoustic = self.vectors.encode(task.corpus, task.shared)
        ngram_rows = self.ngrams.fit(train) if self.ngrams else None
        x = _joined(acoustic[task.split.train], ngram_rows)
        forest, kept = self._grow(x, np.asarray(train.labels), self.settings.trees)
        held_out = self._held_out(task, x)
        calibration = held_out.calibration(class_weights=self._class_weights)
        self.weights = trees.as_arrays(forest, kept) | {"calibration": np.array(calibration)}
        record = {
            "top_feature_groups": self._top_groups(kept, forest.feature_importances_),
            "calibration": calibration._asdict(),
        }
        fitted = tested(record, lambda: self._predict_with(acoustic[task.split.test], task.test))
        return fitted._replace(out_of_fold=calibration.probabilities(held_out.scores))

    def branch_inputs(self, corpus: Corpus) -> BranchInputs:
        values: dict[str, Encoded] = {"acoustic": self.vectors.encode(corpus, Shared())}
        if self.ngrams:
            values["ngrams"] = self.ngrams.encode(corpus)

        def predict(changed: Mapping[str, Encoded]) -> np.ndarray:
            own = {**values, **changed}
            return self._probabilities(_joined(np.asarray(own["acoustic"]), own.get("ngrams")))

        return BranchInputs(values, {"acoustic": self.vectors.names}, predict)

    def store(self, folder: Path) -> None:
        if self.ngrams:
            self.ngrams.save(folder)
        self.vectors.save(folder)
        write_arrays(folder, self.weights)

    def restore(self, folder: Path) -> None:
        if self.ngrams:
            self.ngrams.restore(folder)
        self.vectors.restore(folder)
        self.weights = read_arrays(folder)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        return self._predict_with(self.vectors.encode(corpus, Shared(training=self.caches_features)), corpus)

    def _predict_with(self, acoustic: np.ndarray, corpus: Corpus) -> dict[str, np.ndarray]:
        if not len(corpus):
            return {"main": np.zeros(0)}
        ngram_rows = self.ngrams.encode(corpus) if self.ngrams else None
        return {"main": self._probabilities(_joined(acoustic, ngram_rows))}

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        assert self.ngrams is not None
        acoustic = np.asarray(self.vectors.encode_masked(corpus, variants))
        return self._probabilities(_joined(acoustic, self.ngrams.encode_masked(corpus, variants)))

    def _probabilities(self, x: trees.Rows) -> np.ndarray:
        votes = trees.votes(self.weights, x)
        if "calibration" not in self.weights:  # older runs store none, or only a factor for the odds
            factor = self.weights.get("odds_factor", 1.0)
            return (factor * votes / (1 + (factor - 1) * votes)).clip(0, 1)
        return Calibration(*self.weights["calibration"]).probabilities(self._log_odds(votes))

    def _log_odds(self, votes: np.ndarray) -> np.ndarray:
        """Half a vote more for each class, among those of an inner fold's forest, keeps it finite."""
        half = 0.5 / self._fold_trees
        return np.log((votes + half) / (1 - votes + half))

    def _grow(
        self, x: trees.Rows, labels: np.ndarray, count: int
    ) -> tuple["RandomForestClassifier", np.ndarray]:
        """A forest of `count` trees, and the columns of `x` that it reads."""
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_selection import SelectKBest

        kept = np.arange(x.shape[1])
        if 0 < self.settings.select < len(kept):
            with warnings.catch_warnings(action="ignore"):  # constant features warn, and rank last
                kept = SelectKBest(k=self.settings.select).fit(x, labels).get_support(indices=True)
        class_weight = "balanced" if self._class_weights else None
        forest = RandomForestClassifier(count, n_jobs=-1, random_state=self._seed, class_weight=class_weight)
        return forest.fit(x[:, kept], labels), kept

    def _held_out(self, task: Task, x: trees.Rows) -> HeldOut:
        """From small forests on inner folds. Out-of-bag rows would not do: a tree knows their speakers."""
        labels = np.asarray(task.corpus.labels)[task.split.train]

        def log_odds(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            forest, kept = self._grow(x[fitted], labels[fitted], self._fold_trees)
            return self._log_odds(trees.votes(trees.as_arrays(forest, kept), x[held_out]))

        return held_out_scores(labels, groups_of(task, task.split.train), log_odds, self._seed)

    def _top_groups(self, kept: np.ndarray, importances: np.ndarray) -> dict[str, float]:
        """Gini importance summed over each contour's statistics: Table 3 of Mendels et al."""
        names = self.vectors.names
        totals = defaultdict[str, float](float)
        for column, importance in zip(kept.tolist(), importances.tolist(), strict=True):
            group = feature_group(names[column]) if column < len(names) else "n-grams"
            totals[group] += importance
        return dict(sorted(totals.items(), key=lambda pair: -pair[1])[:_TOP])
