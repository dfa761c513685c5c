"""Texts as sequences of word ids."""

import functools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
import regex

from jaxdecept import files
from jaxdecept.errors import RunError
from jaxdecept.features.masking import Variant, touched

PADDING, UNKNOWN = 0, 1
_RESERVED = ("<pad>", "<unk>")

# Quotes and dashes become their plain forms; invisible joiners and emoji variation selectors go.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u00b4\u2032", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufe0e\ufe0f\ufeff", "")
)
# GloVe Twitter has one token for all links, one for all user names and one for all numbers,
# and it splits contractions: "do n't", "i 'm".
_ENDING = r"(?:n't|'(?:s|m|d|re|ve|ll))\b"
_KINDS = {
    "<url>": regex.compile(r"\b(?:https?://|www\.)\S+"),
    "<user>": regex.compile(r"(?<!\w)@\w+"),
    "<number>": regex.compile(r"\d+(?:[.,:]\d+)*"),
}
_REWRITES = (
    *((pattern, f" {token} ") for token, pattern in _KINDS.items()),
    (regex.compile(rf"(?<=\p{{L}}){_ENDING}"), r" \g<0>"),
)
_TOKEN = regex.compile(rf"(?V1)(?<= ){_ENDING}|[[\p{{L}}\p{{M}}]--\p{{Han}}]+|<(?:url|user|number)>|\S")


def tokenize(text: str) -> list[str]:
    """Lower-case words, punctuation marks and emoji, as GloVe Twitter spells them.

    >>> tokenize("I didn't pay $20!")
    ['i', 'did', "n't", 'pay', '$', '<number>', '!']
    """
    return [token for chunk in _plain(text).split() for token in _tokenize_chunk(chunk)]


def token_spans(text: str) -> np.ndarray:
    """[N, 2] where in the text each of its tokens comes from."""
    plain, spans = _plain(text), []
    origins = [letter.span() for letter in regex.finditer(r"\X", text) for _ in _plain(letter[0])]
    for chunk in re.finditer(r"\S+", plain):
        start = chunk.start()
        for token in _tokenize_chunk(chunk[0]):
            rewritten = token in _KINDS and _KINDS[token].match(plain, start, chunk.end())
            end = min(rewritten.end() if rewritten else start + len(token), len(origins))
            spans.append((origins[min(start, end - 1)][0], origins[end - 1][1]))
            start = end
    return np.array(spans, int).reshape(-1, 2)


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode().translate(_PLAIN))
    return text.lower()


@functools.lru_cache(maxsize=1 << 16)  # The same few words make up most text.
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    for pattern, replacement in _REWRITES:
        chunk = pattern.sub(replacement, chunk)
    return tuple(_TOKEN.findall(chunk))


class Vocabulary:
    """`words[i]` is the word with id `i`. Id 0 is padding, and id 1 stands for every unknown word."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(dict.fromkeys([*_RESERVED, *words]))
        self._ids = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def fit(cls, texts: Iterable[str], *, min_count: int = 1, max_size: int = 50_000) -> "Vocabulary":
        """The commonest words of the training texts. `max_size` counts the two reserved ids too."""
        counts = Counter(token for text in texts for token in tokenize(text))
        frequent = [word for word, count in counts.items() if count >= min_count]
        frequent.sort(key=lambda word: (-counts[word], word))
        return cls(frequent[: max(0, max_size - len(_RESERVED))])

    def encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The int32 ids of each text. An empty text is one unknown word, so that it gets a prediction."""
        find = self._ids.get
        return [
            np.array([find(token, UNKNOWN) for token in tokenize(text)] or [UNKNOWN], np.int32)
            for text in texts
        ]

    def encode_masked(self, texts: Sequence[str], variants: Sequence[Variant]) -> list[np.ndarray]:
        """The ids of each variant, with the unknown word for each token that its spans touch."""
        ids, places = self.encode(texts), list(map(token_spans, texts))
        masked = [ids[row].copy() for row, _ in variants]
        for own, (row, spans) in zip(masked, variants, strict=True):
            own[np.flatnonzero(touched(places[row], spans))] = UNKNOWN
        return masked

    def save(self, path: str | Path) -> None:
        files.write_text(Path(path), json.dumps({"words": self.words}, ensure_ascii=False, indent=0))

    @classmethod
    def load(cls, path: str | Path) -> "Vocabulary":
        try:
            return cls(msgspec.json.decode(Path(path).read_bytes(), type=dict[str, list[str]])["words"])
        except (OSError, msgspec.DecodeError, KeyError) as error:
            raise RunError(
                f"Cannot read the vocabulary {path} ({error}). Restore it, or train again."
            ) from error
