"""One recording as inter-pausal units, with their words and labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from jaxdecept.data.audio import Clip, clip_durations
from jaxdecept.data.segmenting import key_presses
from jaxdecept.data.segmenting import words as dealing
from jaxdecept.data.segmenting.detector import find_speech
from jaxdecept.data.segmenting.interviews import Interview
from jaxdecept.data.segmenting.pauses import join_close
from jaxdecept.data.segmenting.speakers import choose_speakers
from jaxdecept.data.segmenting.textgrid import Interval, Tier, choose_tier, read_textgrid
from jaxdecept.data.segmenting.tiers import WORDLESS, holds_labels, is_label, read_tier_labels, without_pauses
from jaxdecept.data.segmenting.words import Turn, spans_of
from jaxdecept.data.tables.text_files import check_encoding
from jaxdecept.data.transcription.recordings import transcribe_recordings
from jaxdecept.data.transcription.whisper import Whisper, WhisperSettings
from jaxdecept.data.transcripts.cues import Cue, Transcript
from jaxdecept.data.transcripts.reading import read_transcript
from jaxdecept.errors import ConfigError, DataError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnitSettings(WhisperSettings):
    """Units come from `tier`; with only `words`, or with no TextGrid, they come from the audio."""

    tier: str | None = None
    words: str | None = None  # a tier of the TextGrid, or tiers of an ELAN transcript
    channel: int | None = None  # from 1; None mixes all
    pause: float = 0.05  # seconds
    silence_db: float | None = None  # None leaves it to the trained detector
    transcribe: bool = False
    speaker: str | None = None
    keep_speaker: Sequence[str] = ()
    drop_speaker: Sequence[str] = ()
    deceptive: str | None = None
    truthful: str | None = None
    encoding: str | None = None  # of text files that are not in Unicode

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0.01 <= self.pause <= 10 and (self.silence_db is None or 0 < self.silence_db < 200)):
            raise ConfigError(
                "Give --pause in seconds from 0.01 to 10, and --silence-db as decibels above 0."
            )
        if self.encoding:
            check_encoding(self.encoding)
        for name in "keep_speaker", "drop_speaker":
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])


@dataclass(frozen=True)
class Units:
    """The N units of a recording."""

    audio: Path
    seconds: float  # of the recording
    spans: np.ndarray  # [N, 2]
    texts: list[str] | None
    labels: np.ndarray | None = None  # below 0 where the presses give none
    presses: tuple[np.ndarray, np.ndarray] | None = None  # times and labels
    speakers: list[str] | None = None  # where a transcript names several, and more than one is kept
    transcribed_by: str = ""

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


class _Given(NamedTuple):
    """All that the user's files say of a recording."""

    interview: Interview
    seconds: float
    marks: _Marks
    tier_labels: np.ndarray | None
    presses: tuple[np.ndarray, np.ndarray] | None
    transcript: Transcript | None
    kept_speakers: set[str] | None


def find_units(
    interviews: Sequence[Interview], settings: UnitSettings, *, labelled: bool = True
) -> list[Units]:
    """Labels come from key presses or else, if they are wanted, from a tier that holds labels.

    Every file is read and checked before the long work of listening begins.
    """
    _check_sources(interviews[0], settings)
    recordings = [Clip(each.audio, channel=settings.channel) for each in interviews]
    durations = clip_durations(recordings).tolist()
    given = [_read(*each, settings, labelled) for each in zip(interviews, durations, strict=True)]
    if settings.transcribe:
        whisper = Whisper(settings)
        heard = transcribe_recordings(recordings, whisper)
        given = [
            each._replace(transcript=Transcript(words, whisper.name))
            for each, words in zip(given, heard, strict=True)
        ]
    progress = tqdm(given, "finding units", unit="file", leave=False, delay=1, disable=None)
    return [_units(each, settings) for each in progress]


def _check_sources(interview: Interview, settings: UnitSettings) -> None:
    if interview.transcript and settings.transcribe:
        raise ConfigError("--transcript and --transcribe both give the words. Choose one.")
    if settings.words and settings.transcribe:
        raise ConfigError("--words and --transcribe both give the words. Choose one.")
    if (settings.keep_speaker or settings.drop_speaker) and not interview.transcript:
        raise ConfigError(
            "--keep-speaker and --drop-speaker name speakers of a transcript. Add --transcript."
        )
    for field in fields(WhisperSettings):
        if getattr(settings, field.name) != field.default and not settings.transcribe:
            raise ConfigError(f"--{field.name.replace('_', '-')} is a setting of Whisper. Add --transcribe.")


def _read(interview: Interview, seconds: float, settings: UnitSettings, labelled: bool) -> _Given:
    presses = None
    if interview.presses:
        presses = key_presses.read_key_presses(
            interview.presses, seconds, settings.deceptive, settings.truthful, settings.encoding
        )
    transcript = None
    kept = None
    if path := interview.transcript:
        transcript = read_transcript(
            path, seconds, recording=interview.audio, tiers=settings.words, encoding=settings.encoding
        )
        kept = choose_speakers(
            transcript.cues,
            path,
            keep=settings.keep_speaker,
            drop=settings.drop_speaker,
            only=settings.speaker,
        )
        settings = replace(settings, words=None)  # those were the transcript's tiers
    marks = _read_marks(interview.textgrid, settings, seconds, has_presses=presses is not None)
    labels = None
    if interview.textgrid and marks.labels and labelled and not presses:
        labels = read_tier_labels(interview.textgrid, marks.labels, settings.deceptive, settings.truthful)
    return _Given(interview, seconds, marks, labels, presses, transcript, kept)


def _units(given: _Given, settings: UnitSettings) -> Units:
    spans, labels = _spans_and_labels(given, settings)
    texts = None
    speakers = None
    if given.transcript:
        turns = _turns(spans, given, given.transcript.cues, settings)
        spans = np.array([(turn.start, turn.end) for turn in turns]).reshape(-1, 2)
        labels = None if labels is None else labels[[turn.unit for turn in turns]]
        texts = [turn.text for turn in turns]
        speakers = _speakers(turns, given)
    elif given.marks.words is not None:
        words = given.marks.words
        texts = _texts(spans, _mostly_within(spans, words) if given.marks.labels else words)
    if given.presses:
        labels = key_presses.label_units(spans[:, 0], *given.presses)
    if settings.transcribe and texts and not any(texts):
        log.warning("No words were heard in %s, so its units have no text.", given.interview.audio)
    made_by = given.transcript.made_by if given.transcript else ""
    return Units(given.interview.audio, given.seconds, spans, texts, labels, given.presses, speakers, made_by)


def _spans_and_labels(given: _Given, settings: UnitSettings) -> tuple[np.ndarray, np.ndarray | None]:
    labels = None
    if given.marks.labels:
        spans, firsts = _labelled_spans(given.marks.labels.intervals or [], settings.pause)
        labels = None if given.tier_labels is None else given.tier_labels[firsts]
    elif given.marks.speech is not None:
        spans = join_close(spans_of(given.marks.speech), settings.pause)
    else:
        spans = _heard(given, settings)
        if given.transcript and not settings.transcribe:
            spans = dealing.with_unheard_words(spans, given.transcript.cues, settings.pause, given.seconds)
    return spans.clip(0, given.seconds), labels


def _heard(given: _Given, settings: UnitSettings) -> np.ndarray:
    recording = Clip(given.interview.audio, channel=settings.channel)
    return find_speech(recording, pause=settings.pause, silence_db=settings.silence_db)


def _turns(spans: np.ndarray, given: _Given, cues: list[Cue], settings: UnitSettings) -> list[Turn]:
    """The kept speakers' parts of the units. Words far from every unit belong to none."""
    if not len(spans):
        return []
    if given.marks.labels:  # Its spans do not say where the speech is, and the questions lie between them.
        words = dealing.timed_words(spans[:0], cues)
        is_inside = dealing.holds_middles(spans, words)
    elif given.marks.speech is not None:  # It may mark the answers alone, so the audio shows the questions.
        words = dealing.timed_words(dealing.union(spans, _heard(given, settings), 0), cues)
        is_inside = dealing.said_in(spans, words)
    else:
        words = dealing.timed_words(spans, cues)
        is_inside = dealing.within_reach(spans, words)
    words = list(compress(words, is_inside))
    kept = given.kept_speakers
    if kept is None:
        return dealing.turns_of(spans, words, cues)
    # Another's "mm-hm" in the middle of an answer does not divide it.
    own = [cue for cue in cues if cue.speaker in kept]
    answers = join_close(spans_of(own), 0)
    is_overlaid = dealing.holds_middles(answers, words)
    words = [
        word for word, hidden in zip(words, is_overlaid, strict=True) if word.speaker in kept or not hidden
    ]
    return [turn for turn in dealing.turns_of(spans, words, own) if turn.speaker in kept]


def _speakers(turns: list[Turn], given: _Given) -> list[str] | None:
    speakers = [turn.speaker for turn in turns]
    names = list(filter(None, dict.fromkeys(speakers)))
    if len(names) < 2:
        return None
    if given.presses:
        log.warning(
            "%s names %s, and the key presses label the units of them all. Leave the interviewer out with "
            "--drop-speaker NAME.",
            *(given.interview.transcript, ", ".join(names)),
        )
    return speakers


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
        joined = join_close(spans_of([intervals[index] for index in indices]), pause)
        spans.append(joined)
        firsts += [indices[0]] * len(joined)
    return np.concatenate(spans), firsts


def _mostly_within(spans: np.ndarray, words: list[Interval]) -> list[Interval]:
    """What was said outside the labelled stretches, such as the questions, belongs to none of them."""
    return list(compress(words, dealing.holds_middles(spans, words)))


def _texts(units: np.ndarray, words: list[Interval]) -> list[str]:
    """Each word goes to the unit that it overlaps most, or else to the nearest, so that none is lost."""
    said: list[list[str]] = [[] for _ in units]
    for word, unit in zip(words, dealing.nearest_spans(units, words) if len(units) else (), strict=False):
        said[unit].append(word.text)
    return list(map(" ".join, said))
