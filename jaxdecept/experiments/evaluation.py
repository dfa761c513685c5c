"""Scoring a finished run on any labelled corpus."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.errors import DataError
from jaxdecept.inputs.base import Shared
from jaxdecept.reports.wording import NOT_HELD_OUT
from jaxdecept.runs.baselines import MAJORITY, Baseline
from jaxdecept.runs.held_out import held_out, namesake_notes
from jaxdecept.runs.identity import describe_rows, match_rows
from jaxdecept.runs.row_groups import RowGroups, group_rows
from jaxdecept.runs.run_folder import Row, RunFolder, Seen
from jaxdecept.runs.scoring import score_groups, score_heads, score_subgroups, usable_rows
from jaxdecept.runs.training import load

_OWN_DATA = 0.1  # two corpora that share more of their rows than this do not do so by chance


def evaluate(
    run: str | Path,
    corpus: CorpusSource,
    *,
    by: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Scores in the form of metrics.json. Rows that the run did not hold out are left out and counted.

    Args:
        run: The folder of a finished run.
        corpus: Labelled rows, as anything that `read_corpus` takes.
        by: A column, as in `predict`. The scores of its groups then come under `["pooled"][by]`.
        overrides: As in `load`.
        include_seen: Whether to score all rows, for a score that is not held out.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.

    Raises:
        DataError: The rows cannot be used, their labels contradict the run's, or none is held out.
        RunError: The folder is no finished run.
    """
    model = load(run, overrides)
    data = ScoringData(read_corpus(corpus, like=model.reading), by, skip_bad_audio=skip_bad_audio)
    return score_run(model, run, RunFolder(run).read_seen(), data, include_seen=include_seen)


class _Usable(NamedTuple):
    """The rows of a corpus that a model can read."""

    ties: Ties
    rows: list[Row]
    skipped: dict[str, str]
    groups: RowGroups | None


class ScoringData:
    """A corpus to score runs on. Its audio is checked, and its rows are identified, once for all of them."""

    def __init__(self, corpus: Corpus, by: str | None, *, skip_bad_audio: bool) -> None:
        self.corpus = corpus
        self._by = by
        self._skip_bad_audio = skip_bad_audio
        self._shared = Shared()

    def usable(self, columns: Collection[str]) -> _Usable:
        """For a model that reads `columns`. Raises `DataError` if the corpus does not suit it."""
        self.corpus.require(*columns, "label", purpose="this run")
        ties, skipped, groups = self._shared.once("audio" in columns, lambda: self._checked(columns))
        rows = self._shared.once(frozenset(columns), lambda: _described(ties.corpus, columns))
        return _Usable(ties, rows, skipped, groups)

    def _checked(self, columns: Collection[str]) -> tuple[Ties, dict[str, str], RowGroups | None]:
        corpus, skipped = usable_rows(self.corpus, columns, skip_bad_audio=self._skip_bad_audio)
        groups = None if self._by is None else group_rows(corpus, self._by)
        return Ties(corpus, listen="audio" in columns), skipped, groups


def score_run(
    model: Classifier, run: str | Path, seen: list[Seen], data: ScoringData, *, include_seen: bool
) -> dict[str, Any]:
    """What `evaluate` gives, for the `model` in the folder `run`, which has `seen` these rows."""
    ties, rows, skipped, groups = data.usable(model.columns)
    corpus = ties.corpus
    is_scored = _scored_mask(run, seen, ties, rows, model.columns, include_seen=include_seen)
    test = corpus.take(is_scored)
    heads = model.predict_heads(test)
    trained = [row.label for row in seen[0].rows if row.split == "train"]
    commoner = Baseline(MAJORITY, False, np.full(len(test), np.mean(trained) > 0.5, float))
    notes = [NOT_HELD_OUT] if include_seen else []
    results = score_heads(test, heads) | {
        "data": corpus.source,
        "left_out": len(corpus) - len(test),
        "skipped": skipped,
        "notes": notes + namesake_notes(seen, test.speakers),
        "baselines": [commoner.scores(np.asarray(test.labels))],
        "subgroups": score_subgroups(test, heads["main"]),
    }
    if groups:
        partly = groups.common(is_scored.tolist()).count(None)
        pooled = score_groups(groups.take(is_scored), heads, [commoner], partly_trained=partly)
        results["pooled"] = {groups.by: pooled}
    return results


def scored_rows(run: str | Path, corpus: Corpus, columns: Collection[str], *, include_seen: bool) -> Corpus:
    """The run's test rows, in its own data; in other data, all but those that its training could give away.

    Raises:
        DataError: The labels contradict the run's own, or no row is held out.
    """
    seen = RunFolder(run).read_seen()
    ties = Ties(corpus, listen="audio" in columns)
    rows = _described(corpus, columns)
    return corpus.take(_scored_mask(run, seen, ties, rows, columns, include_seen=include_seen))


def is_own_data(corpus: Corpus, recorded: list[Row], columns: Collection[str]) -> bool:
    """Whether the corpus has too many of a run's `recorded` rows for chance."""
    try:
        corpus.require(*columns, "label", purpose="this run")
        rows = _described(corpus, columns)
    except DataError:  # whoever scores the corpus says why it cannot be used
        return False
    return len(match_rows(rows, recorded)) >= _OWN_DATA * min(len(corpus), len(recorded))


def _described(corpus: Corpus, columns: Collection[str]) -> list[Row]:
    return describe_rows(corpus, [""] * len(corpus), columns)


def _scored_mask(
    run: str | Path,
    seen: list[Seen],
    ties: Ties,
    rows: list[Row],
    columns: Collection[str],
    *,
    include_seen: bool,
) -> np.ndarray:
    corpus = ties.corpus
    recorded = seen[0].rows
    own = {index: recorded[match] for index, match in match_rows(rows, recorded).items()}
    _refuse_opposite_labels(run, corpus, own, len(recorded))
    if include_seen:
        return np.ones(len(corpus), bool)
    is_held_out = held_out(seen, ties, rows, columns)
    if not is_held_out.any():
        raise DataError(
            f"{run} was trained or validated on every row of {corpus.source}, or on its copy, recording or "
            "speaker. Give it other data, or add --include-seen for a score that is not held out."
        )
    return is_held_out


def _refuse_opposite_labels(run: str | Path, corpus: Corpus, own: Mapping[int, Row], recorded: int) -> None:
    """A few labels may have been corrected, and a few short texts of another corpus may match by chance."""
    labels = np.asarray(corpus.labels)
    opposite = [index for index, row in own.items() if row.label != labels[index]]
    if 2 * len(opposite) > len(own) >= _OWN_DATA * min(len(corpus), recorded):
        raise DataError(
            f"The labels of {corpus.source} contradict those that {run} was trained with, in {len(opposite)} "
            f"of the {len(own)} rows that both have, such as row {corpus.row_numbers[opposite[0]]}. "
            "Give --deceptive the value that means deceptive, as in training."
        )
