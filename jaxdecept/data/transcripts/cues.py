"""The one form that every transcript takes."""

from collections.abc import Sequence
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


def is_spaced(words: Sequence[Cue]) -> bool:
    """Whether these are as Whisper writes a script with spaces: with one before each word."""
    return 2 * sum(word.text[:1].isspace() for word in words) >= len(words)


def whole_words(words: Sequence[Cue]) -> list[Cue]:
    """Joins the pieces of a word, such as " well" and "-known". Chinese words have no space before them."""
    spaces_tell = is_spaced(words)
    joined: list[Cue] = []
    for word in words:
        begins_a_word = word.text[:1].isspace() or (word.text[:1].isalnum() and not spaces_tell)
        if joined and not begins_a_word:
            before = joined.pop()
            word = before._replace(end=max(before.end, word.end), text=before.text + word.text)
        joined.append(word)
    return joined
