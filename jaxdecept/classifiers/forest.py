"""A random forest on acoustic statistics, alone or beside n-grams."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept.classifiers import trees
from jaxdecept.classifiers.audio_streams import acoustic_rows
from jaxdecept.classifiers.ngrams import Ngrams, NgramSettings
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.classifiers.streams import FeatureSettings
from jaxdecept.data import Corpus
from jaxdecept.features import extract, feature_names
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.settings import Count, PositiveCount

_TOP = 20


@dataclass(frozen=True)
class ForestModel:
    kind: Literal["forest", "forest-ngram"] = "forest"
    trees: PositiveCount = 1000
    select: Count = 0  # keep this many features, by ANOVA F on the training rows; 0 keeps all
    ngrams: NgramSettings = NgramSettings()


class ForestClassifier(Classifier):
    def __init__(
        self, settings: ForestModel, features: FeatureSettings, *, seed: int, class_weights: bool
    ) -> None:
        self.settings, self.features = settings, features
        self.ngrams = Ngrams(settings.ngrams) if settings.kind == "forest-ngram" else None
        self._options = {"random_state": seed, "class_weight": "balanced" if class_weights else None}

    @property
    def columns(self) -> tuple[str, ...]:
        return ("audio", "text") if self.ngrams else ("audio",)

    def check_sources(self) -> None:
        extract([], self.features.acoustic, backend=self.features.backend, cache=False)

    def fit(self, train: Corpus, validation: Corpus, *, scratch: Path | None = None) -> dict[str, Any]:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_selection import SelectKBest

        x = self._joined(train, self.ngrams.fit(train) if self.ngrams else None, training=True)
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
        write_arrays(folder, self.weights)

    def restore(self, folder: Path) -> None:
        if self.ngrams:
            self.ngrams.restore(folder)
        self.weights = read_arrays(folder)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        x = self._joined(corpus, self.ngrams.encode(corpus) if self.ngrams else None, training=False)
        return {"main": trees.predict(self.weights, x)}

    def _joined(self, corpus: Corpus, ngram_rows: Any, *, training: bool) -> Any:
        from scipy import sparse

        acoustic = acoustic_rows(corpus, self.features, training=training)
        return acoustic if ngram_rows is None else sparse.hstack([acoustic, ngram_rows], "csr", np.float32)

    def _top_groups(self, kept: np.ndarray, importances: np.ndarray) -> dict[str, float]:
        """Gini importance summed over each contour's statistics: Table 3 of Mendels et al."""
        names, totals = feature_names(self.features.acoustic), defaultdict[str, float](float)
        for column, importance in zip(kept.tolist(), importances.tolist(), strict=True):
            group = (
                re.sub(r"_sma[^\[]*(\[\d+\])?.*", r"\1", names[column]) if column < len(names) else "n-grams"
            )
            totals[group] += importance
        return dict(sorted(totals.items(), key=lambda pair: -pair[1])[:_TOP])
