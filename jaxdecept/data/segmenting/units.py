"""One recording as inter-pausal units, with their words and labels."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from jaxdecept.data import decoding
from jaxdecept.data.audio import Clip, clip_durations
from jaxdecept.data.labels import CLASS_NAMES
from jaxdecept.data.segmenting import key_presses
from jaxdecept.data.segmenting.pauses import find_sounds, join_close
from jaxdecept.data.segmenting.textgrid import Interval, choose_tier, read_textgrid
from jaxdecept.errors import ConfigError, DataError

log = logging.getLogger(__name__)

WORDLESS = "<speech>"  # marks a unit without words in a TextGrid, where an empty label is a pause

# What aligners and annotators write for a pause.
_PAUSES = {"", "sil", "sp", "pau", "#", "<sil>", "[sil]", "<eps>", "<p>", "<p:>", "<pause>", "[pause]"}
_PRAAT_SILENCES = {"silent": "", "sounding": WORDLESS}


@dataclass(frozen=True)
class UnitSettings:
    """Units come from `tier`; with only `words`, or with no TextGrid, they come from the audio."""

    tier: str | None = None
    words: str | None = None
    channel: int | None = None  # from 1; None mixes all
    pause: float = 0.05  # seconds
    silence_db: float = 30.0
    deceptive: str | None = None

    def __post_init__(self) -> None:
        if not (0.01 <= self.pause <= 10 and 0 < self.silence_db < 200):
            raise ConfigError(
                "Give --pause in seconds from 0.01 to 10, and --silence-db as decibels above 0."
            )


@dataclass(frozen=True)
class Units:
    audio: Path
    seconds: float  # of the recording
    spans: np.ndarray  # [N, 2]
    texts: list[str] | None
    presses: tuple[np.ndarray, np.ndarray] | None  # times and labels

    @cached_property
    def labels(self) -> np.ndarray | None:
        """Below 0 where the presses give none."""
        return key_presses.label_units(self.spans[:, 0], *self.presses) if self.presses else None

    @property
    def early_presses(self) -> int:
        return int(np.sum(self.presses[0] < self.spans[:, 0].min(initial=np.inf))) if self.presses else 0

    def clip(self, index: int, channel: int | None) -> Clip:
        start, end = self.spans[index].tolist()
        return Clip(self.audio, start, end, channel)

    def intervals(self) -> list[Interval]:
        texts = self.texts or [""] * len(self.spans)
        return [
            Interval(start, end, text or WORDLESS)
            for (start, end), text in zip(self.spans.tolist(), texts, strict=True)
        ]


def find_units(audio: Path, textgrid: Path | None, presses: Path | None, settings: UnitSettings) -> Units:
    seconds = float(clip_durations([Clip(audio, channel=settings.channel)])[0])
    pressed = key_presses.read_key_presses(presses, seconds, settings.deceptive) if presses else None
    marked, words = _tiers(textgrid, settings, seconds)
    if marked is None:
        try:
            blocks = map(decoding.within_full_scale, decoding.stream(audio, settings.channel))
            spans = find_sounds(blocks, pause=settings.pause, silence_db=settings.silence_db)
        except DataError as error:
            raise DataError(f"{audio}: {error}") from error
    else:
        spans = join_close(_spans(marked), settings.pause).clip(0, seconds)
    texts = None if words is None else _texts(spans, words)
    return Units(audio, seconds, spans, texts, pressed)


def _tiers(
    path: Path | None, settings: UnitSettings, seconds: float
) -> tuple[list[Interval] | None, list[Interval] | None]:
    """The intervals that mark speech, and those that hold words."""
    if path is None:
        if settings.tier or settings.words:
            raise ConfigError("--tier and --words name tiers of a TextGrid. Add --textgrid.")
        return None, None
    tiers = read_textgrid(path)

    def spoken(name: str | None) -> list[Interval]:
        intervals = _without_pauses(choose_tier(tiers, name, path))
        if late := [interval for interval in intervals if interval.start >= seconds]:
            raise DataError(
                f"{path} has speech at {late[0].start:g} s, but its recording ends at {seconds:g} s. "
                "Give the TextGrid of this recording."
            )
        return intervals

    marked = spoken(settings.tier) if settings.tier or not settings.words else None
    words = [
        word for word in (spoken(settings.words) if settings.words else marked or ()) if word.text != WORDLESS
    ]
    if words and {word.text.casefold() for word in words} <= {*CLASS_NAMES, *key_presses.KEYS}:
        log.warning("The tier of %s holds only labels, so it is not taken for a transcript", path)
        return marked, None
    return marked, words or None


def _without_pauses(intervals: list[Interval]) -> list[Interval]:
    texts = [" ".join(interval.text.split()) for interval in intervals]
    if set(texts) <= {"", *_PRAAT_SILENCES}:  # elsewhere, "silent" is a word
        texts = [_PRAAT_SILENCES.get(text, "") for text in texts]
    return [
        Interval(start, end, text)
        for (start, end, _), text in zip(intervals, texts, strict=True)
        if text.casefold() not in _PAUSES and max(start, 0) < end
    ]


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
