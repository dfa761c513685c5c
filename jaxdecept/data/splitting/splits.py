"""Training, validation and test parts that share neither speakers nor long texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxdecept.data.corpus import PARTS, Corpus
from jaxdecept.data.splitting import groups
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.settings import Rate

CLASSES = ("truthful", "deceptive")

_LEFT_OUT, _TRAIN, _VALIDATION, _TEST = -1, 0, 1, 2
_NOTABLE_MISS = 0.05


@dataclass(frozen=True)
class SplitSettings:
    """How rows are divided where the data does not say."""

    by: Literal["speaker", "random"] = "speaker"
    validation: Rate = 0.15
    test: Rate = 0.15
    undersample: Literal["none", "train", "all"] = "none"  # "all" balances the corpus before splitting
    train_on_validation: bool = False  # for models that choose no epoch or weight on it

    def __post_init__(self) -> None:
        if not (self.test > 0 and self.validation >= 0 and self.validation + self.test < 1):
            raise ConfigError(
                f"split.validation = {self.validation} and split.test = {self.test} are not valid: "
                "the test share must be above 0, and the two must add up to less than 1."
            )


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted row indices of each part, and what a reader of the scores should know."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    notes: tuple[str, ...] = ()

    def names(self, count: int) -> list[str]:
        """The part of each of `count` rows."""
        names = np.full(count, "unused", object)
        for name in PARTS:
            names[getattr(self, name)] = name
        return names.tolist()


def split_corpus(corpus: Corpus, settings: SplitSettings, seed: int, *, with_test: bool = True) -> Split:
    """Divide a labelled corpus so that every part holds both classes, or refuse."""
    corpus.require("label", purpose="training")
    labels = np.asarray(corpus.labels)
    _require_both_classes(corpus, labels, "the data")
    corpus.refuse_label_among_features()
    if settings.by == "speaker" and corpus.speakers and not any(corpus.speakers) and not corpus.splits:
        raise DataError(
            f"{corpus.source} has recurring speakers but names none, so a split would leak them. "
            "Give --speakers a table of id and speaker, or set split.by=random for a score that may "
            "reflect who is speaking."
        )
    rng = np.random.default_rng(seed)
    notes: list[str] = []
    texts = groups.text_keys(corpus.texts or ())
    parts = _given_parts(corpus, texts, settings, notes)
    for part in np.unique(np.append(parts[parts != _LEFT_OUT], _TRAIN)):
        _require_both_classes(corpus, labels[parts == part], f"the given {PARTS[part]} part")

    shares = {_TRAIN: 1 - settings.validation - settings.test}
    for part, share in ((_VALIDATION, settings.validation), (_TEST, settings.test * with_test)):
        if share and part not in parts:
            shares[part] = share
    if settings.undersample == "all":
        _undersample(parts, parts != _LEFT_OUT, labels, rng, notes)
    if len(shares) > 1:
        _carve(corpus, parts, shares, _keys(corpus, texts, settings, notes), rng, notes)
    if settings.undersample == "train":
        _undersample(parts, parts == _TRAIN, labels, rng, notes)

    train, validation, test = (np.flatnonzero(parts == part) for part in (_TRAIN, _VALIDATION, _TEST))
    for name, rows in zip(PARTS, (train, validation, test), strict=True):
        if name == "train" or len(rows) or (name == "test" and with_test):
            _require_both_classes(corpus, labels[rows], f"the {name} part, once under-sampled,")
    return Split(train, validation, test, tuple(notes))


def natural_order(names: Sequence[str]) -> list[str]:
    """The distinct names, with `fold10` after `fold9`."""
    return sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name.lower()), name))


def overlaps(corpus: Corpus, parts: Sequence[str], column: str) -> list[str]:
    """Sentences on the speakers and long texts that lie in more than one part."""
    notes = []
    if speakers := _shared(corpus.speakers or (), parts):
        names = ", ".join(speakers[:5]) + (", ..." if len(speakers) > 5 else "")
        notes.append(
            f"Speakers overlap across the {column} column ({len(speakers)}: {names}), "
            "so scores may reflect who is speaking."
        )
    if texts := _shared(groups.text_keys(corpus.texts or ()), parts):
        notes.append(f"Equal long texts overlap across the {column} column ({len(texts)}), inflating scores.")
    return notes


def _shared(keys: Sequence[str], parts: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    pairs = zip(keys, parts, strict=False)
    return natural_order([key for key, part in pairs if key and part and first.setdefault(key, part) != part])


def _given_parts(corpus: Corpus, texts: list[str], settings: SplitSettings, notes: list[str]) -> np.ndarray:
    """Each row's part as far as the data settles it; all the other rows start in training."""
    if corpus.splits:
        notes += overlaps(corpus, corpus.splits, "split")
        return np.array([PARTS.index(name) for name in corpus.splits])
    if not corpus.folds or settings.by == "random":
        return np.full(len(corpus), _TRAIN)
    last = natural_order(corpus.folds)[-1]
    notes.append(f"The test part is the last fold, '{last}'.")
    parts = np.array([_TEST if fold == last else _TRAIN for fold in corpus.folds])
    tested = {text for row, text in enumerate(texts) if text and parts[row] == _TEST}
    if copies := [row for row, text in enumerate(texts) if text in tested and parts[row] == _TRAIN]:
        parts[copies] = _LEFT_OUT
        notes.append(f"Rows that repeat a long text of the test fold were left out ({len(copies)}).")
    notes += overlaps(corpus, ["" if part == _LEFT_OUT else PARTS[part] for part in parts], "fold")
    return parts


def _keys(corpus: Corpus, texts: list[str], settings: SplitSettings, notes: list[str]) -> list[Sequence[str]]:
    """The columns whose equal values bind rows together."""
    if corpus.speakers is None:
        notes.append("There is no speaker column, so rows were split at random.")
    elif settings.by == "random":
        notes.append("Rows were split at random, so a speaker may be in both training and held-out parts.")
    else:
        if unknown := corpus.speakers.count(""):
            notes.append(f"Rows that name no speaker were split at random ({unknown}).")
        return [texts, corpus.speakers]
    return [texts]


def _carve(
    corpus: Corpus,
    parts: np.ndarray,
    shares: dict[int, float],
    keys: list[Sequence[str]],
    rng: np.random.Generator,
    notes: list[str],
) -> None:
    """Deal the training rows, in place, into the parts that `shares` names."""
    rows = np.flatnonzero(parts == _TRAIN)
    group = np.unique(groups.join_rows(len(corpus), *keys)[rows], return_inverse=True)[1]
    counts = groups.class_counts(group, np.asarray(corpus.labels)[rows])
    for name, holders in zip(CLASSES, np.count_nonzero(counts, axis=0), strict=True):
        if holders < len(shares):
            by_speaker = len(keys) > 1
            unit = "speakers" if by_speaker else "rows"
            mend = "set split.by=random to let speakers overlap" if by_speaker else "give a split column"
            raise DataError(
                f"{corpus.source}: too few {unit} to put both classes in each of "
                f"{', '.join(PARTS[part] for part in shares)}. The {name} class needs {len(shares)} separate "
                f"{unit} and has {holders} ({unit} that share a long text count as one). "
                f"Add {unit}, set split.validation=0, or {mend}."
            )
    wanted = np.array(list(shares.values())) / sum(shares.values())
    dealt = groups.deal(counts, wanted, rng)[group]
    parts[rows] = np.array(list(shares))[dealt]
    reached = np.bincount(dealt) / len(rows)
    if abs(reached - wanted).max() > _NOTABLE_MISS:
        found = ", ".join(f"{PARTS[part]} {share:.0%}" for part, share in zip(shares, reached, strict=True))
        notes.append(f"The data allows no shares nearer to those asked for than {found}.")


def _undersample(
    parts: np.ndarray, among: np.ndarray, labels: np.ndarray, rng: np.random.Generator, notes: list[str]
) -> None:
    """Leave out random rows of the larger class until the classes are equal."""
    counts = np.bincount(labels[among], minlength=2)
    larger, surplus = counts.argmax(), np.ptp(counts)
    if surplus:
        parts[rng.choice(np.flatnonzero(among & (labels == larger)), surplus, replace=False)] = _LEFT_OUT
        notes.append(f"Under-sampling left out {surplus} of {counts[larger]} {CLASSES[larger]} rows.")


def _require_both_classes(corpus: Corpus, labels: np.ndarray, holder: str) -> None:
    for label, name in enumerate(CLASSES):
        if label not in labels:
            raise DataError(
                f"{corpus.source}: {holder} has no {name} rows, and one class is not enough. "
                "Add rows of both classes, or check the label, split and fold columns and --deceptive."
            )
