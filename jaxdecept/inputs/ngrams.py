"""Texts as sparse rows of word n-grams."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept.data import Corpus
from jaxdecept.errors import DataError
from jaxdecept.features.masking import Span, Variant, touched
from jaxdecept.files import write_text
from jaxdecept.inputs.memo import once
from jaxdecept.settings import PositiveCount

_FILE = "ngrams.json"


@dataclass(frozen=True)
class NgramSettings:
    longest: PositiveCount = 3
    weighting: Literal["counts", "binary", "tfidf"] = "counts"
    stop_words: bool = False  # whether to drop scikit-learn's English ones
    min_texts: PositiveCount = 1


class Ngrams:
    def __init__(self, settings: NgramSettings) -> None:
        self.settings = settings

    def fit(self, train: Corpus) -> Any:
        """Learn the n-grams, and give the training rows."""
        fresh = self._unfitted()
        try:
            self._vectorizer, rows = once(
                (train.texts, self.settings), lambda: (fresh, fresh.fit_transform(train.texts))
            )
        except ValueError as error:
            raise DataError(
                f"{train.source}: the training texts hold no n-grams. Check the text column, "
                "model.ngrams.min_texts and model.ngrams.stop_words."
            ) from error
        self.terms: list[str] = self._vectorizer.get_feature_names_out().tolist()
        return rows

    def encode(self, corpus: Corpus) -> Any:
        return once((corpus.texts, self._vectorizer), lambda: self._vectorizer.transform(corpus.texts))

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> Any:
        """A word that no n-gram holds takes the place of each touched word."""
        vectorizer, texts = self._vectorizer, corpus.texts or ()
        ignored, unknown = vectorizer.get_stop_words() or (), "__"
        while unknown in vectorizer.vocabulary_:
            unknown += "_"
        words = [
            np.array(
                [
                    m.span()
                    for m in re.finditer(vectorizer.token_pattern, text)
                    if m[0].lower() not in ignored
                ],
                int,
            ).reshape(-1, 2)
            for text in texts
        ]

        def masked(row: int, spans: Sequence[Span]) -> str:
            edges = [0, *words[row][touched(words[row], spans)].flat, None]
            return unknown.join(texts[row][a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))

        return vectorizer.transform(itertools.starmap(masked, variants))

    def save(self, folder: Path) -> None:
        idf = self._vectorizer.idf_.tolist() if self._vectorizer.use_idf else None
        write_text(folder / _FILE, json.dumps({"terms": self.terms, "idf": idf}))

    def restore(self, folder: Path) -> None:
        stored = json.loads((folder / _FILE).read_bytes())
        self.terms = stored["terms"]
        self._vectorizer = self._unfitted(self.terms).fit([""])
        if stored["idf"]:
            self._vectorizer.idf_ = np.array(stored["idf"])

    def _unfitted(self, terms: list[str] | None = None) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        settings, tfidf = self.settings, self.settings.weighting == "tfidf"
        return TfidfVectorizer(
            ngram_range=(1, settings.longest),
            stop_words="english" if settings.stop_words else None,
            min_df=settings.min_texts,
            vocabulary=terms,
            binary=settings.weighting == "binary",
            use_idf=tfidf,
            sublinear_tf=tfidf,
            norm="l2" if tfidf else None,
        )
