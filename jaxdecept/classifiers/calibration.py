"""Where a scikit-learn model's scores part the classes evenly, found inside its training rows.

Class weights do not put that point at 0.5. A forest or a linear model on n-grams learns each row of the rare
class by heart whatever its weight, and then calls new rows by the common class. Scores of rows that the
model has not seen show how far off it is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxdecept.data import Corpus
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Ties

_FOLDS = 5
_EVEN_SHARE = 0.45  # with this share in the rarer class, an estimate would add more noise than it removes
_LEAST_SLOPE = 0.01

# Fits on the first rows, given as indices, and scores the second: higher is more deceptive.
FitAndScore = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Calibration(NamedTuple):
    """`slope * (score - middle)` is the log-odds of deception."""

    slope: float = 1.0
    middle: float = 0.0


def is_uneven(labels: np.ndarray) -> bool:
    """Whether one class is so much rarer that decisions would lean to the other."""
    return bool(np.bincount(labels, minlength=2).min() < _EVEN_SHARE * len(labels))


def calibrate(train: Corpus, fit_and_score: FitAndScore, *, seed: int, class_weights: bool) -> Calibration:
    """Platt's scaling of out-of-fold scores.

    The middle stays at 0, so that no decision changes, unless `class_weights` is set and the classes are
    uneven. With a single row in a class, nothing can be held out and nothing is changed.
    """
    from sklearn.linear_model import LogisticRegression

    labels = np.asarray(train.labels)
    if np.bincount(labels, minlength=2).min() < 2:
        return Calibration()
    moves = class_weights and is_uneven(labels)
    folds = _grouped_folds(train, seed) if moves else _plain_folds(labels)
    scores = np.zeros(len(labels))
    for fold in np.unique(folds):
        held_out = folds == fold
        scores[held_out] = fit_and_score(np.flatnonzero(~held_out), np.flatnonzero(held_out))

    platt = LogisticRegression(fit_intercept=moves, class_weight="balanced" if class_weights else None)
    platt.fit(scores[:, None], labels)
    slope = float(platt.coef_[0, 0])
    if not moves:
        return Calibration(max(slope, _LEAST_SLOPE))
    if slope < _LEAST_SLOPE:  # the scores tell nothing, and the fitted line may never cross 0.5
        between_classes = (scores[labels == 0].mean() + scores[labels == 1].mean()) / 2
        return Calibration(_LEAST_SLOPE, float(between_classes))
    return Calibration(slope, -float(platt.intercept_[0]) / slope)


def _grouped_folds(train: Corpus, seed: int) -> np.ndarray:
    """A fold for each row, keeping together what a split does, unless a class is all in one group.

    A row whose speaker the model knows would score nearly as well as a training row.
    """
    labels = np.asarray(train.labels)
    ties = Ties(train, listen=False)
    group = ties.groups(np.arange(len(train)), "speaker", parts=_FOLDS, smallest_share=1 / _FOLDS).numbers
    counts = dealing.class_counts(group, labels)
    count = min(_FOLDS, np.count_nonzero(counts, axis=0).min())
    if count < 2:
        return _plain_folds(labels)
    return dealing.deal(counts, np.full(count, 1 / count), np.random.default_rng(seed))[group]


def _plain_folds(labels: np.ndarray) -> np.ndarray:
    """A fold for each row: each class is cut, in its order, into equal runs."""
    sizes = np.bincount(labels)
    count = min(_FOLDS, sizes.min())
    folds = np.zeros(len(labels), int)
    for label, size in enumerate(sizes):
        folds[labels == label] = np.arange(size) * count // size
    return folds
