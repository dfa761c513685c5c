"""A random forest on acoustic statistics, alone or beside n-grams."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept.classifiers import trees
from jaxdecept.classifiers.protocol import Classifier, EpochWatcher
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.base import FeatureSettings
from jaxdecept.inputs.ngrams import Ngrams, NgramSettings
from jaxdecept.inputs.statistics import AcousticVectors
from jaxdecept.settings import Count, PositiveCount

_TOP = 20


@dataclass(frozen=True)
class ForestModel:
    kind: Literal["forest", "forest-ngram"] = "forest"
    trees: PositiveCount = 1000
    select: Count = 0  # keep this many features, by ANOVA F on the training rows; 0 keeps all
    ngrams: NgramSettings = NgramSettings()


def _joined(acoustic: np.ndarray, ngram_rows: Any) -> Any:
    from scipy import sparse

    return acoustic if ngram_rows is None else sparse.hstack([acoustic, ngram_rows], "csr", np.float32)


class ForestClassifier(Classifier):
    def __init__(
        self, settings: ForestModel, features: FeatureSettings, *, seed: int, class_weights: bool
    ) -> None:
        self.settings, self.vectors = settings, AcousticVectors(features)
        self.ngrams = Ngrams(settings.ngrams) if settings.kind == "forest-ngram" else None
        self._options = {"random_state": seed, "class_weight": "balanced" if class_weights else None}

    @property
    def columns(self) -> tuple[str, ...]:
        return ("audio", "text") if self.ngrams else ("audio",)

    def check_sources(self) -> None:
        self.vectors.check_sources()

    def fit(
        self,
        train: Corpus,
        validation: Corpus,
        *,
        scratch: Path | None = None,
        watch: EpochWatcher | None = None,
    ) -> dict[str, Any]:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_selection import SelectKBest

        self.vectors.fit(train)
        x = _joined(self.vectors.encode(train, training=True), self.ngrams and self.ngrams.fit(train))
        kept = np.arange(x.shape[1])
        if 0 < self.settings.select < len(kept):
            with warnings.catch_warnings(action="ignore"):  # constant features warn, and rank last
                kept = SelectKBest(k=self.settings.select).fit(x, train.labels).get_support(indices=True)
        forest = RandomForestClassifier(self.settings.trees, n_jobs=-1, **self._options)
        forest.fit(x[:, kept], train.labels)
        self.weights = trees.as_arrays(forest, kept)
        return {"top_feature_groups": self._top_groups(kept, forest.feature_importances_)}

    def save(self, folder: Path) -> None:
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
        x = _joined(self.vectors.encode(corpus, training=False), self.ngrams and self.ngrams.encode(corpus))
        return {"main": trees.predict(self.weights, x)}

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        assert self.ngrams is not None
        acoustic = self.vectors.encode(corpus, training=False)[[variant.row for variant in variants]]
        return trees.predict(self.weights, _joined(acoustic, self.ngrams.encode_masked(corpus, variants)))

    def _top_groups(self, kept: np.ndarray, importances: np.ndarray) -> dict[str, float]:
        """Gini importance summed over each contour's statistics: Table 3 of Mendels et al."""
        names, totals = self.vectors.names, defaultdict[str, float](float)
        for column, importance in zip(kept.tolist(), importances.tolist(), strict=True):
            group = (
                re.sub(r"_sma[^\[]*(\[\d+\])?.*", r"\1", names[column]) if column < len(names) else "n-grams"
            )
            totals[group] += importance
        return dict(sorted(totals.items(), key=lambda pair: -pair[1])[:_TOP])
