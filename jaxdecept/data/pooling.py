"""Several corpora as one, in which equal ids and speakers' names stay distinct."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from jaxdecept.data.corpus import Corpus, Features
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError

Cell = TypeVar("Cell")


def pool(corpora: Sequence[Corpus]) -> Corpus:
    """The rows of all, in order. The column `corpus` numbers them from 1, so reports show what it gives away.

    Texts, audio and other columns are kept where all have them.

    Raises:
        DataError: Only some have labels, splits or folds, or they share neither texts nor audio.
    """
    if len(corpora) == 1:
        return corpora[0]
    if not corpora:
        raise DataError("The list of corpora is empty. Give at least one.")
    for name in "label", "split", "fold":
        lacking = [corpus.source for corpus in corpora if getattr(corpus, f"{name}s") is None]
        if 0 < len(lacking) < len(corpora):
            raise DataError(
                f"{lacking[0]} has no '{name}' column, and the others that it is pooled with have one. "
                f'Add it, or ignore theirs with columns={{"{name}": ""}}.'
            )

    def joined(column: Callable[[Corpus], Iterable[Cell] | None]) -> list[Cell] | None:
        parts = [part for part in map(column, corpora) if part is not None]
        return list(chain.from_iterable(parts)) if len(parts) == len(corpora) else None

    numbers = [number for number, corpus in enumerate(corpora, start=1) for _ in corpus.ids]
    ids = chain.from_iterable(corpus.ids for corpus in corpora)
    shared = [name for name in corpora[0].metadata if all(name in corpus.metadata for corpus in corpora)]
    metadata = {name: [cell for corpus in corpora for cell in corpus.metadata[name]] for name in shared}
    pooled = Corpus(
        ids=map(_in_corpus, ids, numbers),
        texts=joined(lambda corpus: corpus.texts),
        clips=joined(lambda corpus: corpus.clips),
        features=_features(corpora),
        labels=joined(lambda corpus: corpus.labels),
        speakers=_speakers(corpora, numbers),
        splits=joined(lambda corpus: corpus.splits),
        folds=joined(lambda corpus: corpus.folds),
        metadata={"corpus": numbers} | metadata,
        source=" + ".join(corpus.source for corpus in corpora),
        reading=_common_reading(corpora),
    )
    if not (pooled.texts or pooled.clips or pooled.features):
        raise DataError(f"{pooled.source} share neither texts nor audio. Pool corpora of one kind.")
    return pooled


def as_in_its_corpus(name: str) -> str:
    """A pooled speaker's or row's name as its own corpus spells it."""
    return re.sub(r"( \(corpus \d+\))+$", "", name)


def _in_corpus(name: str, number: int) -> str:
    return name and f"{name} (corpus {number})"


def _speakers(corpora: Sequence[Corpus], numbers: Sequence[int]) -> list[str] | None:
    if not any(corpus.speakers for corpus in corpora):
        return None
    for corpus in corpora:
        if corpus.labels is not None:  # among the others' speakers, a split could no longer tell
            Ties(corpus, listen=False).refuse_unknown_speakers()
    names = chain.from_iterable(corpus.speakers or [""] * len(corpus) for corpus in corpora)
    return list(map(_in_corpus, names, numbers))


def _common_reading(corpora: Sequence[Corpus]) -> Reading | None:
    """How later tables are to be read, if all of these were read in one way."""
    readings = [corpus.reading for corpus in corpora if corpus.reading]
    if len(readings) < len(corpora) or any(other.columns != readings[0].columns for other in readings):
        return None
    meanings = [pair for reading in readings for pair in reading.labels.items()]
    if len(set(meanings)) > len(dict(meanings)):
        return None
    counts: Counter[str] = Counter()
    for reading in readings:
        counts.update(reading.label_counts)
    return Reading(readings[0].columns, labels=dict(meanings), label_counts=dict(counts))


def _features(corpora: Sequence[Corpus]) -> Features | None:
    tables = [corpus.features for corpus in corpora if corpus.features]
    if len(tables) < len(corpora):
        return None
    names = tables[0].names
    if any(set(table.names) != set(names) for table in tables):
        raise DataError("The pooled corpora have features of different names. Make them all in one way.")
    places = [{name: place for place, name in enumerate(table.names)} for table in tables]
    parts = [table.values[:, [at[name] for name in names]] for table, at in zip(tables, places, strict=True)]
    return Features(names, np.vstack(parts))
