"""The folds of a cross-validation, each as a split."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.data.splitting.splits import (
    Split,
    SplitSettings,
    grouping_notes,
    overlaps,
    require_splittable,
    split_around,
)
from jaxdecept.errors import DataError
from jaxdecept.settings import PositiveCount

_USUAL_FOLDS = 5


@dataclass(frozen=True)
class CrossvalSettings:
    """The `[crossval]` table: how many `folds` or of which kind, and with how many `seeds` to repeat them."""

    folds: Annotated[int, msgspec.Meta(ge=2)] | Literal["auto", "official", "leave-one-speaker-out"] = "auto"
    seeds: PositiveCount = 1


def assign_folds(
    corpus: Corpus, how: int | str, split: SplitSettings, seed: int, ties: Ties | None = None
) -> tuple[list[str], list[str]]:
    """Each row's fold, and notes for a reader of the scores. `how` is `crossval.folds`."""
    require_splittable(corpus)
    ties = ties or Ties(corpus)
    if count := _dealt_count(corpus, how, split):
        if split.by == "speaker":
            ties.refuse_unknown_speakers()
        folds, unit = _dealt(ties, count, split.by, seed)
        return [str(1 + fold) for fold in folds], grouping_notes(corpus, split, unit)
    column = "speaker" if how == "leave-one-speaker-out" else "fold"
    values = ties.speakers if column == "speaker" else corpus.folds
    if not values or "" in values or len(set(values)) < 2:
        raise DataError(
            f"{corpus.source}: {how} folds need a {column} in every row, and two or more of them. "
            f"Pass --column {column}=NAME, or a number to --folds."
        )
    notes = [] if corpus.speakers else ["There is no speaker column, so speakers may be in several folds."]
    return list(values), notes + overlaps(corpus, values, column)


def _dealt_count(corpus: Corpus, how: int | str, split: SplitSettings) -> int | None:
    """How many folds are dealt from the seed; None if a column gives them."""
    if how == "auto" and not (corpus.folds and split.by == "speaker"):
        return _USUAL_FOLDS
    return how if isinstance(how, int) else None


def split_fold(
    corpus: Corpus, folds: list[str], fold: str, settings: SplitSettings, seed: int, ties: Ties | None = None
) -> Split:
    """Test on all of one fold. The other rows, less any copies of its rows, train and validate."""
    return split_around(ties or Ties(corpus), np.array(folds) == fold, settings, seed)


def _dealt(ties: Ties, count: int, by: str, seed: int) -> tuple[np.ndarray, str]:
    """A fold from 0 for each row, and what was dealt whole."""
    group, unit = ties.groups(np.arange(len(ties.corpus)), by, parts=count, smallest_share=1 / count)
    counts = dealing.class_counts(group, np.asarray(ties.corpus.labels))
    if (fewest := np.count_nonzero(counts, axis=0).min()) < count:
        raise DataError(
            f"{ties.corpus.source}: {count} folds need {count} separate {unit} of each class, and one class "
            f"has {fewest} (copies count as one). Lower --folds, or add {unit}."
        )
    return dealing.deal(counts, np.full(count, 1 / count), np.random.default_rng(seed))[group], unit
