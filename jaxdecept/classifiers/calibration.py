"""From a model's scores to honest probabilities, going by rows that it was not fitted on.

The log-odds of deception are `slope * (score - middle)`. The slope changes no decision and no ranking. It is
near 0, so that the model says about a half, until the held-out rows show that the scores tell something.

The middle moves only to balance uneven classes. Class weights do not do that for a forest or a linear model
on n-grams, which learns each row of the rare class by heart and then calls new rows by the common class.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxdecept.classifiers.protocol import Task
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Ties

_FOLDS = 5
_ENOUGH = 1000  # independent rows of each class; further folds would hardly change two numbers
_EVEN_SHARE = 0.45  # with this share in the rarer class, a middle would add more noise than it removes
_LEAST_SLOPE = 0.01
_ROUNDING = 1e-6  # scores this near 0 are rounding errors, which no slope may magnify
# The sizes that a typical row's log-odds may have, and a half-Cauchy prior over these steps of a log scale.
_SIZES = np.geomspace(0.01, 100, 160)
_PRIOR = _SIZES / (1 + _SIZES**2)

# Fits on the first rows, given as indices, and scores the second: higher is more deceptive.
FitAndScore = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Calibration(NamedTuple):
    """`slope * (score - middle)` is the log-odds of deception."""

    slope: float = 1.0
    middle: float = 0.0

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * (scores - self.middle))

    def folded_into(self, kernel: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
        """A linear model's weights, changed so that it gives log-odds."""
        return {"kernel": self.slope * kernel, "bias": self.slope * (bias - self.middle)}


class HeldOut(NamedTuple):
    """Scores of a model's training rows, each from a fit without its inner fold."""

    scores: np.ndarray  # [N], NaN where a row was not scored
    labels: np.ndarray
    groups: np.ndarray  # as `groups_of` gives them

    def where(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(self.scores[rows], self.labels[rows], self.groups[rows])

    def separation(self) -> float:
        """How well the scores part the classes, whatever their scale: their correlation with the labels."""
        scores, labels, _ = self.where(~np.isnan(self.scores))
        return float(np.corrcoef(scores, labels)[0, 1]) if len(scores) and np.ptp(scores) else 0.0

    def calibration(self, *, class_weights: bool) -> Calibration:
        """The calibration that the scores support. Without any, nothing is changed.

        The middle stays at 0, so that no decision changes, unless `class_weights` is set and the classes are
        uneven.
        """
        scores, labels, groups = self.where(~np.isnan(self.scores))
        if not len(scores):
            return Calibration()
        middle = _balancing_middle(scores, labels) if class_weights and is_uneven(labels) else 0.0
        slope = supported_slope(scores - middle, labels, groups, class_weights=class_weights)
        return Calibration(slope, middle)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.asarray(log_odds, np.float64)))


def is_uneven(labels: np.ndarray) -> bool:
    """Whether one class is so much rarer that decisions would lean to the other."""
    return bool(np.bincount(labels, minlength=2).min() < _EVEN_SHARE * len(labels))


def can_hold_out(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels, minlength=2).min() >= 2)


def class_balance(labels: np.ndarray) -> np.ndarray:
    """[N] weights with a mean of 1, under which the classes weigh the same."""
    return len(labels) / (2 * np.bincount(labels)[labels])


def held_out_scores(labels: np.ndarray, groups: np.ndarray, fit_and_score: FitAndScore, seed: int) -> HeldOut:
    """The scores on `inner_folds` of a model that is cheap to fit. A large corpus needs only some folds."""
    held_out = HeldOut(np.full(len(labels), np.nan), labels, groups)
    if not can_hold_out(labels):
        return held_out
    folds = inner_folds(labels, groups, seed)
    for fold in range(folds.max() + 1):
        inside = folds == fold
        held_out.scores[inside] = fit_and_score(np.flatnonzero(~inside), np.flatnonzero(inside))
        so_far = held_out.where(folds <= fold)
        if np.bincount(so_far.labels, _row_worth(*so_far)).min() >= _ENOUGH:
            break
    return held_out


def supported_slope(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, *, class_weights: bool, candidates: int = 1
) -> float:
    """The factor, above 0, that makes log-odds of held-out scores, and claims no more than they show.

    It averages the predictions of all slopes, each by its posterior probability, and gives the one slope
    that comes nearest to that average. Beforehand it is as likely as not that the scores tell nothing.

    Args:
        scores: [N] above 0 for deceptive.
        labels: [N] 1 for deceptive.
        groups: [N] as `groups_of` gives them. Rows of one group may count for little more than one.
        class_weights: Whether the probabilities are those of even classes.
        candidates: Among how many models these same rows chose this one, as they do among epochs. The best
            of many looks good by luck, so the odds that it tells something are divided by their number.
    """
    if not (np.abs(scores) > _ROUNDING).any():
        return _LEAST_SLOPE
    scores = np.asarray(scores, np.float64)
    worth = _row_worth(scores, labels, groups)
    totals = np.bincount(labels, worth, minlength=2)
    if class_weights and totals.all():  # each class gets their harmonic mean, which is as much evidence
        worth = worth * 2 * totals[1 - labels] / totals.sum()
    slopes = _SIZES / np.sqrt(np.average(scores**2, weights=worth))
    margins = np.abs(scores)
    wrong_margins = worth @ (margins * ((scores > 0) != labels))

    # Slope 0 comes first. A slope's doubt is the margin that it expects to be wrong.
    losses = []
    doubts = []
    for slope in 0, *slopes:
        odds_against = np.exp(-slope * margins)
        losses.append(worth @ np.log1p(odds_against) + slope * wrong_margins)
        doubts.append(worth @ (margins * odds_against / (1 + odds_against)))
    prior = np.append(candidates, _PRIOR / _PRIOR.sum())
    posterior = prior * np.exp(min(losses) - np.array(losses))
    # The slope with the least cross-entropy against the averaged predictions is the one with their doubt.
    doubt = np.average(doubts, weights=posterior)
    return float(np.interp(-doubt, np.negative(doubts[1:]), slopes))


def groups_of(task: Task, rows: np.ndarray) -> np.ndarray:
    """A number for each of the rows, equal where a split keeps them together, as it does a speaker's."""
    ties = task.ties or task.shared.once(("ties", task.corpus), lambda: Ties(task.corpus, listen=False))
    return ties.groups(rows, "speaker", parts=_FOLDS, smallest_share=1 / _FOLDS).numbers


def inner_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """[N] a fold from 0 for each row, with both classes in each. Each class needs two rows.

    Groups stay whole, unless a class is all in one: a row whose speaker the model knows would score nearly
    as well as a training row.
    """
    if np.count_nonzero(dealing.class_counts(groups, labels), axis=0).min() < 2:
        groups = np.arange(len(labels))
    counts = dealing.class_counts(groups, labels)
    count = min(_FOLDS, np.count_nonzero(counts, axis=0).min())
    return dealing.deal(counts, np.full(count, 1 / count), np.random.default_rng(seed))[groups]


def _row_worth(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[N] how much of an independent observation each row is: one over its group's design effect.

    A speaker whose rows all have one label and one score is a single observation, however many they are.
    Rows count in full where their group has both classes in the usual shares, or where scores do not go
    by the group.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    surprises = labels - labels.mean()
    if not surprises.any():
        return 1 / np.bincount(groups)[groups]
    label_effects = np.bincount(groups, surprises) ** 2 / np.bincount(groups, surprises**2)
    group_means = np.bincount(groups, scores) / np.bincount(groups)
    share_between_groups = group_means[groups].var() / scores.var() if np.ptp(scores) else 1
    return 1 / (1 + share_between_groups * np.maximum(label_effects - 1, 0))[groups]


def _balancing_middle(scores: np.ndarray, labels: np.ndarray) -> float:
    """The score at which even classes would be equally likely, by Platt's scaling."""
    from sklearn.linear_model import LogisticRegression

    platt = LogisticRegression(class_weight="balanced").fit(scores[:, None], labels)
    slope = platt.coef_[0, 0]
    if slope < _LEAST_SLOPE:  # the scores tell nothing, and the fitted line may never cross 0.5
        return float(scores[labels == 0].mean() + scores[labels == 1].mean()) / 2
    return float(-platt.intercept_[0] / slope)
