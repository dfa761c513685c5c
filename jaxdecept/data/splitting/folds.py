"""The folds of a cross-validation, each as a split."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splitting import groups
from jaxdecept.data.splitting.splits import Split, SplitSettings, overlaps, split_corpus
from jaxdecept.errors import DataError
from jaxdecept.settings import PositiveCount

_USUAL_FOLDS = 5


@dataclass(frozen=True)
class CrossvalSettings:
    folds: Annotated[int, msgspec.Meta(ge=2)] | Literal["auto", "official", "leave-one-speaker-out"] = "auto"
    seeds: PositiveCount = 1


def assign_folds(
    corpus: Corpus, how: int | str, split: SplitSettings, seed: int
) -> tuple[list[str], list[str]]:
    """Each row's fold, and notes for a reader of the scores."""
    if how == "auto":
        how = "official" if corpus.folds and split.by == "speaker" else _USUAL_FOLDS
    if isinstance(how, int):
        folds = _dealt(corpus, how, by_speaker=split.by == "speaker", seed=seed)
    else:
        column, values = ("fold", corpus.folds) if how == "official" else ("speaker", corpus.speakers)
        if not values or "" in values or len(set(values)) < 2:
            raise DataError(
                f"{corpus.source}: {how} folds need a {column} in every row, and two or more of them. "
                f"Pass --column {column}=NAME, or a number to --folds."
            )
        folds = list(values)
    notes = [] if corpus.speakers else ["There is no speaker column, so speakers may be in several folds."]
    return folds, notes + overlaps(dataclasses.replace(corpus, texts=None), folds, "fold")


def split_fold(corpus: Corpus, folds: list[str], fold: str, settings: SplitSettings, seed: int) -> Split:
    """Test on all of one fold. The other rows, less any copies of its long texts, train and validate."""
    in_test = np.array(folds) == fold
    texts = groups.text_keys(corpus.texts or [""] * len(corpus))
    tested = {text for text, held in zip(texts, in_test, strict=True) if text and held}
    rest = np.flatnonzero(~in_test & [text not in tested for text in texts])
    others = dataclasses.replace(corpus.take(rest), splits=None, folds=None)
    if settings.train_on_validation:
        settings = dataclasses.replace(settings, validation=0)
    inner = split_corpus(others, settings, seed, with_test=False)
    return Split(rest[inner.train], rest[inner.validation], np.flatnonzero(in_test), inner.notes)


def _dealt(corpus: Corpus, count: int, *, by_speaker: bool, seed: int) -> list[str]:
    speakers = corpus.speakers if by_speaker else None
    group = groups.join_rows(len(corpus), groups.text_keys(corpus.texts or ()), speakers or ())
    counts = groups.class_counts(group, np.asarray(corpus.labels))
    if (fewest := np.count_nonzero(counts, axis=0).min()) < count:
        unit = "speakers" if speakers else "rows"
        raise DataError(
            f"{corpus.source}: {count} folds need {count} separate {unit} of each class, and one class has "
            f"{fewest}. Lower --folds, or add {unit}."
        )
    dealt = groups.deal(counts, np.full(count, 1 / count), np.random.default_rng(seed))
    return [str(1 + fold) for fold in dealt[group]]
