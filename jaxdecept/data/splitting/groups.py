"""What must stay together in a split: speakers, recordings, stretches of one recording, and copies."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxdecept.data.same_sound import identify_sounds
from jaxdecept.data.splitting import dealing, text_copies
from jaxdecept.data.splitting.copies import Signatures
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    from jaxdecept.data.corpus import Corpus

# The shares of the rows that speakers may hold once a recording, or a copy, has joined them.
_LARGEST_BY_RECORDING = 0.5
_LARGEST_BY_COPY = 0.2
_IDENTIFYING_FEATURES = 20  # rows of fewer features may be equal by chance
_MANY_SETS = 8
_MANY_LARGE_SETS = 16  # fewer large sets are categories, such as topics or the ten digits
_LARGE_SET = 25  # rows
_SURELY = 4  # standard deviations above chance
_NOTABLY = 0.1  # the share of the labels' variance that a column explains


class Groups(NamedTuple):
    numbers: np.ndarray  # a group for each row, from 0 without gaps
    unit: str  # what a group is, in the plural


def bare(text: str) -> str:
    """What is left when case, spacing and punctuation are taken away. `rows.json` holds its fingerprint."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold()) or text


def text_keys(texts: Sequence[str]) -> list[str]:
    """Equal for exact and near copies of a long text; empty for short texts."""
    return _keys(text_copies.families(text_copies.sketch_texts(texts)))


def kept_apart(corpus: "Corpus", by: str = "speaker") -> list[str]:
    """Short phrases for what a split with this `split.by` keeps on one side. No file is read."""
    phrases = []
    if corpus.splits:
        phrases.append("the parts of the split column")
    elif by == "speaker":
        if corpus.folds:
            phrases.append("the folds of the fold column")
        if speakers := set(corpus.speakers or ()) - {""}:
            phrases.append(f"{len(speakers):,} speakers")
        recordings = {clip.path for clip in corpus.clips or ()}
        if len(recordings) == 1 and not speakers:
            phrases.append("stretches of the one recording")
        elif 1 < len(recordings) < len(corpus):
            phrases.append(f"{len(recordings):,} recordings")
    if corpus.clips:
        phrases.append("copies of sounds")
    if corpus.texts:
        phrases.append("exact and near copies of texts")
    return phrases


class Ties:
    """What ties the rows of a corpus to each other. Make it once for all the splits of a job.

    Without `listen`, no audio is read, and recordings are known by their paths.
    """

    rules = 2  # Stored with runs and searches. Count up when the same data would be split in another way.

    def __init__(self, corpus: "Corpus", *, listen: bool = True) -> None:
        self.corpus = corpus
        self.speakers: Sequence[str] | None = corpus.speakers
        self._listen = listen and not corpus.features

    @cached_property
    def signatures(self) -> Signatures:
        corpus = self.corpus
        sounds = recordings = [""] * len(corpus)
        if corpus.clips:
            recordings = [str(clip.path) for clip in corpus.clips]
        if corpus.clips and self._listen:
            with suppress(DataError):  # whoever needs the samples names the bad files, with their rows
                sounds, recordings = identify_sounds(corpus.clips)
        return Signatures(text_copies.sketch_texts(corpus.texts or [""] * len(corpus)), sounds, recordings)

    def copies_of(self, held_out: np.ndarray) -> np.ndarray:
        """[N] which other rows a model may not learn from, given the mask of the rows held out."""
        return self.signatures.copies_of(held_out)

    def groups(self, rows: np.ndarray, by: str, *, parts: int, smallest_share: float) -> Groups:
        """Groups of these rows, to be dealt whole into so many parts.

        Shared recordings and copies join speakers only while that leaves the groups small.
        Otherwise speakers stay separate, and `copies_of` tells which training rows to leave out.
        """
        copies = [_pick(keys, rows) for keys in self._copy_keys]
        if by == "random":
            return Groups(dealing.join_rows(len(rows), *copies), "rows")
        speakers = _pick(self.speakers or [""] * len(self.corpus), rows)
        recordings = _pick(self.signatures.recordings, rows)
        if any(speakers):
            unit = "speakers"
            nameless = ["" if speaker else key for speaker, key in zip(speakers, recordings, strict=True)]
            needed = [speakers, nameless]
        elif len(set(self.signatures.recordings)) == 1 and self.corpus.clips:
            return Groups(self._stretches(rows, parts, round(1 / smallest_share)), "stretches of time")
        elif self.corpus.clips and len({self.corpus.clips[row].path for row in rows}) < len(rows):
            unit = "recordings"
            needed = [recordings]
        else:
            return Groups(dealing.join_rows(len(rows), recordings, *copies), "rows")

        group = dealing.join_rows(len(rows), *needed)
        for wanted, largest_share in ([recordings], _LARGEST_BY_RECORDING), (copies, _LARGEST_BY_COPY):
            if any(map(_has_repeats, wanted)):
                joined = dealing.join_rows(len(rows), *wanted, *needed)
                largest = max(largest_share * len(rows), np.bincount(group).max())
                if np.bincount(joined).max() <= largest and self._can_deal(joined, rows, parts):
                    needed = [*wanted, *needed]
                    group = joined
        return Groups(group, unit)

    def refuse_unknown_speakers(self) -> None:
        """Refuse a corpus without speakers if it seems to have them elsewhere."""
        corpus = self.corpus
        if corpus.speakers and not any(corpus.speakers):
            raise DataError(
                f"{corpus.source} has recurring speakers but names none, so a split would leak them. "
                "Give --speakers a table of id and speaker, or set split.by=random for a score that may "
                "reflect who is speaking."
            )
        if corpus.speakers or not corpus.metadata:
            return
        recordings = self.signatures.recordings if len(set(self.signatures.recordings)) > 1 else ()
        group = dealing.join_rows(len(corpus), recordings, *self._copy_keys)
        labels = np.asarray(corpus.labels)
        strengths = {name: _grouping(cells, labels, group) for name, cells in corpus.metadata.items()}
        name = max(strengths, key=strengths.__getitem__)
        if strengths[name] > _NOTABLY:
            raise DataError(
                f"{corpus.source} has no speaker column, but '{name}' groups its rows into "
                f"{len(set(corpus.metadata[name]))} sets that tell the label, so a model could score by "
                f'recognising them. Pass --column speaker="{name}" to keep each set on one side, or '
                "--set split.by=random if new rows will come from the same sets."
            )

    @cached_property
    def _copy_keys(self) -> list[Sequence[str]]:
        """Columns whose equal, non-empty values mark whole copies."""
        corpus = self.corpus
        keys = [_keys(self.signatures.families), self.signatures.sounds]
        if corpus.features and len(corpus.features.names) >= _IDENTIFYING_FEATURES:
            keys.append([key or "" for key in corpus.fingerprints("audio")])
        return [column for column in keys if any(column)]

    def _can_deal(self, group: np.ndarray, rows: np.ndarray, parts: int) -> bool:
        counts = dealing.class_counts(group, np.asarray(self.corpus.labels)[rows])
        return bool(np.count_nonzero(counts, axis=0).min() >= parts)

    def _stretches(self, rows: np.ndarray, parts: int, count: int) -> np.ndarray:
        """At least `count` runs of neighbouring segments, and more if the parts need it for both classes."""
        clips = self.corpus.clips or ()
        ranks = np.argsort(np.argsort([clips[row].start or 0 for row in rows], stable=True))
        while count < len(rows) and not self._can_deal(ranks * count // len(rows), rows, parts):
            count *= 2
        return ranks * min(count, len(rows)) // len(rows)


def _keys(families: np.ndarray) -> list[str]:
    return ["" if family < 0 else str(family) for family in families.tolist()]


def _pick(column: Sequence[str], rows: np.ndarray) -> list[str]:
    return [column[row] for row in rows.tolist()]


def _has_repeats(keys: Sequence[str]) -> bool:
    known = [key for key in keys if key]
    return len(set(known)) < len(known)


def _grouping(cells: Sequence[str], labels: np.ndarray, group: np.ndarray) -> float:
    """The share of the labels' variance that a column's many sets explain, or 0 if chance could do that.

    Rows of one `group` stay together anyway, so they count once.
    """
    rows = np.unique(group, return_index=True)[1]
    rows = rows[[bool(cells[row]) for row in rows]]
    values = [cells[row].casefold() for row in rows]
    if len(set(values)) < _MANY_SETS or any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", x) for x in set(values)):
        return 0  # a few categories, or a measure
    _, sets, all_sizes = np.unique(np.array(values, object), return_inverse=True, return_counts=True)
    if len(all_sizes) < _MANY_LARGE_SETS and np.median(all_sizes[sets]) >= _LARGE_SET:
        return 0
    counts = dealing.class_counts(sets, labels[rows])
    counts = counts[counts.sum(1) > 1]
    sizes = counts.sum(1)
    if len(counts) < _MANY_SETS // 2 or 4 * sizes.sum() < len(rows) or labels[rows].var() == 0:
        return 0
    expected = sizes * labels[rows].mean()
    chi_square = np.sum((counts[:, 1] - expected) ** 2 / (sizes * labels[rows].var()))
    excess = chi_square - len(sizes)
    if excess < _SURELY * np.sqrt(2 * np.sum(1 - 1 / sizes)):
        return 0
    return float(excess / (sizes.sum() - len(sizes)))
