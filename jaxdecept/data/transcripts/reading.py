"""One call that reads a transcript in any format that we know."""

import math
from pathlib import Path

from jaxdecept.data.corpus import one_spelling_each
from jaxdecept.data.segmenting.tiers import WORDLESS, spoken_words
from jaxdecept.data.tables.reading import tidy
from jaxdecept.data.tables.text_files import open_text
from jaxdecept.data.transcripts.cues import Cue, Transcript
from jaxdecept.data.transcripts.elan import read_elan
from jaxdecept.data.transcripts.subtitles import read_subtitles
from jaxdecept.data.transcripts.whisper_json import read_whisper_json
from jaxdecept.errors import ConfigError, DataError

TRANSCRIPT_SUFFIXES = (".eaf", ".json", ".vtt", ".srt")  # those that tell most come first

_SECONDS_PAST_THE_END = 1


def read_transcript(
    path: Path,
    seconds: float,
    *,
    recording: Path | None = None,
    tiers: str | None = None,
    encoding: str | None = None,
) -> Transcript:
    """The cues of a `recording` that lasts so many `seconds`, without marks such as [music].

    `tiers` names those of an ELAN file that hold the words.

    Raises:
        DataError: The file cannot be read, holds no words, or does not fit the recording.
    """
    suffix = path.suffix.lower()
    if suffix not in TRANSCRIPT_SUFFIXES:
        raise DataError(
            f"--transcript {path}: give a file with times, whose name ends in "
            f"{', '.join(TRANSCRIPT_SUFFIXES)}. A TextGrid goes in --textgrid."
        )
    if tiers and suffix != ".eaf":
        raise ConfigError(f"--words names a tier, and {path} has none. Leave it out.")
    text = open_text(path, encoding).text
    if suffix == ".eaf":
        cues = read_elan(text, path, tiers, recording)
    elif suffix == ".json":
        cues = read_whisper_json(text, path)
    else:
        cues = read_subtitles(text, path)
    speakers = one_spelling_each(tuple(tidy(cue.speaker) for cue in cues)) or ()
    cues = [Cue(x.start, x.end, spoken_words(x.text), name) for x, name in zip(cues, speakers, strict=True)]
    cues = [cue for cue in cues if cue.text not in ("", WORDLESS)]
    if not cues:
        raise DataError(f"{path} holds no words. Give another transcript, or leave its recording out.")
    for cue in cues:
        _check_times(cue, seconds, path)
    cues.sort(key=lambda cue: cue.start)
    return Transcript(cues, "an unnamed Whisper model" if suffix == ".json" else "")


def _check_times(cue: Cue, seconds: float, path: Path) -> None:
    if not -_SECONDS_PAST_THE_END < cue.start <= cue.end < math.inf:
        raise DataError(
            f"{path}: '{cue.text[:30]}' starts at {cue.start:g} s and ends at {cue.end:g} s. "
            "Correct its times."
        )
    if cue.start > seconds + _SECONDS_PAST_THE_END:
        raise DataError(
            f"{path} has '{cue.text[:30]}' at {cue.start:g} s, but its recording ends at {seconds:g} s. "
            "Give the transcript of this recording, with times from its start."
        )
