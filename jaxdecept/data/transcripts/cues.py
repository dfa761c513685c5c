"""The one form that every transcript takes."""

from collections.abc import Iterable
from typing import NamedTuple


class Cue(NamedTuple):
    """A word, or several that have no times of their own."""

    start: float  # seconds
    end: float
    text: str
    speaker: str = ""  # empty where none is named


class Transcript(NamedTuple):
    cues: list[Cue]  # in order of their starts
    made_by: str = ""  # the machine, if the format tells of one


def whole_words(words: Iterable[Cue]) -> list[Cue]:
    """Whisper puts a space before each word, and gives the "-known" of "well-known" as one without."""
    joined: list[Cue] = []
    for word in words:
        if joined and not (word.text[:1].isspace() or word.text[:1].isalnum()):
            before = joined.pop()
            word = before._replace(end=max(before.end, word.end), text=before.text + word.text)
        joined.append(word)
    return joined
