"""Texts as sparse rows of word n-grams."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import regex

from jaxdecept.data import Corpus
from jaxdecept.errors import DataError, RunError
from jaxdecept.features.masking import Variant, touched
from jaxdecept.features.text.words import CURRENT, OLD, TokenizerName, token_spans, tokenize
from jaxdecept.files import write_text
from jaxdecept.settings import PositiveCount

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfVectorizer

_FILE = "ngrams.json"
_MASK = "<mask>"  # no tokeniser gives this, so no n-gram holds it
_OLD_WORD = re.compile(r"\b\w\w+\b")  # scikit-learn's default, for stored runs that name no tokeniser
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")


@dataclass(frozen=True)
class NgramSettings:
    longest: PositiveCount = 3
    weighting: Literal["counts", "binary", "tfidf"] = "counts"
    stop_words: bool = False  # whether to drop scikit-learn's English ones
    min_texts: PositiveCount = 1


class Ngrams:
    """Runs of the tokens that the word models read, less `_ignored` ones. `terms[i]` names column `i`."""

    def __init__(self, settings: NgramSettings) -> None:
        self.settings = settings
        self.tokenizer: TokenizerName = CURRENT

    def fit(self, train: Corpus) -> "csr_matrix":
        """Learn the n-grams, and give the training rows. Raises DataError if there are none."""
        self.tokenizer = CURRENT
        self._vectorizer = self._unfitted()
        try:
            rows = self._vectorizer.fit_transform(map(self._words, train.texts or ()))
        except ValueError as error:
            raise DataError(
                f"{train.source}: the training texts hold no n-grams. Check the text column, "
                "model.ngrams.min_texts and model.ngrams.stop_words."
            ) from error
        self.terms: list[str] = self._vectorizer.get_feature_names_out().tolist()
        return rows

    def encode(self, corpus: Corpus) -> "csr_matrix":
        """[rows, terms] the weight of each n-gram in each text."""
        return self._vectorizer.transform(map(self._words, corpus.texts or ()))

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> "csr_matrix":
        """As `encode`, for each variant. A word that no n-gram holds takes the place of each touched word."""
        located = [self._located_words(text) for text in corpus.texts or ()]

        def masked(variant: Variant) -> list[str]:
            words, places = located[variant.row]
            words = words.copy()
            for index in np.flatnonzero(touched(places, variant.spans)):
                words[index] = _MASK
            return words

        return self._vectorizer.transform(map(masked, variants))

    def as_if_fitted_on(
        self, rows: "csr_matrix", fitted: np.ndarray, held_out: np.ndarray
    ) -> tuple["csr_matrix", "csr_matrix"]:
        """Two parts of what `fit` gave, with only the n-grams that the first part alone would have given."""
        from sklearn.preprocessing import normalize

        first, second = rows[fitted], rows[held_out]
        known = first.getnnz(axis=0) >= self.settings.min_texts
        if known.any():
            first, second = first[:, known], second[:, known]
        if self.settings.weighting == "tfidf":
            return normalize(first), normalize(second)
        return first, second

    def save(self, folder: Path) -> None:
        idf = self._vectorizer.idf_.tolist() if self._vectorizer.use_idf else None
        write_text(folder / _FILE, json.dumps({"tokenizer": self.tokenizer, "terms": self.terms, "idf": idf}))

    def restore(self, folder: Path) -> None:
        stored = json.loads((folder / _FILE).read_bytes())
        self.tokenizer = stored.get("tokenizer", OLD)
        if self.tokenizer not in (OLD, CURRENT):
            raise RunError(
                f"{folder / _FILE} names an unknown tokeniser. Upgrade jaxdecept to open this run."
            )
        self.terms = stored["terms"]
        self._vectorizer = self._unfitted(self.terms).fit([[]])
        if stored["idf"]:
            self._vectorizer.idf_ = np.array(stored["idf"])

    def _words(self, text: str) -> list[str]:
        if self.tokenizer == OLD:
            tokens = _OLD_WORD.findall(text.lower())
        else:
            tokens = tokenize(text, keep_numbers=True)
        ignored = _ignored(self.settings.stop_words)
        return [token for token in tokens if token not in ignored]

    def _located_words(self, text: str) -> tuple[list[str], np.ndarray]:
        """The `_words` of a text, and [N, 2] where they are."""
        if self.tokenizer == OLD:
            lowered = text.lower()
            origins = [place for place, character in enumerate(text) for _ in character.lower()]
            matches = list(_OLD_WORD.finditer(lowered))
            tokens = [match[0] for match in matches]
            spans = [(origins[match.start()], origins[match.end() - 1] + 1) for match in matches]
            places = np.array(spans, int).reshape(-1, 2)
        else:
            tokens = tokenize(text, keep_numbers=True)
            places = token_spans(text)
        ignored = _ignored(self.settings.stop_words)
        kept = [index for index, token in enumerate(tokens) if token not in ignored]
        return [tokens[index] for index in kept], places[kept]

    def _unfitted(self, terms: list[str] | None = None) -> "TfidfVectorizer":
        from sklearn.feature_extraction.text import TfidfVectorizer

        settings = self.settings
        tfidf = settings.weighting == "tfidf"
        return TfidfVectorizer(
            analyzer=functools.partial(_terms, longest=settings.longest, letters=self.tokenizer != OLD),
            min_df=settings.min_texts,
            vocabulary=terms,
            binary=settings.weighting == "binary",
            use_idf=tfidf,
            sublinear_tf=tfidf,
            norm="l2" if tfidf else None,
        )


@functools.cache
def _ignored(stop_words: bool) -> frozenset[str]:
    """Punctuation, lone ASCII characters as in scikit-learn, and its English stop words if asked for."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    marks = frozenset(regex.findall(r"[\p{P}\p{ASCII}]", "".join(map(chr, range(0x10000)))))
    return marks | ENGLISH_STOP_WORDS if stop_words else marks


def _terms(words: list[str], *, longest: int, letters: bool) -> list[str]:
    """The n-grams of a text's words, and with `letters` also its `_letter_pairs`."""
    terms = list(words)
    for length in range(2, min(longest, len(words)) + 1):
        terms += map(" ".join, zip(*(words[start:] for start in range(length)), strict=False))
    if letters and not all(map(str.isascii, words)):
        terms += _letter_pairs(words)
    return terms


def _letter_pairs(words: Iterable[str]) -> list[str]:
    """Neighbouring letters in scripts without spaces, as "在+家".

    A dictionary may cut the same word in different places, depending on its neighbours. These pairs are the
    same wherever it cuts.
    """
    pairs = []
    previous = ""
    for word in words:
        if not _UNSPACED.match(word):
            previous = ""
            continue
        for letter in regex.findall(r"\X", word):
            if previous:
                pairs.append(f"{previous}+{letter}")
            previous = letter
    return pairs
