"""One recording as inter-pausal units, with their words and labels."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdecept.data import decoding
from jaxdecept.data.audio import Clip, clip_durations
from jaxdecept.data.segmenting import key_presses
from jaxdecept.data.segmenting.pauses import find_sounds, join_close
from jaxdecept.data.segmenting.textgrid import Interval, Tier, choose_tier, read_textgrid
from jaxdecept.data.segmenting.tiers import WORDLESS, holds_labels, is_label, read_tier_labels, without_pauses
from jaxdecept.data.tables.text_files import check_encoding
from jaxdecept.errors import ConfigError, DataError


@dataclass(frozen=True)
class UnitSettings:
    """Units come from `tier`; with only `words`, or with no TextGrid, they come from the audio."""

    tier: str | None = None
    words: str | None = None
    channel: int | None = None  # from 1; None mixes all
    pause: float = 0.05  # seconds
    silence_db: float = 30.0
    deceptive: str | None = None
    truthful: str | None = None
    encoding: str | None = None  # of TextGrids and key presses that are not in Unicode

    def __post_init__(self) -> None:
        if not (0.01 <= self.pause <= 10 and 0 < self.silence_db < 200):
            raise ConfigError(
                "Give --pause in seconds from 0.01 to 10, and --silence-db as decibels above 0."
            )
        if self.encoding:
            check_encoding(self.encoding)


@dataclass(frozen=True)
class Units:
    """The N units of a recording."""

    audio: Path
    seconds: float  # of the recording
    spans: np.ndarray  # [N, 2]
    texts: list[str] | None
    labels: np.ndarray | None = None  # below 0 where the presses give none
    presses: tuple[np.ndarray, np.ndarray] | None = None  # times and labels

    @property
    def early_presses(self) -> int:
        """How many came before the first unit."""
        return int(np.sum(self.presses[0] < self.spans[:, 0].min(initial=np.inf))) if self.presses else 0

    def has_mark(self, label: int) -> bool:
        """Whether any press, or else any label of the tier, means this label."""
        marks = self.presses[1] if self.presses else self.labels
        return marks is not None and label in marks

    def clip(self, index: int, channel: int | None) -> Clip:
        start, end = self.spans[index].tolist()
        return Clip(self.audio, start, end, channel)

    def intervals(self, texts: list[str] | None) -> list[Interval]:
        """The units as a tier, with these texts."""
        texts = texts or [""] * len(self.spans)
        return [
            Interval(start, end, text or WORDLESS)
            for (start, end), text in zip(self.spans.tolist(), texts, strict=True)
        ]


class _Marks(NamedTuple):
    """What a TextGrid gives. Units come from its labels, else from its speech, else from the audio."""

    labels: Tier | None = None
    speech: list[Interval] | None = None
    words: list[Interval] | None = None


def find_units(
    audio: Path, textgrid: Path | None, presses: Path | None, settings: UnitSettings, *, labelled: bool = True
) -> Units:
    """Labels come from `presses` or else, if they are wanted, from a tier that holds labels."""
    seconds = float(clip_durations([Clip(audio, channel=settings.channel)])[0])
    pressed = None
    if presses:
        pressed = key_presses.read_key_presses(
            presses, seconds, settings.deceptive, settings.truthful, settings.encoding
        )
    marks = _read_marks(textgrid, settings, seconds, has_presses=presses is not None)
    words = marks.words
    labels = None
    if textgrid and marks.labels:
        intervals = marks.labels.intervals or []
        spans, firsts = _labelled_spans(intervals, settings.pause)
        if labelled and not pressed:
            labels = read_tier_labels(textgrid, marks.labels, settings.deceptive, settings.truthful)[firsts]
        if words:
            words = _mostly_within(spans, words)
    elif marks.speech is not None:
        spans = join_close(_spans(marks.speech), settings.pause)
    else:
        spans = _sounds(audio, settings)
    spans = spans.clip(0, seconds)
    if pressed:
        labels = key_presses.label_units(spans[:, 0], *pressed)
    texts = None if words is None else _texts(spans, words)
    return Units(audio, seconds, spans, texts, labels, pressed)


def _sounds(audio: Path, settings: UnitSettings) -> np.ndarray:
    try:
        blocks = map(decoding.within_full_scale, decoding.stream(audio, settings.channel))
        return find_sounds(blocks, pause=settings.pause, silence_db=settings.silence_db)
    except DataError as error:
        raise DataError(f"{audio}: {error}") from error


def _read_marks(path: Path | None, settings: UnitSettings, seconds: float, *, has_presses: bool) -> _Marks:
    if path is None:
        if settings.tier or settings.words:
            raise ConfigError("--tier and --words name tiers of a TextGrid. Add --textgrid.")
        return _Marks()
    tiers = read_textgrid(path, settings.encoding)

    def spoken(name: str | None) -> Tier:
        tier = choose_tier(tiers, name, path)
        intervals = without_pauses(tier.intervals or [])
        if late := [interval for interval in intervals if interval.start >= seconds]:
            raise DataError(
                f"{path} has speech at {late[0].start:g} s, but its recording ends at {seconds:g} s. "
                "Give the TextGrid of this recording."
            )
        return Tier(tier.name, intervals)

    transcript = spoken(settings.words) if settings.words else None
    words = _transcribed(transcript)
    if words and all(map(is_label, words)):
        raise DataError(f"{path}: the tier '{settings.words}' holds labels, not words. Give it as --tier.")
    if transcript and not settings.tier:
        return _Marks(words=words)
    tier = spoken(settings.tier)
    marked = _transcribed(tier)
    names_a_label = bool(settings.deceptive or settings.truthful) and not has_presses
    if marked and tier != transcript and (names_a_label or holds_labels(marked)):
        return _Marks(labels=Tier(tier.name, marked), words=words)
    return _Marks(speech=tier.intervals, words=words if transcript else marked)


def _transcribed(tier: Tier | None) -> list[Interval] | None:
    """The intervals that have a text, if there are any."""
    if tier is None:
        return None
    return [interval for interval in tier.intervals or () if interval.text != WORDLESS] or None


def _labelled_spans(intervals: list[Interval], pause: float) -> tuple[np.ndarray, list[int]]:
    """Units that never cross a change of label, and for each an interval that has its label."""
    spans = []
    firsts: list[int] = []
    for _, run in groupby(range(len(intervals)), lambda index: intervals[index].text.casefold()):
        indices = list(run)
        joined = join_close(_spans([intervals[index] for index in indices]), pause)
        spans.append(joined)
        firsts += [indices[0]] * len(joined)
    return np.concatenate(spans), firsts


def _mostly_within(spans: np.ndarray, words: list[Interval]) -> list[Interval]:
    """What was said outside the labelled stretches, such as the questions, belongs to none of them."""
    middles = _spans(words).mean(axis=1)
    units = np.searchsorted(spans[:, 0], middles, "right") - 1
    inside = (units >= 0) & (middles <= spans[units, 1])
    return [word for word, is_inside in zip(words, inside, strict=True) if is_inside]


def _spans(intervals: list[Interval]) -> np.ndarray:
    return np.array([interval[:2] for interval in intervals], float).reshape(-1, 2)


def _texts(units: np.ndarray, words: list[Interval]) -> list[str]:
    """Each word goes to the unit that it overlaps most, or else to the nearest, so that none is lost."""
    said: list[list[str]] = [[] for _ in units]
    for start, end, text in words if len(units) else ():
        first = max(int(np.searchsorted(units[:, 1], start)) - 1, 0)
        near = units[first : np.searchsorted(units[:, 0], end) + 1]
        said[first + int(np.argmax(np.minimum(near[:, 1], end) - np.maximum(near[:, 0], start)))].append(text)
    return list(map(" ".join, said))
