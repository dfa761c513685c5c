"""The JSON of Whisper, WhisperX, whisper.cpp and OpenAI's service."""

import json
from itertools import groupby
from pathlib import Path

import msgspec

from jaxdecept.data.transcripts.cues import Cue, is_spaced, whole_words
from jaxdecept.errors import DataError


class _Word(msgspec.Struct):
    word: str = ""
    text: str = ""  # whisper-timestamped's name for it
    start: float | None = None  # WhisperX has no times for numbers
    end: float | None = None
    speaker: str | int | None = None


class _Segment(msgspec.Struct):
    start: float
    end: float
    text: str
    words: list[_Word] | None = None
    speaker: str | int | None = None


class _Offsets(msgspec.Struct, rename={"start": "from", "end": "to"}):
    start: float  # milliseconds
    end: float


class _CppSegment(msgspec.Struct):
    offsets: _Offsets
    text: str
    speaker: str | int | None = None


class _File(msgspec.Struct):
    segments: list[_Segment] | None = None
    words: list[_Word] | None = None  # the service gives them beside the segments
    transcription: list[_CppSegment] | None = None


def read_whisper_json(text: str, path: Path) -> list[Cue]:
    """A cue for each word where words have times, and else for each segment."""
    mend = (
        "Give the JSON file that Whisper or WhisperX wrote: segments, each with a start, an end and a text."
    )
    try:
        value = json.loads(text)  # unlike msgspec, it takes the NaN that WhisperX may write as a score
        file = msgspec.convert({"segments": value} if isinstance(value, list) else value, _File, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(f"{path} cannot be read: {error}. {mend}") from error
    if file.transcription is not None:
        return _cpp_cues(file.transcription)
    if file.words and all(map(_is_timed, file.words)) and not any(x.words for x in file.segments or ()):
        return _cues(_Segment(0, 0, "", file.words))
    if file.segments is None:
        raise DataError(f"{path} has no segments, so its text has no times. {mend}")
    return [cue for segment in file.segments for cue in _cues(segment)]


def _cues(segment: _Segment) -> list[Cue]:
    """Words without times share the time between their neighbours."""
    speaker = _name(segment.speaker)
    if not segment.words:
        return [Cue(segment.start, segment.end, segment.text, speaker)]
    runs = [list(run) for _, run in groupby(segment.words, _is_timed)]
    cues: list[Cue] = []
    for index, run in enumerate(runs):
        start = cues[-1].end if cues else segment.start
        following = runs[index + 1][0].start if index + 1 < len(runs) else None
        end = segment.end if following is None else following
        for word in run:
            times = (
                (min(start, end), end) if word.start is None or word.end is None else (word.start, word.end)
            )
            speaker = _name(word.speaker) or speaker
            cues.append(Cue(*times, word.word or word.text, speaker))
    return whole_words(cues) if is_spaced(cues) else cues  # WhisperX strips its words


def _cpp_cues(segments: list[_CppSegment]) -> list[Cue]:
    """With --max-len, a segment may be only a piece of a word."""
    cues = [Cue(x.offsets.start / 1000, x.offsets.end / 1000, x.text, _name(x.speaker)) for x in segments]
    return whole_words(cues) if is_spaced(cues) else cues


def _is_timed(word: _Word) -> bool:
    return word.start is not None and word.end is not None


def _name(speaker: str | int | None) -> str:
    return "" if speaker is None else str(speaker)
