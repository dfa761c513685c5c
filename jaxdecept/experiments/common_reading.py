"""One corpus, read for several runs that each remember the columns and labels of their own table."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Corpus, CorpusSource, Reading, read_corpus
from jaxdecept.data.tables.reading import name_key
from jaxdecept.errors import DataError
from jaxdecept.experiments.evaluation import is_own_data
from jaxdecept.runs.run_folder import RunFolder


def read_for_runs(runs: Sequence[Path], source: CorpusSource, options: Mapping[str, Any]) -> list[Corpus]:
    """The corpus for each run. `options` are further arguments of `read_corpus`.

    It is read again only for a run that would understand it in another way. A run that was trained on this
    corpus knows it best: that run keeps its own reading, by which it finds its training rows, and the runs
    that were not trained on it follow.

    Raises:
        DataError: No run can read it, or the runs would give one label opposite meanings.
    """
    memories = [RunFolder(run).read_reading() for run in runs]
    readings: list[Corpus] = []  # the distinct ones
    outcomes: list[Corpus | DataError] = []  # of each run
    for number, memory in enumerate(memories):
        if memory in memories[:number]:
            outcomes.append(outcomes[memories.index(memory)])
            continue
        corpus = next((earlier for earlier in readings if memory and _fits(earlier, memory)), None)
        try:
            corpus = corpus or read_corpus(source, like=memory, **options)
        except DataError as error:
            outcomes.append(error)
            continue
        corpus = next((earlier for earlier in readings if earlier.reading == corpus.reading), corpus)
        if corpus not in readings:
            readings.append(corpus)
        outcomes.append(corpus)
    if isinstance(outcomes[0], DataError) and not readings:
        raise outcomes[0]
    chosen = [readings[0] if isinstance(outcome, DataError) else outcome for outcome in outcomes]
    if len(readings) > 1:
        is_own = list(map(_was_trained_on, runs, chosen))
        if any(is_own):
            best = chosen[is_own.index(True)]
            chosen = [corpus if own else best for corpus, own in zip(chosen, is_own, strict=True)]
        _refuse_opposite_meanings(chosen)
    return chosen


def _fits(corpus: Corpus, memory: Reading) -> bool:
    """Whether `memory` says nothing against the way in which the corpus was read."""
    reading = corpus.reading
    if reading is None:
        return True
    names = [*reading.columns.values(), *corpus.metadata]
    header = {name_key(part) for name in names for part in name.split("+")}
    for ours, theirs in memory.columns.items():
        is_in_header = header.issuperset(map(name_key, theirs.split("+")))
        if is_in_header and name_key(theirs) != name_key(reading.columns.get(ours, "")):
            return False
    return _agree(reading, memory)


def _agree(one: Reading, other: Reading) -> bool:
    return all(other.labels.get(value, label) == label for value, label in one.labels.items())


def _was_trained_on(run: Path, corpus: Corpus) -> bool:
    folder = RunFolder(run)
    return is_own_data(corpus, folder.read_rows(), make_classifier(folder.read_config()).columns)


def _refuse_opposite_meanings(corpora: Sequence[Corpus]) -> None:
    readings = [corpus.reading for corpus in dict.fromkeys(corpora) if corpus.reading]
    for one, other in itertools.combinations(readings, 2):
        if one.columns.get("label") == other.columns.get("label") and not _agree(one, other):
            raise DataError(
                f"These runs remember opposite meanings for the labels of {corpora[0].source}. "
                "Give --deceptive the value that means deceptive, or write its labels as words."
            )
