import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from jaxdecept import metrics


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=50)
    p = (0.3 * labels + 0.7 * random.random(50)).round(1)  # with ties
    guesses = p > 0.5
    assert metrics.score(labels, p) == pytest.approx(
        {
            "n": 50,
            "accuracy": reference.accuracy_score(labels, guesses),
            "uar": reference.balanced_accuracy_score(labels, guesses),
            "macro_f1": reference.f1_score(labels, guesses, average="macro"),
            "precision": reference.precision_score(labels, guesses),
            "recall": reference.recall_score(labels, guesses),
            "f1": reference.f1_score(labels, guesses),
            "auc": reference.roc_auc_score(labels, p),
        }
    )


def test_undefined_metrics_are_none():
    labels, p = np.zeros(3, int), np.full(3, 0.1)
    undefined = {name for name, value in metrics.score(labels, p).items() if value is None}
    assert undefined == {"uar", "macro_f1", "precision", "recall", "f1", "auc"}
    assert metrics.intervals(labels, p)["recall"] is None


def test_intervals_match_the_binomial_and_widen_when_speakers_differ():
    labels = np.arange(400) % 2
    p = np.where(np.arange(400) < 320, labels, 1 - labels)
    expected = pytest.approx(binomtest(320, 400).proportion_ci(method="wilson"), abs=0.006)
    assert metrics.intervals(labels, p)["accuracy"] == expected
    assert metrics.intervals(labels, p, [str(i % 5) for i in range(400)])["accuracy"] == expected
    low, high = metrics.intervals(labels, p, [str(i // 40) for i in range(400)])["accuracy"]
    assert high - low > 0.35


@pytest.mark.parametrize("rows", [4, 9, 30])
@pytest.mark.parametrize("wrong", [0, 1, 4])
def test_no_interval_is_narrower_than_the_binomial_one(rows, wrong):
    labels = np.arange(rows) % 2
    p = np.where(np.arange(rows) < wrong, 1 - labels, labels)
    found = metrics.intervals(labels, p)
    accuracy = binomtest(rows - wrong, rows).proportion_ci()
    recall = binomtest(int(p[labels == 1].sum()), int(labels.sum())).proportion_ci()
    for name, (low, high) in {"accuracy": accuracy, "recall": recall}.items():
        assert found[name][0] <= low + 1e-9
        assert found[name][1] >= high - 1e-9
    for low, high in filter(None, found.values()):
        assert high - low >= 1 - 0.025 ** (1 / rows) - 1e-9


def test_the_roc_curve_equals_scikit_learns():
    from sklearn.metrics import roc_curve

    random = np.random.default_rng(0)
    labels, p = random.integers(2, size=200), random.random(200).round(1)
    np.testing.assert_allclose(metrics.roc(labels, p), roc_curve(labels, p, drop_intermediate=False)[:2])
