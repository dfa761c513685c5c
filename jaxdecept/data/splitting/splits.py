"""Training, validation and test parts that share no speaker, recording or copy."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxdecept.data.corpus import PARTS, Corpus
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.settings import Rate

CLASSES = ("truthful", "deceptive")

_LEFT_OUT, _TRAIN, _VALIDATION, _TEST = range(-1, 3)
_NOTABLE_MISS = 0.05
_FAR_MORE = 2


@dataclass(frozen=True)
class SplitSettings:
    """How rows are divided where the data does not say.

    `by` says whether speakers stay apart, and `validation` and `test` are shares of the rows. `undersample`
    balances the classes, and `train_on_validation` joins that part to training. Raises `ConfigError` if the
    shares leave no training or test rows.
    """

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
    """Sorted row indices of each part, and what a reader of the scores should know.

    The parts are `train`, `validation` and `test`. `notes` are sentences. With `validation_only`, not even
    a model that needs no validation part may train on it.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    notes: tuple[str, ...] = ()
    validation_only: bool = False

    def with_validation_trained(self) -> "Split":
        """The same, with the validation rows moved into the training part."""
        return Split(np.union1d(self.train, self.validation), self.validation[:0], self.test, self.notes)

    def names(self, count: int) -> list[str]:
        """The part of each of `count` rows."""
        names = np.full(count, "unused", object)
        for name in PARTS:
            names[getattr(self, name)] = name
        return names.tolist()


def split_corpus(
    corpus: Corpus, settings: SplitSettings, seed: int, *, with_test: bool = True, ties: Ties | None = None
) -> Split:
    """Divide a labelled corpus so that every part holds both classes.

    Args:
        corpus: Its split or fold column, if it has one, settles the test part.
        settings: The shares of the parts, and what is kept apart.
        seed: The same seed gives the same split.
        with_test: False carves no test part.
        ties: Those of this corpus, if they have been worked out before.

    Raises:
        DataError: The data has too few speakers, recordings or rows, or seems to hide its speakers.
    """
    ties = ties or Ties(corpus)
    require_splittable(corpus)
    notes: list[str] = []
    parts = _given_parts(corpus, settings, notes)
    if settings.by == "speaker" and _TEST not in parts:
        ties.refuse_unknown_speakers()
    for part in np.unique(np.append(parts, _TRAIN)):
        _require_both_classes(
            corpus, np.asarray(corpus.labels)[parts == part], f"the given {PARTS[part]} part"
        )
    return _completed(ties, parts, settings, seed, notes, with_test=with_test)


def split_around(ties: Ties, in_test: np.ndarray, settings: SplitSettings, seed: int) -> Split:
    """Test on all the rows of a mask, such as a fold. The others, less any copies, train and validate."""
    if settings.train_on_validation:
        settings = dataclasses.replace(settings, validation=0)
    return _completed(
        ties, np.where(in_test, _TEST, _TRAIN), settings, seed, [], with_test=False, whole_test=True
    )


def split_unseen(
    ties: Ties,
    split: Split,
    may_validate: np.ndarray,
    may_test: np.ndarray,
    settings: SplitSettings,
    seed: int,
) -> Split:
    """A split for a model that has learnt from some rows before. The masks tell which may be held out.

    It is `split` without the others if that leaves most of its held-out rows, or if the data gives its parts.
    """
    corpus = ties.corpus
    validation = split.validation[may_validate[split.validation]]
    test = split.test[may_test[split.test]]
    lost = len(split.validation) + len(split.test) - len(validation) - len(test)
    if not lost:
        return split
    parts = np.full(len(corpus), _LEFT_OUT)
    is_enough = 2 * len(validation) >= len(split.validation) and 2 * len(test) >= len(split.test)
    if is_enough or corpus.splits or (corpus.folds and settings.by == "speaker"):
        for part, rows in enumerate((split.train, validation, test)):
            parts[rows] = part
        notes = [*split.notes, f"Held-out rows that the earlier run learnt from were left out ({lost})."]
    else:
        parts = _carved_among(ties, {_TEST: may_test, _VALIDATION: may_validate}, settings, seed)
        notes = ["The held-out parts were drawn from the rows that the earlier run did not learn from."]
    if len(split.validation) and _VALIDATION not in parts:
        notes.append("No rows were left to validate on, so the last epoch is kept.")
    if len(set(np.asarray(corpus.labels)[parts == _TEST])) < 2:
        raise DataError(
            f"The run to start from learnt from so much of {corpus.source} that no test part with both "
            "classes is left. Add new rows, or keep that run's data, seed and [split]."
        )
    return _completed(ties, parts, dataclasses.replace(settings, validation=0), seed, notes, with_test=True)


def _carved_among(
    ties: Ties, allowed: dict[int, np.ndarray], settings: SplitSettings, seed: int
) -> np.ndarray:
    """Each row's part. A part takes all of its allowed rows unless they are far more than its share."""
    count = len(ties.corpus)
    parts = np.full(count, _TRAIN)
    group = ties.groups(np.arange(count), settings.by, parts=3, smallest_share=settings.test).numbers
    for part, share in (_TEST, settings.test), (_VALIDATION, settings.validation):
        chosen = allowed[part] & (parts == _TRAIN) & (share > 0)
        if chosen.mean() > _FAR_MORE * share:
            wanted = share / chosen.mean()
            dealt = np.where(chosen, _TRAIN, _LEFT_OUT)
            _carve(ties, dealt, {_TRAIN: 1 - wanted, part: wanted}, settings, np.random.default_rng(seed), [])
            chosen = dealt == part
        parts[np.isin(group, group[chosen]) & (parts == _TRAIN)] = _LEFT_OUT
        parts[chosen] = part
    return parts


def require_splittable(corpus: Corpus) -> None:
    corpus.require("label", purpose="training")
    _require_both_classes(corpus, np.asarray(corpus.labels), "the data")
    corpus.refuse_label_among_features()


def _completed(
    ties: Ties,
    parts: np.ndarray,
    settings: SplitSettings,
    seed: int,
    notes: list[str],
    *,
    with_test: bool,
    whole_test: bool = False,
) -> Split:
    """Carve the parts that are missing from the training rows, and leave out copies and surplus rows."""
    corpus = ties.corpus
    labels = np.asarray(corpus.labels)
    rng = np.random.default_rng(seed)
    shares = {_TRAIN: 1 - settings.validation - settings.test}
    if settings.validation and _VALIDATION not in parts:
        shares[_VALIDATION] = settings.validation
    if with_test and _TEST not in parts:
        shares[_TEST] = settings.test

    copies = _leave_out_copies(ties, parts)
    if settings.undersample == "all":
        among = parts == _TRAIN if whole_test else parts != _LEFT_OUT
        _undersample(parts, among, labels, rng, notes)
    if len(shares) > 1:
        _carve(ties, parts, shares, settings, rng, notes)
        copies += _leave_out_copies(ties, parts)
    if copies:
        notes.append(f"Copies of held-out rows were left out of training ({copies}).")
    if settings.undersample == "train":
        _undersample(parts, parts == _TRAIN, labels, rng, notes)

    train, validation, test = (np.flatnonzero(parts == part) for part in (_TRAIN, _VALIDATION, _TEST))
    for name, rows in zip(PARTS, (train, validation, test), strict=True):
        if name == "train" or (name == "validation" and len(rows)) or (name == "test" and with_test):
            holder = f"the {name} part, without copies of held-out rows and once under-sampled,"
            _require_both_classes(corpus, labels[rows], holder)
    return Split(train, validation, test, tuple(notes))


def _leave_out_copies(ties: Ties, parts: np.ndarray) -> int:
    """Leave out, in place, the copies of test rows and then those of validation rows, and count them."""
    before = np.count_nonzero(parts == _LEFT_OUT)
    for part in _TEST, _VALIDATION:
        if part in parts:
            parts[ties.copies_of(parts == part) & (parts < part)] = _LEFT_OUT
    return int(np.count_nonzero(parts == _LEFT_OUT) - before)


def natural_order(names: Sequence[str]) -> list[str]:
    """The distinct names, with `fold10` after `fold9`."""
    return sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name.lower()), name))


def overlaps(corpus: Corpus, parts: Sequence[str], column: str) -> list[str]:
    """Sentences on the speakers and recordings that a given column puts in more than one part."""
    notes = []
    if speakers := _shared(corpus.speakers or (), parts):
        names = ", ".join(speakers[:5]) + (", ..." if len(speakers) > 5 else "")
        notes.append(
            f"Speakers overlap across the {column} column ({len(speakers)}: {names}), "
            "so scores may reflect who is speaking."
        )
    paths = [str(clip.path) for clip in corpus.clips or ()]
    if len(set(paths)) > 1 and (recordings := _shared(paths, parts)):
        notes.append(
            f"Recordings overlap across the {column} column ({len(recordings)}), "
            "so scores may reflect which recording a row is from."
        )
    return notes


def grouping_notes(corpus: Corpus, settings: SplitSettings, unit: str) -> list[str]:
    """What a reader should know of groups that are not whole speakers."""
    if corpus.speakers is None:
        return [f"There is no speaker column, so {unit} were split at random, whoever they come from."]
    if settings.by == "random":
        return ["Rows were split at random, so a speaker may be in both training and held-out parts."]
    if unknown := corpus.speakers.count(""):
        return [f"Rows that name no speaker were split at random ({unknown})."]
    return []


def _shared(keys: Sequence[str], parts: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    pairs = zip(keys, parts, strict=False)
    return natural_order([key for key, part in pairs if key and part and first.setdefault(key, part) != part])


def _given_parts(corpus: Corpus, settings: SplitSettings, notes: list[str]) -> np.ndarray:
    """Each row's part as far as the data settles it; all the other rows start in training."""
    if corpus.splits:
        notes += overlaps(corpus, corpus.splits, "split")
        return np.array([PARTS.index(name) for name in corpus.splits])
    if not corpus.folds or settings.by == "random":
        return np.full(len(corpus), _TRAIN)
    last = natural_order(corpus.folds)[-1]
    notes.append(f"The test part is the last fold, '{last}'.")
    parts = np.array([_TEST if fold == last else _TRAIN for fold in corpus.folds])
    notes += overlaps(corpus, [PARTS[part] for part in parts], "fold")
    return parts


def _carve(
    ties: Ties,
    parts: np.ndarray,
    shares: dict[int, float],
    settings: SplitSettings,
    rng: np.random.Generator,
    notes: list[str],
) -> None:
    """Deal the training rows, in place, into the parts that `shares` names."""
    corpus = ties.corpus
    rows = np.flatnonzero(parts == _TRAIN)
    labels = np.asarray(corpus.labels)[rows]
    _require_both_classes(corpus, labels, "the training part, without copies of held-out rows,")
    wanted = np.array(list(shares.values())) / sum(shares.values())
    group, unit = ties.groups(rows, settings.by, parts=len(shares), smallest_share=wanted.min())
    notes += grouping_notes(corpus, settings, unit)
    counts = dealing.class_counts(group, labels)
    for name, holders in zip(CLASSES, np.count_nonzero(counts, axis=0), strict=True):
        if holders < len(shares):
            mend = "give a split column" if unit == "rows" else f"set split.by=random to let {unit} overlap"
            raise DataError(
                f"{corpus.source}: too few {unit} to put both classes in each of "
                f"{', '.join(PARTS[part] for part in shares)}. The {name} class needs {len(shares)} separate "
                f"{unit} and has {holders} (copies count as one). "
                f"Add {unit}, set split.validation=0, or {mend}."
            )
    dealt = dealing.deal(counts, wanted, rng)[group]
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
    larger = counts.argmax()
    surplus = np.ptp(counts)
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
