"""What can be scored with no model: the commoner class, a row's length, or one column of metadata."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, Split, clip_durations

MAJORITY = "the commoner class"
FEW_VALUES = 12  # a column with more numbers than this is a measure and not a set of groups


def baseline_scores(corpus: Corpus, splits: Sequence[Split], *, with_audio: bool) -> list[dict[str, Any]]:
    """Each baseline's scores, fitted on each split's training rows and pooled over the test rows."""
    labels = np.asarray(corpus.labels)
    columns = {MAJORITY: np.full(len(corpus), "")}
    if corpus.texts:
        columns["length in words"] = np.array([len(text.split()) for text in corpus.texts], float)
    if corpus.clips and with_audio:
        columns["length in seconds"] = clip_durations(corpus.clips)
    if corpus.speakers:
        speakers = np.array(corpus.speakers, object)
        if any(set(speakers[split.train]) & set(speakers[split.test]) - {""} for split in splits):
            columns["the speaker's name"] = speakers
    columns |= {f"column '{name}'": _numbers_or_groups(cells) for name, cells in corpus.metadata.items()}

    tested = np.concatenate([split.test for split in splits])
    scores = []
    for name, values in columns.items():
        guess = _by_thresholds if values.dtype == float else _by_group
        p = np.concatenate([guess(values, labels, split) for split in splits])
        is_label = name.startswith("column") and _is_label(values, labels)
        scores.append({"name": name, "is_label": is_label} | metrics.score(labels[tested], p))
    return scores


def _numbers_or_groups(cells: Sequence[str]) -> np.ndarray:
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return np.array(cells, object)
    return numbers.clip(-1e30, 1e30) if len(set(cells)) > FEW_VALUES else np.array(cells, object)


def _is_label(values: np.ndarray, labels: np.ndarray) -> bool:
    """A few groups, each wholly of one class."""
    groups = len(set(values))
    return groups <= min(FEW_VALUES, len(values) // 4) and groups == len(
        set(zip(values, labels, strict=True))
    )


def _by_group(values: np.ndarray, labels: np.ndarray, split: Split) -> np.ndarray:
    """The class that leans to each group; the commoner class for a new or even group."""
    group = np.unique(values, return_inverse=True)[1]
    truthful, deceptive = (
        np.bincount(group[split.train][labels[split.train] == c], minlength=group.max() + 1) for c in (0, 1)
    )
    leaning = (deceptive * truthful.sum() - truthful * deceptive.sum())[group[split.test]]
    return np.where(leaning == 0, deceptive.sum() > truthful.sum(), leaning > 0).astype(float)


def _by_thresholds(values: np.ndarray, labels: np.ndarray, split: Split) -> np.ndarray:
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=0.05, class_weight="balanced", random_state=0)
    return tree.fit(values[split.train, None], labels[split.train]).predict_proba(values[split.test, None])[
        :, 1
    ]
