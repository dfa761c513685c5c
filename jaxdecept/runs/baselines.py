"""What can be scored with no model: the commoner class, a row's length, or one column of metadata."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus, Split, clip_durations

MAJORITY = "the commoner class"
FEW_VALUES = 12  # a column with more numbers than this is a measure and not a set of groups
_LEAST_LEAF = 0.05  # of the training rows


class Baseline(NamedTuple):
    name: str
    is_label: bool  # whether it reads the label under another name
    p: np.ndarray  # its probability of deceptive for each test row, once for each seed

    def scores(self, labels: np.ndarray) -> dict[str, Any]:
        scores = metrics.score(np.resize(labels, len(self.p)), self.p)
        return {"name": self.name, "is_label": self.is_label} | scores


def fit_baselines(corpus: Corpus, splits: Sequence[Split], *, with_audio: bool) -> list[Baseline]:
    """Each is fitted on each split's training rows, and predicts the test rows, split after split."""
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

    baselines = []
    for name, values in columns.items():
        guess = _by_thresholds if values.dtype == float else _by_group
        p = np.concatenate([guess(values, labels, split) for split in splits])
        is_label = name.startswith("column") and _is_label(values, labels)
        baselines.append(Baseline(name, is_label, p))
    return baselines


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
    """A tree of depth two with balanced classes. To import scikit-learn's takes over a second."""
    values = np.where(np.isnan(values), np.inf, values)
    order = split.train[np.argsort(values[split.train], kind="stable")]
    known = values[order]
    classes = np.eye(2)[labels[order]]
    below = np.cumsum(np.vstack([[0, 0], classes / np.maximum(classes.sum(0), 1)]), axis=0)
    least = math.ceil(_LEAST_LEAF * len(order))

    def cuts(first: int, last: int, depth: int) -> list[int]:
        """Where the sorted rows from `first` up to `last` are cut, for the least Gini impurity."""
        places = np.arange(first + least, last - least + 1)
        places = places[known[places - 1] < known[places]]
        if not (depth and len(places)):
            return []
        sides = np.array([below[places] - below[first], below[last] - below[places]])
        best = int(places[np.argmin((sides.prod(2) / sides.sum(2)).sum(0))])
        return [*cuts(first, best, depth - 1), best, *cuts(best, last, depth - 1)]

    edges = np.array([0, *cuts(0, len(order), 2), len(order)])
    leaves = np.diff(below[edges], axis=0)
    lower, upper = known[edges[1:-1] - 1], known[edges[1:-1]]
    thresholds = np.where(np.isinf(upper), lower, (lower + upper) / 2)  # missing values sort last
    return (leaves[:, 1] / leaves.sum(1))[np.searchsorted(thresholds, values[split.test])]
