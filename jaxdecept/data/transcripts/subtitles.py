"""SRT and WebVTT files, with the speakers of voice tags and of names before a colon."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    from webvtt import Caption

_BEFORE_VOICE = re.compile(r"(?=<v[ .\t])")
# Files that repeat a line while its words light up: YouTube's, and Whisper's with --highlight_words.
_LIGHTING_UP = re.compile(r"<\d\d:[\d:.]+>|<u>")
_TURN_MARK = re.compile(r"^\s*(?:>>+|[-\u2013\u2014]\s)\s*")
_BRACKETED_NAME = re.compile(r"\[([^\]]{1,60})\]:\s*|[\[(]((?i:speaker)[ _]?\w{1,3})[\])]\s*")
_PLAIN_NAME = re.compile(r"([^\s:\uff1a!?\"]{1,30}(?: [^\s:\uff1a!?\"]{1,30}){0,4})(?::\s+|:$|\uff1a)")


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
            if said := _TURN_MARK.sub("", line).strip():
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
    """Names as in "[SPEAKER_00]: Yes" or "Ann Lee: Yes". Each holds until the next.

    So that "I told him: no" stays text, plain names count only if the file begins with one and has another,
    and one in lower case only if every subtitle begins with a name.
    """
    firsts = [next(run) for _, run in groupby(lines, lambda line: line.cue)]
    is_named = [bool(_PLAIN_NAME.match(line.text)) for line in firsts]
    sure = set(firsts) if len(firsts) > 1 and all(is_named) else set()
    names = {line: _PLAIN_NAME.match(line.text) for line in lines}
    names = {
        line: name for line, name in names.items() if name and (line in sure or _is_capitalised(name[1]))
    }
    if len(names) < 2 or (lines[0] not in names and 2 * len(names) <= len(firsts)):
        names = {}
    named = []
    voice = ""
    for line in lines:
        name = _BRACKETED_NAME.match(line.text) or names.get(line)
        if name:
            voice = name[name.lastindex or 1]
        named.append(_Line(line.cue, voice, line.text[name.end() if name else 0 :]))
    return named


def _is_capitalised(name: str) -> bool:
    words = name.split()
    return not (words[0][0].islower() or words[-1][0].islower())
