"""Scoring a finished run on any labelled corpus."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.errors import DataError
from jaxdecept.runs.baselines import MAJORITY
from jaxdecept.runs.held_out import held_out, namesake_notes
from jaxdecept.runs.identity import describe_rows, match_rows
from jaxdecept.runs.run_folder import Row, RunFolder
from jaxdecept.runs.scoring import score_heads, usable_rows
from jaxdecept.runs.training import load

NOT_HELD_OUT = "Rows that the run was trained on are included: this is no held-out score."

_OWN_DATA = 0.1  # two corpora that share more of their rows than this do not do so by chance


def evaluate(
    run: str | Path,
    corpus: CorpusSource,
    *,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Scores in the form of metrics.json. Rows that the run did not hold out are left out and counted.

    Args:
        run: The folder of a finished run.
        corpus: Labelled rows, as anything that `read_corpus` takes.
        overrides: As in `load`.
        include_seen: Whether to score all rows, for a score that is not held out.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.

    Raises:
        DataError: The rows cannot be used, their labels contradict the run's, or none is held out.
        RunError: The folder is no finished run.
    """
    model = load(run, overrides)
    corpus = read_corpus(corpus, like=model.reading)
    corpus, skipped = usable_rows(corpus, [*model.columns, "label"], skip_bad_audio=skip_bad_audio)
    seen = RunFolder(run).read_seen()
    test = scored_rows(run, corpus, model.columns, include_seen=include_seen)
    notes = [NOT_HELD_OUT] if include_seen else []
    notes += namesake_notes(seen, test.speakers)
    facts = {"data": corpus.source, "left_out": len(corpus) - len(test), "skipped": skipped, "notes": notes}
    trained = [row.label for row in seen[0].rows if row.split == "train"]
    commoner = np.full(len(test), np.mean(trained) > 0.5, float)
    baseline = {"name": MAJORITY, "is_label": False} | metrics.score(np.asarray(test.labels), commoner)
    return score_heads(test, model.predict_heads(test)) | facts | {"baselines": [baseline]}


def scored_rows(run: str | Path, corpus: Corpus, columns: Collection[str], *, include_seen: bool) -> Corpus:
    """The run's test rows, in its own data; in other data, all but those that its training could give away.

    Raises:
        DataError: The labels contradict the run's own, or no row is held out.
    """
    seen = RunFolder(run).read_seen()
    recorded = seen[0].rows
    rows = describe_rows(corpus, [""] * len(corpus), columns)
    own = {index: recorded[match] for index, match in match_rows(rows, recorded).items()}
    _refuse_opposite_labels(run, corpus, own, len(recorded))
    if include_seen:
        return corpus
    is_held_out = held_out(seen, Ties(corpus, listen="audio" in columns), rows, columns)
    if not is_held_out.any():
        raise DataError(
            f"{run} was trained or validated on every row of {corpus.source}, or on its copy, recording or "
            "speaker. Give it other data, or add --include-seen for a score that is not held out."
        )
    return corpus.take(is_held_out)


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
