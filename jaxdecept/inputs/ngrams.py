"""Texts as sparse rows of n-grams of words, and optionally of characters."""

import dataclasses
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
from jaxdecept.files import read_arrays, write_arrays, write_text
from jaxdecept.inputs.character_ngrams import CharacterNgrams, hiding
from jaxdecept.settings import Count, PositiveCount

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

_CHARACTERS = "characters"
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
    punctuation: bool = False  # whether marks and lone letters count as words
    characters: Count = 0  # the longest n-gram of characters; 0 has none


class Ngrams:
    """Runs of the tokens that the word models read, less `_ignored` ones. `terms[i]` names column `i`.

    Any character n-grams follow those columns. Each kind is scaled to unit length on its own.
    """

    def __init__(self, settings: NgramSettings) -> None:
        self.settings = settings
        self.tokenizer: TokenizerName = CURRENT
        self._characters = CharacterNgrams(settings.characters)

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
        if not self.settings.characters:
            return rows
        counts = self._characters.fit(train.texts or (), self.settings.min_texts)
        self._character_weights = self._weighting().fit(counts)
        return self._joined(rows, counts)

    def encode(self, corpus: Corpus) -> "csr_matrix":
        """[rows, terms] the weight of each n-gram in each text."""
        texts = corpus.texts or ()
        return self._with_characters(self._vectorizer.transform(map(self._words, texts)), texts)

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> "csr_matrix":
        """As `encode`, for each variant. A word that no n-gram holds takes the place of each touched word."""
        texts = corpus.texts or ()
        located = [self._located_words(text) for text in texts]

        def masked(variant: Variant) -> list[str]:
            words, places = located[variant.row]
            words = words.copy()
            for index in np.flatnonzero(touched(places, variant.spans)):
                words[index] = _MASK
            return words

        hidden = (hiding(texts[row], spans) for row, spans in variants)
        return self._with_characters(self._vectorizer.transform(map(masked, variants)), hidden)

    def as_if_fitted_on(
        self, rows: "csr_matrix", fitted: np.ndarray, held_out: np.ndarray
    ) -> tuple["csr_matrix", "csr_matrix"]:
        """Two parts of what `fit` gave, with only the n-grams that the first part alone would have given."""
        from scipy import sparse
        from sklearn.preprocessing import normalize

        known = rows[fitted].getnnz(axis=0) >= self.settings.min_texts
        if not known.any():
            return rows[fitted], rows[held_out]
        of_words = np.arange(rows.shape[1]) < len(self.terms)
        kinds = [rows[:, known & kind] for kind in (of_words, ~of_words) if (known & kind).any()]
        if self.settings.weighting == "tfidf":
            kinds = [normalize(kind, copy=False) for kind in kinds]
        rows = sparse.hstack(kinds, "csr")
        return rows[fitted], rows[held_out]

    def save(self, folder: Path) -> None:
        idf = self._vectorizer.idf_.tolist() if self._vectorizer.use_idf else None
        kinds = {"punctuation": self.settings.punctuation, "characters": self.settings.characters}
        stored = {"tokenizer": self.tokenizer, "kinds": kinds, "terms": self.terms, "idf": idf}
        write_text(folder / _FILE, json.dumps(stored))
        if self.settings.characters:
            arrays = {"keys": self._characters.keys}
            if self._character_weights.use_idf:
                arrays["idf"] = self._character_weights.idf_
            write_arrays(folder, arrays, _CHARACTERS)

    def restore(self, folder: Path) -> None:
        stored = json.loads((folder / _FILE).read_bytes())
        self.tokenizer = stored.get("tokenizer", OLD)
        if self.tokenizer not in (OLD, CURRENT):
            raise RunError(
                f"{folder / _FILE} names an unknown tokeniser. Upgrade jaxdecept to open this run."
            )
        self.settings = dataclasses.replace(self.settings, **stored.get("kinds", {}))
        self.terms = stored["terms"]
        self._vectorizer = self._unfitted(self.terms).fit([[]])
        if stored["idf"]:
            self._vectorizer.idf_ = np.array(stored["idf"])
        if self.settings.characters:
            arrays = read_arrays(folder, _CHARACTERS)
            self._characters.keys = arrays["keys"]
            self._character_weights = self._weighting().fit(np.zeros((1, len(arrays["keys"]))))
            if "idf" in arrays:
                self._character_weights.idf_ = arrays["idf"]

    def _words(self, text: str) -> list[str]:
        if self.tokenizer == OLD:
            tokens = _OLD_WORD.findall(text.lower())
        else:
            tokens = tokenize(text, keep_numbers=True)
        ignored = _ignored(self.settings.stop_words, self.settings.punctuation)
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
        ignored = _ignored(self.settings.stop_words, self.settings.punctuation)
        kept = [index for index, token in enumerate(tokens) if token not in ignored]
        return [tokens[index] for index in kept], places[kept]

    def _unfitted(self, terms: list[str] | None = None) -> "TfidfVectorizer":
        from sklearn.feature_extraction.text import TfidfVectorizer

        settings = self.settings
        return TfidfVectorizer(
            analyzer=functools.partial(_terms, longest=settings.longest, letters=self.tokenizer != OLD),
            min_df=settings.min_texts,
            vocabulary=terms,
            binary=settings.weighting == "binary",
            **self._weighting().get_params(),
        )

    def _weighting(self) -> "TfidfTransformer":
        from sklearn.feature_extraction.text import TfidfTransformer

        tfidf = self.settings.weighting == "tfidf"
        return TfidfTransformer(use_idf=tfidf, sublinear_tf=tfidf, norm="l2" if tfidf else None)

    def _with_characters(self, words: "csr_matrix", texts: Iterable[str]) -> "csr_matrix":
        if not self.settings.characters:
            return words
        return self._joined(words, self._characters.count(list(texts)))

    def _joined(self, words: "csr_matrix", character_counts: "csr_matrix") -> "csr_matrix":
        from scipy import sparse

        if self.settings.weighting == "binary":
            character_counts = character_counts.sign()
        return sparse.hstack([words, self._character_weights.transform(character_counts, copy=False)], "csr")


@functools.cache
def _ignored(stop_words: bool, punctuation: bool) -> frozenset[str]:
    """Marks and lone ASCII characters, unless `punctuation` is kept; and with `stop_words`, English ones."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    marks = [] if punctuation else regex.findall(r"[\p{P}\p{ASCII}]", "".join(map(chr, range(0x10000))))
    return frozenset(marks).union(ENGLISH_STOP_WORDS if stop_words else ())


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
