"""What the intervals of a TextGrid's tier mean: pauses, noises, words or labels."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxdecept.data.labels import CLASS_NAMES, parse_labels
from jaxdecept.data.segmenting.key_presses import KEYS
from jaxdecept.data.segmenting.textgrid import Interval, Tier
from jaxdecept.data.tables.reading import Table
from jaxdecept.errors import DataError

WORDLESS = "<speech>"  # marks a unit without words in a TextGrid, where an empty label is a pause

# What aligners and annotators write for a pause, as the whole of an interval.
_PAUSES = {"", "sil", "sp", "pau", "#", "h#", "!sil"}
_PRAAT_SILENCES = {"silent": "", "sounding": WORDLESS}
# What they write in brackets of any kind, also among words. The short ones are FAVE's and MAUS's.
_MARK = re.compile(r"[<\[{(]+([\w: -]{1,20})[>\]})]+")
_NO_SPEECH = {
    *("sil", "silence", "sl", "sp", "eps", "p", "p:", "pause", "b_trans", "e_trans"),
    *("ns", "noise", "nib", "usb", "vocnoise", "vocalized-noise", "music", "applause", "blank_audio"),
    *("br", "breath", "cg", "cough", "lg", "laugh", "laughs", "laughter", "ls", "lipsmack", "sigh"),
}
_UNKNOWN_WORDS = {"speech", "unk", "unknown", "spn", "bracketed", "inaudible", "unintelligible", "crosstalk"}
_LABELS = {*CLASS_NAMES, *KEYS}


def without_pauses(intervals: Sequence[Interval]) -> list[Interval]:
    """The intervals of speech, each with its words alone, or else with `WORDLESS`."""
    texts = [spoken_words(interval.text) for interval in intervals]
    if set(texts) <= {"", *_PRAAT_SILENCES}:  # elsewhere, "silent" is a word
        texts = [_PRAAT_SILENCES.get(text, "") for text in texts]
    return [
        Interval(start, end, text)
        for (start, end, _), text in zip(intervals, texts, strict=True)
        if text and max(start, 0) < end
    ]


def spoken_words(text: str) -> str:
    """A text without marks of pauses and noises. If only unknown words remain, it is `WORDLESS`."""
    if text.strip().casefold() == "spn":
        return WORDLESS
    marks = {name.casefold() for name in _MARK.findall(text)}
    words = " ".join(_MARK.sub(_unless_known, text).split())
    if words.casefold() not in _PAUSES:
        return words
    return WORDLESS if marks & _UNKNOWN_WORDS else ""


def _unless_known(mark: re.Match[str]) -> str:
    name = mark[1].casefold()
    return " " if name in _NO_SPEECH or name in _UNKNOWN_WORDS else mark[0]


def is_label(interval: Interval) -> bool:
    """Whether its text is a usual label or key."""
    return interval.text.casefold() in _LABELS


def holds_labels(intervals: Sequence[Interval]) -> bool:
    """Whether most of these are labels. The rest are then misspelt labels, and no words."""
    if {interval.text for interval in intervals} <= {"0", "1"}:
        return True
    return sum(map(is_label, intervals)) > len(intervals) / 2


def read_tier_labels(path: Path, tier: Tier, deceptive: str | None, truthful: str | None) -> np.ndarray:
    """The label of each interval, which is read as in a manifest's column of the tier's name.

    Raises:
        DataError: The meaning of a label is not plain.
    """
    texts = [interval.text for interval in tier.intervals or ()]
    table = Table(str(path), [tier.name], [texts], range(1, len(texts) + 1))
    try:
        return parse_labels(table, 0, deceptive, truthful, also={"l": 1}).astype(int)
    except DataError as error:
        counts = ", ".join(f"'{text[:30]}' ({count})" for text, count in Counter(texts).most_common(12))
        raise DataError(
            f"{path}: it is not clear which labels of the tier '{tier.name}' mean deceptive and which "
            f"truthful. They are {counts}. Correct them, or list them in --deceptive and --truthful. "
            "If they are words, name this tier with --words too."
        ) from error
