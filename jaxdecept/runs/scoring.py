"""From a corpus and its predictions to scores and tables."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, CorpusSource, read_corpus, write_table
from jaxdecept.errors import DataError

log = logging.getLogger(__name__)


def usable_rows(
    corpus: CorpusSource, columns: Collection[str], *, skip_bad_audio: bool
) -> tuple[Corpus, dict[str, str]]:
    """Check any audio in `columns` before long work. Gives the rows to use, and why ids were skipped."""
    corpus = read_corpus(corpus)
    corpus.require(*columns, purpose="this work")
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


def score_heads(corpus: Corpus, heads: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The main head's scores under "test", with their intervals, and any other head's beside them.

    The heads may cover the corpus several times over, once for each seed.
    """
    labels = np.asarray(corpus.labels)
    scores = {
        "test" if name == "main" else f"test_{name}": metrics.score(np.resize(labels, len(p)), p)
        | {"n": len(corpus)}
        for name, p in heads.items()
    }
    return scores | {"test_intervals": metrics.intervals(labels, heads["main"], _sources(corpus))}


def _sources(corpus: Corpus) -> Sequence[str] | None:
    """What makes rows alike: their speaker or, failing that, a recording that they share."""
    paths = [str(clip.path) for clip in corpus.clips or ()]
    if corpus.speakers is None and len(set(paths)) < len(paths):
        return paths
    return corpus.speakers


def write_predictions(path: Path | None, ids: Sequence[str], p_deceptive: np.ndarray, **more: Any) -> None:
    write_table(
        path, {"id": ids, "p_deceptive": p_deceptive, "prediction": metrics.decide(p_deceptive)} | more
    )
