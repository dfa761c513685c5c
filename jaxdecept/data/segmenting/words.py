"""Dealing the words of a tier or a transcript to the units in which they were said."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import regex

from jaxdecept.data.segmenting.pauses import join_close
from jaxdecept.data.segmenting.textgrid import Interval
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.word_boundaries import split_at_boundaries

REACH = 0.25  # seconds by which a transcript's times may miss their speech

_SHORTEST_UNIT = 0.01  # seconds
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u3001-\u303f\u30fc\uff01-\uff1f]"
)
_NEEDLESS_SPACE = regex.compile(rf"(?<={_UNSPACED}) (?={_UNSPACED})")
_HAS_UNSPACED = regex.compile(_UNSPACED)

Timed = Sequence[Interval] | Sequence[Cue]


class Turn(NamedTuple):
    """A unit, or the part of one in which one person speaks."""

    unit: int
    start: float
    end: float
    text: str
    speaker: str


def spans_of(timed: Timed) -> np.ndarray:
    """[N, 2] starts and ends."""
    return np.array([each[:2] for each in timed], float).reshape(-1, 2)


def nearest_spans(spans: np.ndarray, words: Timed) -> list[int]:
    """For each word, which of the ordered spans [N, 2] it overlaps most, or else which is nearest."""
    starts, ends = np.ascontiguousarray(spans.T)
    places = []
    for start, end in spans_of(words):
        first = max(int(np.searchsorted(ends, start)) - 1, 0)
        near = spans[first : np.searchsorted(starts, end) + 1]
        places.append(first + int(np.argmax(_overlaps(near, start, end))))
    return places


def within_reach(spans: np.ndarray, words: Timed) -> np.ndarray:
    """[N] whether each word overlaps one of the spans, or nearly."""
    if not len(spans):
        return np.zeros(len(words), bool)
    return _overlaps(spans[nearest_spans(spans, words)], *spans_of(words).T) >= -REACH


def said_in(spans: np.ndarray, words: Timed) -> np.ndarray:
    """[N] whether each word overlaps one of the spans, or has its middle within reach of one."""
    nearest = spans[nearest_spans(spans, words)]
    starts, ends = spans_of(words).T
    middles = (starts + ends) / 2
    return (_overlaps(nearest, starts, ends) > 0) | (_overlaps(nearest, middles, middles) >= -REACH)


def holds_middles(spans: np.ndarray, words: Timed) -> np.ndarray:
    """[N] whether the middle of each word lies in one of the ordered spans."""
    middles = spans_of(words).mean(axis=1)
    places = np.searchsorted(spans[:, 0], middles, "right") - 1
    return (places >= 0) & (middles <= spans[places, 1])


def _overlaps(spans: np.ndarray, start: float | np.ndarray, end: float | np.ndarray) -> np.ndarray:
    """Seconds in common; below 0, the seconds between."""
    return np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)


def with_unheard_words(spans: np.ndarray, cues: Sequence[Cue], pause: float, seconds: float) -> np.ndarray:
    """The spans, and those of words that are far from all of them: a transcript knows of speech there."""
    words = timed_words(spans, cues)
    unheard = spans_of(words)[~within_reach(spans, words)]
    unheard[:, 0] = unheard[:, 0].clip(0, max(seconds - _SHORTEST_UNIT, 0))
    unheard[:, 1] = np.maximum(unheard[:, 1], unheard[:, 0] + _SHORTEST_UNIT)
    return union(spans, unheard, pause).clip(0, seconds)


def union(spans: np.ndarray, others: np.ndarray, pause: float) -> np.ndarray:
    """Both sets of spans in order, joined across gaps shorter than `pause`."""
    both = np.concatenate([spans, others])
    return join_close(both[both[:, 0].argsort()], pause)


def timed_words(spans: np.ndarray, cues: Sequence[Cue]) -> list[Cue]:
    """The words of the cues. Those of one cue share its speech by their lengths, and skip its pauses."""
    starts, ends = np.ascontiguousarray(spans.T)
    words = []
    for cue in cues:
        texts = _split(cue.text)
        if len(texts) == 1:
            words.append(cue)
            continue
        near = spans[np.searchsorted(ends, cue.start, "right") : np.searchsorted(starts, cue.end)]
        speech = _speech_of(cue, near)
        speech_ends = np.diff(speech)[:, 0].cumsum()
        edges = np.cumsum([0, *(len(text) + 1 for text in texts)])
        edges = edges * speech_ends[-1] / edges[-1]
        for text, (start, end) in zip(texts, pairwise(edges.tolist()), strict=True):
            place = np.searchsorted(speech_ends, (start + end) / 2)
            times = np.array([start, end]) + speech[place, 1] - speech_ends[place]
            first, last = times.clip(*speech[place]).tolist()
            words.append(Cue(first, last, text, cue.speaker))
    return words


def _speech_of(cue: Cue, near: np.ndarray) -> np.ndarray:
    """The parts of these spans that lie in a cue, without the mere edges of its neighbours' speech."""
    overlaps = _overlaps(near, cue.start, cue.end)
    own = near[overlaps >= np.minimum(REACH, np.diff(near)[:, 0] / 2)]
    return own.clip(cue.start, cue.end) if len(own) else np.array([[cue.start, cue.end]])


def _split(text: str) -> list[str]:
    """Words with their punctuation, which `join_words` puts together again."""
    words: list[str] = []
    for spaced in text.split():
        words.append("")
        for part in split_at_boundaries(spaced) if _HAS_UNSPACED.search(spaced) else [spaced]:
            if part[0].isalnum() and _HAS_UNSPACED.match(part) and _HAS_UNSPACED.match(words[-1][-1:]):
                words.append("")
            words[-1] += part
    return words


def join_words(words: Iterable[str]) -> str:
    """With spaces between them, except in scripts that have none.

    >>> join_words([" I", " was", " 昨天", "在家", "。"])
    'I was 昨天在家。'
    """
    return _NEEDLESS_SPACE.sub("", " ".join(" ".join(words).split()))


def turns_of(spans: np.ndarray, words: Sequence[Cue], cues: Sequence[Cue]) -> list[Turn]:
    """The units with their words, divided where the speaker changes.

    A unit without words has the speaker of a cue around its middle, if there is one.
    """
    said: list[list[Cue]] = [[] for _ in spans]
    for word, unit in zip(words, nearest_spans(spans, words), strict=True):
        said[unit].append(word)
    cue_spans = spans_of(cues)
    turns = []
    for unit, (start, end) in enumerate(spans.tolist()):
        own = said[unit]
        if not own:
            around = np.flatnonzero(_overlaps(cue_spans, (start + end) / 2, (start + end) / 2) >= 0)
            turns.append(Turn(unit, start, end, "", cues[around[0]].speaker if len(around) else ""))
            continue
        if len({word.speaker for word in own}) > 1:
            own.sort(key=lambda word: word.start + word.end)
        runs = [list(run) for _, run in groupby(own, lambda word: word.speaker)]
        for run, (first, last) in zip(runs, pairwise(_edges(runs, start, end)), strict=True):
            turns.append(Turn(unit, first, last, join_words(word.text for word in run), run[0].speaker))
    return turns


def _edges(runs: list[list[Cue]], start: float, end: float) -> list[float]:
    """A unit's start, the times between its runs of words, and its end. They always rise."""
    least = min(_SHORTEST_UNIT, (end - start) / len(runs))
    edges = [start]
    for index, (before, after) in enumerate(pairwise(runs), start=1):
        between = (before[-1].end + after[0].start) / 2
        latest = end - least * (len(runs) - index)
        edges.append(round(min(max(between, edges[-1] + least), latest), 6))
    return [*edges, end]
