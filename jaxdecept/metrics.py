"""Scores of predicted probabilities against labels. Deceptive is the positive class."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

_RESAMPLES = 2000
_SIGN_FLIPS = 10_000
_ROUNDING = 1e-9


def decide(p_deceptive: np.ndarray) -> np.ndarray:
    """1 where deceptive is the likelier class."""
    return (np.asarray(p_deceptive) > 0.5).astype(np.int64)


def score(labels: np.ndarray, p_deceptive: np.ndarray) -> dict[str, float | None]:
    """Fractions by name, and the count `n`. An undefined metric is None."""
    counts = np.bincount(_outcomes(labels, p_deceptive), minlength=4)
    values = _from_counts(counts) | {"auc": _auc(np.asarray(labels), np.asarray(p_deceptive))}
    return {"n": len(labels)} | {name: None if np.isnan(x) else float(x) for name, x in values.items()}


def intervals(
    labels: np.ndarray, p_deceptive: np.ndarray, speakers: Sequence[str] | None = None
) -> dict[str, list[float] | None]:
    """95% intervals of every metric but the AUC.

    Rows of one speaker are alike, so speakers are resampled. A handful of speakers can agree by luck,
    so rows are resampled too. A handful of rows can as well, so the interval covers the exact binomial one
    beside those two. `p_deceptive` may go over the rows several times, once for each seed; a row's repeats
    count as one row.
    """
    if not len(labels):
        return dict.fromkeys(_from_counts(np.zeros(4)))
    random = np.random.default_rng(0)
    outcomes = _outcomes(np.resize(labels, len(p_deceptive)), p_deceptive)
    shares = np.bincount(outcomes, minlength=4) / len(outcomes)
    draws = [_from_counts(random.multinomial(len(labels), shares, _RESAMPLES))]
    if speakers is not None:
        speaker = np.resize(_numbered(speakers), len(outcomes))
        counts = np.bincount(4 * speaker + outcomes, minlength=4 * speaker.max() + 4).reshape(-1, 4)
        # Speakers with equal counts are drawn as one kind, so the time does not grow with their number.
        kinds, alike = np.unique(counts, axis=0, return_counts=True)
        draws.append(_from_counts(random.multinomial(len(counts), alike / len(counts), _RESAMPLES) @ kinds))

    binomial = _binomial_intervals(shares * len(labels))

    def span(name: str) -> list[float] | None:
        ends = [np.nanquantile(d[name], [0.025, 0.975]) for d in draws if not np.isnan(d[name]).all()]
        if not ends:
            return None
        ends += binomial[name]
        return [float(np.min(ends)), float(np.max(ends))]

    return {name: span(name) for name in draws[0]}


def roc(labels: np.ndarray, p_deceptive: np.ndarray) -> np.ndarray:
    """[2, thresholds] the shares of truthful and of deceptive rows at or above each falling threshold."""
    distinct, ranks = np.unique(-np.asarray(p_deceptive), return_inverse=True)
    counts = [np.bincount(1 + ranks[labels == label], minlength=1 + len(distinct)) for label in (0, 1)]
    return np.array([np.cumsum(own) / max(own.sum(), 1) for own in counts])


def paired_p_value(gains: np.ndarray, speakers: Sequence[str]) -> float:
    """The two-sided p that two models are alike, from each row's gain, by flipping whole speakers' signs."""
    totals = np.bincount(_numbered(speakers), gains)
    totals = totals[np.abs(totals) > _ROUNDING]
    if 2 ** len(totals) <= _SIGN_FLIPS:
        signs: Iterable = itertools.product((1, -1), repeat=len(totals))
    else:
        random = np.random.default_rng(0)
        draws = (1 - 2 * random.integers(2, size=len(totals)) for _ in range(_SIGN_FLIPS - 1))
        signs = itertools.chain([np.ones(len(totals))], draws)
    return float(np.mean([abs(totals @ each) >= abs(totals.sum()) - _ROUNDING for each in signs]))


def _binomial_intervals(counts: np.ndarray) -> dict[str, list[np.ndarray]]:
    """For each defined metric, from [4] counts of outcomes: intervals that its own must cover."""
    tn, fp, fn, tp = counts
    values = _from_counts(counts)
    # No metric is surer than a share of all the rows, and some rest on fewer.
    found = {
        name: [_clopper_pearson(np.nan_to_num(x) * counts.sum(), counts.sum())] for name, x in values.items()
    }
    recalls = np.array([_clopper_pearson(tp, tp + fn), _clopper_pearson(tn, tn + fp)])
    found["recall"].append(recalls[0])
    found["precision"].append(_clopper_pearson(tp, tp + fp))
    hits = _clopper_pearson(tp, tp + fp + fn)
    found["f1"].append(2 * hits / (1 + hits))
    if not np.isnan(values["uar"]):  # the two classes' margins add in squares (Zou and Donner 2008)
        margins = np.hypot(*(recalls - [[tp / (tp + fn)], [tn / (tn + fp)]])) / 2
        found["uar"].append((values["uar"] + margins * [-1, 1]).clip(0, 1))
    return found


def _clopper_pearson(hits: float, trials: float) -> np.ndarray:
    from scipy.special import betaincinv

    misses = trials - hits
    low = betaincinv(hits, misses + 1, 0.025) if hits > _ROUNDING else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses > _ROUNDING else 1.0
    return np.array([low, high])


def _numbered(speakers: Sequence[str]) -> np.ndarray:
    """A number for each speaker, and one of its own for each row that names none."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(speakers)])


def _outcomes(labels: np.ndarray, p_deceptive: np.ndarray) -> np.ndarray:
    """0 true negative, 1 false positive, 2 false negative, 3 true positive."""
    return 2 * np.asarray(labels, np.int64) + decide(p_deceptive)


def _from_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """[..., 4] counts of outcomes to metrics, NaN where undefined."""
    tn, fp, fn, tp = np.moveaxis(counts.astype(np.float64), -1, 0)
    with np.errstate(invalid="ignore"):
        recall = tp / (tp + fn)
        f1 = 2 * tp / (2 * tp + fp + fn)
        return {
            "accuracy": (tp + tn) / (tp + tn + fp + fn),
            "uar": (recall + tn / (tn + fp)) / 2,
            "macro_f1": (f1 + 2 * tn / (2 * tn + fp + fn)) / 2,
            "precision": tp / (tp + fp),
            "recall": recall,
            "f1": f1,
        }


def _auc(labels: np.ndarray, p_deceptive: np.ndarray) -> np.ndarray:
    """The share of deceptive-truthful pairs in the right order; ties count half."""
    truthful = np.sort(p_deceptive[labels == 0])
    deceptive = p_deceptive[labels == 1]
    wins = np.searchsorted(truthful, deceptive, "left") + np.searchsorted(truthful, deceptive, "right")
    return np.asarray(wins.mean() / (2 * len(truthful)) if len(truthful) and len(deceptive) else np.nan)
