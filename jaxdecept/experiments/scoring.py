"""From a corpus and its predictions to scores and tables."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, write_table
from jaxdecept.errors import DataError

log = logging.getLogger(__name__)


def usable_rows(
    corpus: Corpus, columns: Collection[str], *, skip_bad_audio: bool
) -> tuple[Corpus, dict[str, str]]:
    """Check any audio in `columns` before long work. Gives the rows to use, and why ids were skipped."""
    corpus.require(*columns, purpose="this model")
    if "audio" not in columns:
        return corpus, {}
    if not skip_bad_audio:
        corpus.check_audio()
        return corpus, {}
    problems = corpus.audio_problems(decode=True)
    if len(problems) == len(corpus):
        raise DataError(f"{corpus.source} has no usable audio. The first row: {problems[0]}")
    skipped = {corpus.ids[row]: problem for row, problem in problems.items()}
    for name, problem in skipped.items():
        log.warning("Skipping '%s': %s", name, problem)
    return corpus.take([row for row in range(len(corpus)) if row not in problems]), skipped


def score_heads(test: Corpus, heads: dict[str, np.ndarray]) -> dict[str, Any]:
    """The main head's scores under "test", with their intervals, and any other head's beside them."""
    assert test.labels is not None
    speakers = test.speakers and [
        name or f" {row}" for row, name in enumerate(test.speakers)
    ]  # blanks differ
    others = {f"test_{name}": metrics.score(test.labels, p) for name, p in heads.items() if name != "main"}
    return {
        "test": metrics.score(test.labels, heads["main"]),
        "test_intervals": metrics.intervals(test.labels, heads["main"], speakers),
        "test_majority_accuracy": float(np.bincount(test.labels).max() / len(test)),
    } | others


def write_predictions(path: Path | None, corpus: Corpus, p_deceptive: np.ndarray) -> None:
    write_table(
        path, {"id": corpus.ids, "p_deceptive": p_deceptive, "prediction": metrics.decide(p_deceptive)}
    )
