"""ELAN's annotation files, in which each speaker has a tier."""

import re
from collections import Counter
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxdecept.data.segmenting.textgrid import Interval
from jaxdecept.data.segmenting.tiers import holds_labels
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError

_MEND = "Save it again from ELAN."
# Words in the names of tiers that are about the speech. Toolbox and FLEx number the utterances in "ref".
_NOT_SPEECH = re.compile(
    r"(?<![a-z])(ref|notes?|comments?|gestures?|gaze|translations?)(?![a-z])", re.IGNORECASE
)


def read_elan(text: str, path: Path, tiers: str | None, recording: Path | None) -> list[Cue]:
    """The annotations of `tiers`, which are names with commas between, with their times in `recording`.

    By default they are the top tiers that hold no labels, notes or controlled vocabulary. A tier's speaker
    is its participant, or else its name.
    """
    try:
        root = ElementTree.fromstring(text.lstrip())
        document = _Document(root, _offset(root, path, recording))
        chosen = _named(document, tiers, path) if tiers else _spoken(document, path)
        return [Cue(*each, document.speaker(name)) for name in chosen for each in document.intervals(name)]
    except DataError:
        raise
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        raise DataError(f"{path} cannot be read as an ELAN file: {error}. {_MEND}") from error
    except KeyError as error:
        raise DataError(f"{path} lacks {error}, which it needs or refers to. {_MEND}") from error


def _offset(root: Element, path: Path, recording: Path | None) -> float:
    """The millisecond of the recording from which ELAN counts, if it was synchronised with other media."""
    media = [
        (PureWindowsPath(unquote(each.get("MEDIA_URL", ""))), float(each.get("TIME_ORIGIN", 0)))
        for each in root.iter("MEDIA_DESCRIPTOR")
    ]
    own = PureWindowsPath(recording.name if recording else "")  # these paths compare without case
    offsets = (
        {offset for file, offset in media if PureWindowsPath(file.name) == own}
        or {offset for file, offset in media if file.stem == own.stem}
        or {offset for _, offset in media}
    )
    if len(offsets) > 1:
        raise DataError(
            f"{path} links media with different offsets: {', '.join(file.name for file, _ in media)}. "
            "Give the recording the name of the one that it is."
        )
    return max(offsets, default=0.0)


class _Document:
    def __init__(self, root: Element, offset: float) -> None:
        self._offset = offset
        self.tiers = {tier.attrib["TIER_ID"]: tier for tier in root.iter("TIER")}
        self._slots = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
        self._annotations = {
            each.attrib["ANNOTATION_ID"]: each for each in root.iterfind("TIER/ANNOTATION/*")
        }
        self._coded_types = {
            kind.get("LINGUISTIC_TYPE_ID")
            for kind in root.iter("LINGUISTIC_TYPE")
            if kind.get("CONTROLLED_VOCABULARY_REF")
        }

    def speaker(self, name: str) -> str:
        tier = self.tiers[name]
        parent = tier.get("PARENT_REF")
        return tier.get("PARTICIPANT", "").strip() or (self.speaker(parent) if parent else name)

    def may_be_speech(self, name: str) -> bool:
        tier = self.tiers[name]
        if tier.get("PARENT_REF") or tier.get("LINGUISTIC_TYPE_REF") in self._coded_types:
            return False
        if _NOT_SPEECH.search(name):
            return False
        filled = [interval for interval in self.intervals(name) if interval.text]
        return bool(filled) and not holds_labels(filled)

    def intervals(self, name: str) -> list[Interval]:
        """Annotations with no times of their own, such as the words of an utterance, are joined."""
        intervals: list[Interval] = []
        continues = False
        for annotation in self.tiers[name].iterfind("ANNOTATION/*"):
            start, end = self._times(annotation)
            text = annotation.findtext("ANNOTATION_VALUE", "").strip()
            if intervals and (start is None or continues or (start, end) == intervals[-1][:2]):
                before = intervals.pop()
                start = before.start
                text = f"{before.text} {text}"
            if start is None:
                raise ValueError(f"the first annotation of the tier '{name}' has no time")
            continues = end is None
            intervals.append(Interval(start, start if end is None else end, text))
        return intervals

    def _times(self, annotation: Element) -> tuple[float | None, float | None]:
        if parent := annotation.get("ANNOTATION_REF"):
            return self._times(self._annotations[parent])
        slots = (self._slots[annotation.attrib[f"TIME_SLOT_REF{number}"]] for number in (1, 2))
        start, end = (None if slot is None else (float(slot) + self._offset) / 1000 for slot in slots)
        return start, end


def _named(document: _Document, tiers: str, path: Path) -> list[str]:
    known = {name.strip().casefold(): name for name in document.tiers}
    wanted = [tiers] if tiers.strip().casefold() in known else tiers.split(",")
    if unknown := [name for name in wanted if name.strip().casefold() not in known]:
        raise DataError(f"{path} has no tier '{unknown[0]}'. {_name_the_tiers(document)}")
    return list(dict.fromkeys(known[name.strip().casefold()] for name in wanted))


def _spoken(document: _Document, path: Path) -> list[str]:
    names = list(filter(document.may_be_speech, document.tiers))
    if not names:
        raise DataError(f"{path} has no top tier with words. {_name_the_tiers(document)}")
    speaker, count = Counter(map(document.speaker, names)).most_common(1)[0]
    if count > 1:
        raise DataError(f"{path} has {count} tiers for '{speaker}'. {_name_the_tiers(document)}")
    return names


def _name_the_tiers(document: _Document) -> str:
    return f"List those that hold the words in --words, with commas between: {', '.join(document.tiers)}."
