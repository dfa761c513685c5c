"""Exact and near copies among texts in any script, in time that grows in step with the texts.

A text is reduced to a sketch: the smallest hashes of its pairs of neighbouring words. Each sketch is compared
only with a few that share its rarest pairs.
"""

import itertools
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
import xxhash

from jaxdecept.word_boundaries import split_words

LONG_WORDS = 7  # Shorter texts ("no", "I don't know") recur by chance.

_WIDTH = 64  # pairs in a sketch
_EMPTY = np.uint32(2**32 - 1)
_FEWEST_PAIRS = 5  # that near copies share
_LIKENESSES = 0.6, 0.75, 0.9  # shares of pairs in common: the first makes a near copy
_TEMPLATE_SHARE = 0.15  # wording in more of the distinct texts than this is a template,
_TEMPLATE_TEXTS = 8  # if they are also more than these
_RARE_PAIRS = 6
_AT_ONCE = 2048

_APOSTROPHES = regex.compile("['\u2019\u02bc\\p{Cf}]")
_NO_LETTERS = regex.compile(r"[^\p{L}\p{N}\p{M}]+")
_ASCII_NO_LETTERS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))


def sketch_texts(texts: Sequence[str]) -> np.ndarray:
    """[N, 66] uint32: a digest of all of a text's letters in two columns, and then its sketch.

    A short text's row is all zero. Runs store these rows, so their meaning may not change.
    """
    sketches = np.zeros((len(texts), 2 + _WIDTH), np.uint32)
    for start in range(0, len(texts), _AT_ONCE):
        worded = enumerate(map(_words, texts[start : start + _AT_ONCE]), start)
        long = {row: words for row, words in worded if len(words) >= LONG_WORDS}
        if long:
            digests = b"".join(xxhash.xxh3_64_digest(b"".join(words)) for words in long.values())
            sketches[list(long), :2] = np.frombuffer(digests, "<u4").reshape(-1, 2)
            sketches[list(long), 2:] = _smallest_pairs(list(long.values()))
    return sketches


def families(sketches: np.ndarray) -> np.ndarray:
    """[N] a number that texts share with their copies, and with copies of those; -1 for a short text."""
    family = np.full(len(sketches), -1)
    long = np.flatnonzero(sketches[:, :2].any(1))
    if len(long):
        digests = np.ascontiguousarray(sketches[long, :2]).view(np.uint64)[:, 0]
        _, firsts, distinct = np.unique(digests, return_index=True, return_inverse=True)
        family[long] = _near_families(sketches[long[firsts], 2:])[distinct]
    return family


def _words(text: str) -> list[bytes]:
    """In UTF-8, without case and punctuation, in which copies differ."""
    if text.isascii():
        return text.lower().encode().translate(_ASCII_NO_LETTERS, b"'").split()
    text = _APOSTROPHES.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = _NO_LETTERS.sub(" ", text)
    words = text.split() if text.isascii() else split_words(text)
    return [word.encode() for word in words]


def _smallest_pairs(texts: list[list[bytes]]) -> np.ndarray:
    """[N, _WIDTH] rising hashes, filled up with _EMPTY. A text's start and end count as words."""
    words = itertools.chain([b""], *([*words, b""] for words in texts))
    hashed = np.fromiter(map(xxhash.xxh3_64_intdigest, words), np.uint64)
    pairs = (hashed[:-1] * np.uint64(0x9E3779B97F4A7C15) + hashed[1:]) >> np.uint64(32)
    owners = np.arange(len(texts), dtype=np.uint64).repeat([len(words) + 1 for words in texts])
    keys = _distinct(owners << np.uint64(32) | pairs)
    rows = (keys >> np.uint64(32)).astype(int)
    places = np.arange(len(keys)) - np.searchsorted(rows, np.arange(len(texts)))[rows]
    kept = places < _WIDTH
    sketches = np.full((len(texts), _WIDTH), _EMPTY)
    sketches[rows[kept], places[kept]] = keys[kept].astype(np.uint32)
    return sketches


def _distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` without options goes by a hash table, which is slower on large arrays."""
    return np.unique(values, return_counts=True)[0]


def _near_families(sketches: np.ndarray) -> np.ndarray:
    """A family for each of the sketches of distinct texts, which it overwrites."""
    most = max(_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(sketches))
    limits = sketches[:, -1].copy()  # a sketch knows all of its text's pairs up to this hash
    sketches = sketches[:, : max(np.count_nonzero(sketches.min(0) != _EMPTY), _RARE_PAIRS + 2)]
    holders = _holders(sketches)
    sketches[holders > most] = _EMPTY
    chunks = [slice(start, start + _AT_ONCE) for start in range(0, len(sketches), _AT_ONCE)]
    one, other = _candidates(np.vstack([_rarest(sketches[chunk], holders[chunk]) for chunk in chunks]))
    likeness = _likeness(sketches, limits, one, other)
    # Texts that fill the slots of one template form a chain through the corpus. There, more must be alike.
    needed = np.full(len(sketches), _LIKENESSES[0])
    for stricter in (*_LIKENESSES[1:], np.inf, np.inf):
        linked = likeness >= needed[one]
        family = _connected(len(sketches), one[linked], other[linked])
        is_chain = np.bincount(family)[family] > most
        if not is_chain.any():
            break
        needed[is_chain] = stricter
    return family


def _holders(sketches: np.ndarray) -> np.ndarray:
    """For each pair of each sketch, how many sketches hold it; 0 for _EMPTY."""
    holders = np.zeros(sketches.size, np.int32)
    pairs = sketches.ravel()
    tops = pairs.astype("<u4", copy=False).view(np.uint8)[3::4] >> 4  # the highest four bits
    tops[pairs == _EMPTY] = 16
    for top in range(16):  # a sixteenth of the hashes at a time fits the processor's cache
        places = np.flatnonzero(tops == top)
        holders[places] = _occurrences(pairs[places])
    return holders.reshape(sketches.shape)


def _occurrences(values: np.ndarray) -> np.ndarray:
    """How often each of these uint32 values occurs. Sorting each with its place is faster than `argsort`."""
    keys = values.astype(np.uint64) << np.uint64(32) | np.arange(len(values), dtype=np.uint64)
    keys.sort()
    counts = np.unique((keys >> np.uint64(32)).astype(np.uint32), return_counts=True)[1]
    occurrences = np.empty(len(values), np.int32)
    occurrences[keys.astype(np.uint32)] = counts.repeat(counts)
    return occurrences


def _rarest(sketches: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """[N, _RARE_PAIRS + 2] the rarest of each text's pairs that another has too, filled up with _EMPTY."""
    is_shared = (holders > 1) & (sketches != _EMPTY)
    # A text with little that any other text has can be nobody's copy.
    is_shared[3 * is_shared.sum(1) < (sketches != _EMPTY).sum(1)] = False
    by_rarity = holders.astype(np.uint64) << np.uint64(32) | sketches
    by_rarity[~is_shared] = 2**64 - 1
    by_rarity.sort(axis=1)
    return by_rarity[:, : _RARE_PAIRS + 2].astype(np.uint32)


def _candidates(rarest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to compare: those that share a rare pair, and one of the two next rarest as well."""
    found = []
    for eighth in range(8):
        anchors = rarest[:, :_RARE_PAIRS]
        rows, places = np.nonzero((anchors >> 29 == eighth) & (anchors != _EMPTY))
        runs = rarest[rows[:, None], places[:, None] + np.arange(3)]
        keys = runs[:, 0].astype(np.uint64) << np.uint64(32) | runs[:, 1] << 12 | runs[:, 2] & 0xFFF
        order = np.argsort(keys, stable=True)
        anchor, second, third = runs[order].T
        rows = rows[order]
        for gap in 1, 2:
            here = slice(gap, None)
            there = slice(None, -gap)
            meet = (second[here] == second[there]) | (second[here] == third[there])
            meet |= (third[here] == second[there]) | (third[here] == third[there])
            meet &= anchor[here] == anchor[there]
            ends = rows[here][meet], rows[there][meet]
            found.append(np.minimum(*ends) * len(rarest) + np.maximum(*ends))
    return np.divmod(_distinct(np.concatenate(found)), len(rarest))


def _likeness(sketches: np.ndarray, limits: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The share of two texts' pairs that both have (Dice's coefficient), as far as both sketches know."""
    likeness = np.zeros(len(one))
    for start in range(0, len(one), _AT_ONCE):
        chunk = slice(start, start + _AT_ONCE)
        both = np.hstack([sketches[one[chunk]], sketches[other[chunk]]])
        both.sort(axis=1)
        limit = np.minimum(limits[one[chunk]], limits[other[chunk]]).clip(max=_EMPTY - 1)
        known = both <= limit[:, None]
        shared = np.count_nonzero((both[:, 1:] == both[:, :-1]) & known[:, 1:], axis=1)
        shared[shared < _FEWEST_PAIRS] = 0
        likeness[chunk] = 2 * shared / np.count_nonzero(known, axis=1).clip(min=1)
    return likeness


def _connected(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A number for each of `count` nodes, shared by those that the edges connect."""
    if not len(one):
        return np.arange(count)
    from scipy import sparse  # slow to import

    edges = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return sparse.csgraph.connected_components(edges, directed=False)[1]
