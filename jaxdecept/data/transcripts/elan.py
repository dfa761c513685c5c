"""ELAN's annotation files, in which each speaker has a tier."""

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxdecept.data.segmenting.textgrid import Interval
from jaxdecept.data.segmenting.tiers import holds_labels
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError

_MEND = "Save it again from ELAN."


def read_elan(text: str, path: Path, tiers: str | None) -> list[Cue]:
    """The annotations of `tiers`, which are names with commas between.

    By default they are the top tiers that hold neither labels nor a controlled vocabulary. A tier's speaker
    is its participant, or else its name.
    """
    try:
        document = _Document(ElementTree.fromstring(text.lstrip()))
        chosen = _named(document, tiers, path) if tiers else _spoken(document, path)
        return [Cue(*each, document.speaker(name)) for name in chosen for each in document.intervals(name)]
    except DataError:
        raise
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        raise DataError(f"{path} cannot be read as an ELAN file: {error}. {_MEND}") from error
    except KeyError as error:
        raise DataError(f"{path} lacks {error}, which it needs or refers to. {_MEND}") from error


class _Document:
    def __init__(self, root: Element) -> None:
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
        start, end = (self._slots[annotation.attrib[f"TIME_SLOT_REF{number}"]] for number in (1, 2))
        return (None if start is None else float(start) / 1000, None if end is None else float(end) / 1000)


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
