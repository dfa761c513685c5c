"""From a corpus and its predictions to scores: of its rows, of its subgroups, and of pooled groups."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.splitting.splits import natural_order
from jaxdecept.errors import DataError
from jaxdecept.runs.baselines import FEW_VALUES, Baseline
from jaxdecept.runs.row_groups import RowGroups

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
    return _scores(np.asarray(corpus.labels), heads, _sources(corpus))


def score_subgroups(corpus: Corpus, p_deceptive: np.ndarray) -> dict[str, dict[str, dict[str, Any]]]:
    """For each column with only a few values, the scores of each value's rows, with their intervals."""
    labels = np.asarray(corpus.labels)
    sources = _sources(corpus)
    by_seed = p_deceptive.reshape(-1, len(corpus))
    subgroups: dict[str, dict[str, dict[str, Any]]] = {}
    for column, cells in {"speaker": corpus.speakers, "fold": corpus.folds, **corpus.metadata}.items():
        values = set(cells or ())
        if not 1 < len(values) <= min(FEW_VALUES, len(corpus) - 1):
            continue
        subgroups[column] = {}
        array = np.array(cells, object)
        for value in natural_order(list(values)):
            inside = array == value
            heads = {"main": by_seed[:, inside].ravel()}
            subgroups[column][value] = _scores(labels[inside], heads, sources[inside])
    return subgroups


def score_groups(
    groups: RowGroups, heads: Mapping[str, np.ndarray], baselines: Sequence[Baseline], *, partly_trained: int
) -> dict[str, Any]:
    """As `score_heads`, with each group as one example, and with the `baselines` pooled in the same way.

    `partly_trained` counts the groups of which a model that scored some rows did not hold out all.

    A group whose rows have both labels has no right answer, and is left out. To part it by label would use
    the answer, and to take its majority would call a speaker who lied in 49% of the rows truthful.
    """
    common = groups.common(np.asarray(groups.corpus.labels).tolist())
    is_scored = np.array([label is not None for label in common], bool)
    labels = np.array([label for label in common if label is not None], int)
    firsts = np.array([rows[0] for rows in groups.members.values()], int)

    def pooled(p: np.ndarray) -> np.ndarray:
        return groups.pool(p)[:, is_scored].ravel()

    notes = groups.notes()
    if mixed := common.count(None):
        mend = "" if len(labels) else " Pool by a column whose rows share a label, such as the answer."
        notes.insert(0, f"Left out: {mixed} groups that hold both truthful and deceptive rows.{mend}")
    if partly_trained:
        notes.append(
            f"{partly_trained} groups lie on both sides of a split. Only held-out predictions are pooled, "
            "but a model may recognise a group by its other rows."
        )
    pooled_heads = {name: pooled(p) for name, p in heads.items()}
    return _scores(labels, pooled_heads, _sources(groups.corpus)[firsts[is_scored]]) | {
        "rows": int(groups.sizes[is_scored].sum()),
        "mixed_groups": mixed,
        "partly_trained_groups": partly_trained,
        "ungrouped_rows": groups.ungrouped,
        "baselines": [each._replace(p=pooled(each.p)).scores(labels) for each in baselines],
        "notes": notes,
    }


def _scores(labels: np.ndarray, heads: Mapping[str, np.ndarray], sources: np.ndarray) -> dict[str, Any]:
    scores = {
        "test" if name == "main" else f"test_{name}": metrics.score(np.resize(labels, len(p)), p)
        | {"n": len(labels)}
        for name, p in heads.items()
    }
    named = sources.tolist() if any(sources) else None
    return scores | {"test_intervals": metrics.intervals(labels, heads["main"], named)}


def _sources(corpus: Corpus) -> np.ndarray:
    """[N] what makes rows alike: their speaker or, failing that, a recording that they share, or else ""."""
    paths = [str(clip.path) for clip in corpus.clips or ()]
    if corpus.speakers is None and len(set(paths)) < len(paths):
        return np.array(paths, object)
    return np.array(corpus.speakers or [""] * len(corpus), object)
