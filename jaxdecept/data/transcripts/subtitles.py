"""SRT and WebVTT files, with the speakers of voice tags and of names before a colon."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxdecept.data.segmenting.tiers import WORDLESS, spoken_words
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    from webvtt import Caption

_BEFORE_VOICE = re.compile(r"(?=<v[ .\t])")
# Files that repeat a line while its words light up: YouTube's, and Whisper's with --highlight_words.
_LIGHTING_UP = re.compile(r"<\d\d:[\d:.]+>|<u>")
_TURN_MARK = re.compile(r"^\s*(?:>>+|[-\u2013\u2014]\s)\s*")
_SURE_NAME = re.compile(r"\[([^\]]{1,60})\]:\s*|[\[(]((?i:speaker)[ _]?[\w?]{1,3})[\])]\s*")
_BEFORE_COLON = re.compile(r"([^:\uff1a!?\"]{1,80})(?::\s+|:$|\uff1a)")
_IN_BRACKETS = re.compile(r"\[([^\]]{1,60})\]\s+")
_WORDS_OF_A_NAME = 5  # at most, unless the file shows it to be one


class _Line(NamedTuple):
    cue: int
    voice: str
    text: str


def read_subtitles(text: str, path: Path) -> list[Cue]:
    """A cue for each subtitle, or for each speaker's part of one."""
    captions = _parse(text, path)
    times = [[each.start_in_milliseconds / 1000, each.end_in_milliseconds / 1000] for each in captions]
    lines = [line for index, caption in enumerate(captions) for line in _lines(index, caption)]
    if sum(bool(_LIGHTING_UP.search(each.raw_text)) for each in captions) >= max(2, len(captions) / 3):
        lines = _without_repeats(lines, times)
    if not any(line.voice for line in lines):
        lines = _with_written_names(lines)
    cues = []
    for index, own in groupby(lines, lambda line: line.cue):
        parts = [(voice, " ".join(x.text for x in run)) for voice, run in groupby(own, lambda x: x.voice)]
        start, end = times[index]
        seconds_per_letter = (end - start) / max(sum(len(said) for _, said in parts), 1)
        for voice, said in parts:
            cues.append(Cue(start, round(start + len(said) * seconds_per_letter, 3), said, voice))
            start = cues[-1].end
    return cues


def _parse(text: str, path: Path) -> list["Caption"]:
    import webvtt

    text = text.replace("\ufeff", "").replace("\xa0", " ")
    is_vtt = text.lstrip().startswith("WEBVTT")
    mend = "A subtitle has a line of times, such as 00:00:01,000 --> 00:00:02,500, and then its text."
    try:
        subtitles = webvtt.from_string(text.lstrip() if is_vtt else text, format="vtt" if is_vtt else "srt")
    except webvtt.WebVTTError as error:
        raise DataError(
            f"{path} cannot be read as subtitles ({error}). WebVTT begins with the line WEBVTT, and SRT with "
            f"the first subtitle's number. {mend}"
        ) from error
    for issue in subtitles.parse_issues:
        if issue.message != "Cue without text":
            raise DataError(f"{path}, line {issue.line}: '{issue.lines[0][:40]}' begins no subtitle. {mend}")
    return subtitles.captions


def _lines(index: int, caption: "Caption") -> Iterator[_Line]:
    import webvtt

    for raw in _BEFORE_VOICE.split(caption.raw_text):
        part = webvtt.Caption()
        part.raw_text = raw
        for line in part.text.splitlines():
            said = _TURN_MARK.sub("", line).strip()
            if any(map(str.isalnum, said)):  # and no mere notes of music
                yield _Line(index, part.voice or "", said)


def _without_repeats(lines: Sequence[_Line], times: list[list[float]]) -> list[_Line]:
    """A subtitle that adds no line lengthens the one before it, in `times`."""
    kept: list[_Line] = []
    shown: set[str] = set()
    for index, run in groupby(lines, lambda line: line.cue):
        own = list(run)
        new = [line for line in own if line.text not in shown]
        if not new:
            times[kept[-1].cue][1] = times[index][1]
        kept += new
        shown = {line.text for line in own}
    return kept


def _with_written_names(lines: Sequence[_Line]) -> list[_Line]:
    """Names as in "[SPEAKER_00]: Yes", "Ann Lee: Yes" or "[Ann] Yes". Each holds until the next.

    But a file that repeats the name in each subtitle, as Zoom's and WhisperX's do, leaves it out only where
    it does not know the speaker.
    """
    firsts = [next(run) for _, run in groupby(lines, lambda line: line.cue)]
    names = _names_in_brackets(firsts) or _names_before_colons(lines, firsts)
    names |= {line: name for line in lines if (name := _SURE_NAME.match(line.text))}
    voices = {line: name[name.lastindex or 1].strip() for line, name in names.items()}
    openers = [voices[line] for line in firsts if line in voices]
    if sum(one == other for one, other in pairwise(openers)) > len(firsts) - len(openers):
        voices = dict.fromkeys(firsts, "") | voices
    named = []
    voice = ""
    for line in lines:
        voice = voices.get(line, voice)
        named.append(_Line(line.cue, voice, line.text[names[line].end() if line in names else 0 :]))
    return named


def _names_in_brackets(firsts: Sequence[_Line]) -> dict[_Line, re.Match[str]]:
    """Noises stand in brackets too, so these count only if most subtitles begin with one."""
    names = {
        line: name
        for line in firsts
        if (name := _IN_BRACKETS.match(line.text))
        and _looks_like_a_name(name[1])
        and spoken_words(name[0]) not in ("", WORDLESS)
    }
    return names if len(names) > max(len(firsts) / 2, 1) else {}


def _names_before_colons(lines: Sequence[_Line], firsts: Sequence[_Line]) -> dict[_Line, re.Match[str]]:
    """So that "I told him: no" stays text, these count only if the file begins with one and has another.

    One that is long or in lower case counts only if every subtitle begins with a name, or if most do and it
    recurs.
    """
    found = {line: name for line in lines if (name := _BEFORE_COLON.match(line.text))}
    names = {line: name for line, name in found.items() if _looks_like_a_name(name[1])}
    openers = {line: found[line] for line in firsts if line in found}
    if 2 * len(openers) > len(firsts):
        counts = Counter(name[1] for name in openers.values())
        are_all_named = len(openers) == len(firsts) > 1
        names |= {line: name for line, name in openers.items() if are_all_named or counts[name[1]] > 1}
    if len(names) < 2 or (lines[0] not in names and 2 * len(names) <= len(firsts)):
        return {}
    return names


def _looks_like_a_name(text: str) -> bool:
    words = text.split()
    return 0 < len(words) <= _WORDS_OF_A_NAME and not (words[0][0].islower() or words[-1][0].islower())
