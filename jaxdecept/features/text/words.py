"""Texts as tokens, and as sequences of word ids."""

import functools
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Final, Literal

import msgspec
import numpy as np
import regex

from jaxdecept import files
from jaxdecept.errors import RunError
from jaxdecept.features.masking import Variant, touched
from jaxdecept.word_boundaries import split_at_boundaries, without_surrogates

TokenizerName = Literal["icu", "regex"]
CURRENT: Final = "icu"
OLD: Final = "regex"  # that of stored runs which name none; it finds no words in unspaced scripts

UNKNOWN = 1
_RESERVED = ("<pad>", "<unk>")

# Quotes and dashes become their plain forms; invisible joiners and emoji variation selectors go.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u00b4\u2032", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufe0e\ufe0f\ufeff", "")
)
# NFKC takes these Thai and Lao letters apart, and ICU's dictionaries then miss their words.
_SAFE_TO_NORMALIZE = re.compile("[^\u0e33\u0eb3\u0edc\u0edd]+")

# GloVe Twitter has one token for all links, one for all user names and one for all numbers,
# and it splits contractions: "do n't", "i 'm".
_ENDING = r"(?:n't|'(?:s|m|d|re|ve|ll))\b"
_NUMBER = r"\d+(?:[.,:]\d+)*"
# Links and names end at the first letter of another script, since no space need follow them.
_URL = r"(?<!\p{Latin})(?:https?://|www\.)[!-~\p{Latin}]+"
_USER = r"(?<![\p{Latin}\d_])@[\p{Latin}\d_]+"
_LETTERS = rf"(?:(?!{_ENDING}|{_URL})(?:\p{{Ll}}\d*|[\p{{L}}\p{{M}}]))++"
_TOKEN = regex.compile(
    rf"(?P<url>{_URL})|(?P<user>{_USER})|(?P<number>{_NUMBER})|{_ENDING}|(?P<letters>{_LETTERS})|\S"
)

_OLD_KINDS = {
    "<url>": regex.compile(r"\b(?:https?://|www\.)\S+"),
    "<user>": regex.compile(r"(?<!\w)@\w+"),
    "<number>": regex.compile(_NUMBER),
}
_OLD_REWRITES = (
    *((pattern, f" {token} ") for token, pattern in _OLD_KINDS.items()),
    (regex.compile(rf"(?<=\p{{L}}){_ENDING}"), r" \g<0>"),
)
_OLD_TOKEN = regex.compile(rf"(?V1)(?<= ){_ENDING}|[[\p{{L}}\p{{M}}]--\p{{Han}}]+|<(?:url|user|number)>|\S")


def tokenize(text: str, tokenizer: TokenizerName = CURRENT, *, keep_numbers: bool = False) -> list[str]:
    """Lower-case words in any script, punctuation marks and emoji, as GloVe Twitter spells them.

    With `keep_numbers`, which the n-grams use, a number stays as it is written.

    >>> tokenize("I didn't pay $20! 昨天在家")
    ['i', 'did', "n't", 'pay', '$', '<number>', '!', '昨天', '在家']
    """
    chunks = _plain(text, tokenizer).split()
    if tokenizer == OLD:
        return list(itertools.chain.from_iterable(map(_old_chunk_tokens, chunks)))
    return list(itertools.chain.from_iterable(map(_chunk_tokens, chunks, itertools.repeat(keep_numbers))))


def token_spans(text: str, tokenizer: TokenizerName = CURRENT) -> np.ndarray:
    """[N, 2] where in the text each token of `tokenize` comes from."""
    spans = []
    for chunk in re.finditer(r"\S+", text):
        offset = chunk.start()
        spans += [(offset + start, offset + end) for start, end in _chunk_spans(chunk[0], tokenizer)]
    return np.array(spans, int).reshape(-1, 2)


def normalized(text: str) -> str:
    """The text in NFKC, with plain quotes and dashes, and without invisible characters."""
    if text.isascii():
        return text
    text = without_surrogates(text)
    text = text.replace("\u200b", " ").translate(_PLAIN)  # Khmer and Thai part words with a zero-width space
    return _SAFE_TO_NORMALIZE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)


def _plain(text: str, tokenizer: TokenizerName) -> str:
    if tokenizer == OLD:
        return unicodedata.normalize("NFKC", without_surrogates(text).translate(_PLAIN)).lower()
    return normalized(text).lower()


@functools.lru_cache(maxsize=1 << 16)  # The same few words make up most text.
def _chunk_tokens(chunk: str, keep_numbers: bool) -> tuple[str, ...]:
    if chunk.isascii() and chunk.isalpha():
        return (chunk,)
    return tuple([token for token, _ in _measured_tokens(chunk, keep_numbers)])


def _measured_tokens(chunk: str, keep_numbers: bool = False) -> list[tuple[str, int]]:
    """The tokens of plain text without spaces, each with the number of characters that it stands for."""
    tokens = []
    for match in _TOKEN.finditer(chunk):
        found = match[0]
        kind = match.lastgroup
        if kind in ("url", "user") or (kind == "number" and not keep_numbers):
            tokens.append((f"<{kind}>", len(found)))
        elif kind == "letters" and not found.isascii():
            tokens += [(word, len(word)) for word in split_at_boundaries(found)]
        else:
            tokens.append((found, len(found)))
    return tokens


@functools.lru_cache(maxsize=1 << 16)
def _old_chunk_tokens(chunk: str) -> tuple[str, ...]:
    for pattern, replacement in _OLD_REWRITES:
        chunk = pattern.sub(replacement, chunk)
    return tuple(_OLD_TOKEN.findall(chunk))


def _old_measured_tokens(chunk: str) -> list[tuple[str, int]]:
    tokens = []
    start = 0
    for token in _old_chunk_tokens(chunk):
        rewritten = _OLD_KINDS[token].match(chunk, start) if token in _OLD_KINDS else None
        length = len(rewritten[0] if rewritten else token)
        tokens.append((token, length))
        start += length
    return tokens


@functools.lru_cache(maxsize=1 << 12)
def _chunk_spans(chunk: str, tokenizer: TokenizerName) -> tuple[tuple[int, int], ...]:
    """Normalising changes lengths, so each plain character is traced to the letter that it came from."""
    measured_tokens = _old_measured_tokens if tokenizer == OLD else _measured_tokens
    origins = [letter.span() for letter in regex.finditer(r"\X", chunk) for _ in _plain(letter[0], tokenizer)]
    spans = []
    for part in re.finditer(r"\S+", _plain(chunk, tokenizer)):
        start = part.start()
        for _, length in measured_tokens(part[0]):
            end = min(start + length, len(origins))
            spans.append((origins[min(start, end - 1)][0], origins[end - 1][1]))
            start = end
    return tuple(spans)


class _StoredVocabulary(msgspec.Struct):
    words: list[str]
    tokenizer: TokenizerName = OLD


class Vocabulary:
    """`words[i]` is the word with id `i`. Id 0 is padding, and id 1 stands for every unknown word.

    `tokenizer` names the tokeniser that found the words, and that `encode` therefore uses.
    """

    def __init__(self, words: Iterable[str], tokenizer: TokenizerName = CURRENT) -> None:
        self.words = tuple(dict.fromkeys([*_RESERVED, *words]))
        self.tokenizer: TokenizerName = tokenizer
        self._ids = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        *,
        min_count: int = 1,
        max_size: int = 50_000,
        tokenizer: TokenizerName = CURRENT,
    ) -> "Vocabulary":
        """The commonest words of the training texts, chosen as `from_counts` does."""
        counts = Counter(itertools.chain.from_iterable(tokenize(text, tokenizer) for text in texts))
        return cls.from_counts(counts, min_count=min_count, max_size=max_size, tokenizer=tokenizer)

    @classmethod
    def from_counts(
        cls,
        counts: Mapping[str, int],
        *,
        min_count: int = 1,
        max_size: int = 50_000,
        tokenizer: TokenizerName = CURRENT,
    ) -> "Vocabulary":
        """The commonest tokens, of those seen `min_count` times. `max_size` counts the two reserved ids."""
        frequent = [word for word, count in counts.items() if count >= min_count]
        frequent.sort(key=lambda word: (-counts[word], word))
        return cls(frequent[: max(0, max_size - len(_RESERVED))], tokenizer)

    def ids(self, tokens: Iterable[str]) -> np.ndarray:
        """The int32 ids of one text's tokens. No token gives one unknown word, so that it is predicted."""
        find = self._ids.get
        return np.array([find(token, UNKNOWN) for token in tokens] or [UNKNOWN], np.int32)

    def encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The `ids` of each text."""
        return [self.ids(tokenize(text, self.tokenizer)) for text in texts]

    def encode_masked(self, texts: Sequence[str], variants: Sequence[Variant]) -> list[np.ndarray]:
        """The ids of each variant, with the unknown word for each token that its spans touch."""
        ids = self.encode(texts)
        places = [token_spans(text, self.tokenizer) for text in texts]
        masked = [ids[row].copy() for row, _ in variants]
        for own, (row, spans) in zip(masked, variants, strict=True):
            own[np.flatnonzero(touched(places[row], spans))] = UNKNOWN
        return masked

    def save(self, path: str | Path) -> None:
        """Write the words and the tokeniser's name as JSON."""
        stored = {"tokenizer": self.tokenizer, "words": self.words}
        files.write_text(Path(path), json.dumps(stored, ensure_ascii=False, indent=0))

    @classmethod
    def load(cls, path: str | Path) -> "Vocabulary":
        """Read the file that `save` wrote. Raises RunError if it is missing or damaged."""
        try:
            stored = msgspec.json.decode(Path(path).read_bytes(), type=_StoredVocabulary)
        except (OSError, msgspec.DecodeError) as error:
            raise RunError(
                f"Cannot read the vocabulary {path} ({error}). Restore it, or train again."
            ) from error
        return cls(stored.words, stored.tokenizer)
