"""Probabilities claim what held-out rows support, and no more. All data here is synthetic."""

import dataclasses

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jaxdecept
from jaxdecept.classifiers.calibration import supported_slope
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Features, Split
from tests.fitting import calibrate

SMALL = {
    "dnn": {"model.dense.width": 32, "train.epochs": 12, "train.learning_rate": 0.02},
    "forest": {"model.trees": 40},
}


def slope_of(scores, labels, groups=None, **options):
    groups = np.arange(len(labels)) if groups is None else groups
    return supported_slope(scores, labels, groups, **{"class_weights": False} | options)


def speakers_corpus(signal, seed, speakers=40):
    """Each speaker has one label and a voice that is easy to know. `signal` is what the label adds."""
    random = np.random.default_rng(seed)
    speaker = np.arange(8 * speakers) // 8
    values = random.normal(size=(speakers, 16))[speaker] + 0.3 * random.normal(size=(len(speaker), 16))
    values[:, :4] += signal * (speaker % 2)[:, None]
    return jaxdecept.Corpus(features=Features(range(16), values), labels=speaker % 2, speakers=speaker)


@pytest.mark.parametrize("true_slope", [0.05, 1, 30])
def test_many_rows_give_the_slope_of_logistic_regression(true_slope):
    random = np.random.default_rng(0)
    scores = random.normal(0, 2 / true_slope, 5000)
    labels = (random.random(5000) < special.expit(true_slope * scores)).astype(int)
    peer = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8).fit(scores[:, None], labels)
    assert slope_of(scores, labels) == pytest.approx(peer.coef_[0, 0], rel=0.02)


@pytest.mark.parametrize("candidates", [1, 20])
def test_few_rows_give_the_slope_nearest_to_the_posterior_predictions(candidates):
    random = np.random.default_rng(3)
    labels = np.arange(14) % 2
    scores = random.normal(1.4 * labels - 0.7)
    scores /= np.sqrt(np.mean(scores**2))

    def weighted(slope):
        """The likelihood, and the predictions times it."""
        likelihood = special.expit(slope * scores * (2 * labels - 1)).prod()
        return likelihood * np.append(1, special.expit(slope * scores))

    totals = integrate.quad_vec(lambda slope: stats.halfcauchy.pdf(slope) * weighted(slope), 0, np.inf)[0]
    totals += candidates * weighted(0)
    p = totals[1:] / totals[0]
    best = optimize.minimize_scalar(
        lambda slope: np.sum(np.logaddexp(0, slope * scores) - p * slope * scores), bounds=(0, 10)
    )
    assert slope_of(scores, labels, candidates=candidates) == pytest.approx(best.x, rel=0.03)


def test_the_best_of_many_useless_models_says_about_a_half():
    random = np.random.default_rng(0)
    labels = np.arange(16) % 2
    losses = []
    for _ in range(60):
        epochs = random.normal(0, 5, (20, 16))
        kept = max(epochs, key=lambda scores: scores @ (2 * labels - 1))
        fresh = slope_of(kept, labels, candidates=20) * random.normal(0, 5, 500)
        losses.append(np.logaddexp(0, fresh).mean())
    assert np.median(losses) < 0.72


def test_a_speaker_of_one_label_counts_once_and_one_of_both_counts_in_full():
    labels = np.arange(8) % 2
    scores = np.random.default_rng(0).normal(2.0 * labels - 1)
    speakers = np.repeat(np.arange(8), 30)
    repeated = scores[speakers], labels[speakers]
    assert slope_of(*repeated, speakers) == pytest.approx(slope_of(scores, labels))
    assert slope_of(*repeated, speakers // 2) == pytest.approx(slope_of(*repeated))
    assert slope_of(*repeated) > 1.5 * slope_of(scores, labels)


@pytest.mark.parametrize("seed", range(30))
def test_any_scores_keep_their_order_whatever_their_scale(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 30)
    labels = random.integers(2, size=count)
    scores = random.choice([0, 1, 1]) * random.normal(size=count) + random.choice([-9, 0, 9]) * (labels - 0.5)
    options = {"groups": random.integers(5, size=count), "class_weights": bool(seed % 2)}
    slope = slope_of(scores, labels, **options)
    assert 0 < slope < np.inf
    if scores.any():
        assert slope_of(1e4 * scores, labels, **options) == pytest.approx(slope / 1e4)


def test_inner_folds_of_even_classes_keep_speakers_and_copies_together():
    speakers = np.arange(80) // 4
    words = np.random.default_rng(0).integers(1000, size=(80, 30))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    texts[79] = texts[0]
    corpus = jaxdecept.Corpus(texts=texts, labels=np.arange(80) % 2, speakers=speakers)

    def fit_and_score(fitted, held_out):
        assert not set(speakers[fitted]) & set(speakers[held_out])
        assert (0 in held_out) == (79 in held_out)
        return corpus.labels[held_out] - 0.5

    for seed in range(3):
        assert calibrate(corpus, fit_and_score, seed=seed, class_weights=True).slope > 5


def test_a_large_corpus_needs_one_inner_fold():
    corpus = jaxdecept.Corpus(texts=[""] * 12_000, labels=np.arange(12_000) % 2)
    scores = np.random.default_rng(0).normal(corpus.labels - 0.5)  # these are their own log-odds
    scored = []
    found = calibrate(corpus, lambda _, rows: scored.append(rows) or scores[rows], seed=0, class_weights=True)
    assert len(scored) == 1
    assert found.slope == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("preset", SMALL)
@pytest.mark.parametrize(("signal", "most_loss"), [(0, 0.72), (3, 0.2)])
def test_a_model_that_knows_only_its_speakers_says_a_half_and_a_good_one_is_sure(
    tmp_path, preset, signal, most_loss
):
    model = jaxdecept.train(preset, speakers_corpus(signal, 0, 80), tmp_path, overrides=SMALL[preset])
    new = speakers_corpus(signal, seed=1)
    p = jaxdecept.load(tmp_path).predict_proba(new)
    assert log_loss(new.labels, p) < most_loss
    np.testing.assert_allclose(p, model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("preset", SMALL)
def test_the_test_labels_change_no_probability(preset):
    corpus = speakers_corpus(1, seed=0)
    rows = np.arange(len(corpus))
    split = Split(rows[:192], rows[192:256], rows[256:])
    flipped = dataclasses.replace(corpus, labels=np.where(rows < 256, corpus.labels, 1 - corpus.labels))
    config = jaxdecept.read_config(preset, SMALL[preset])
    first, second = (make_classifier(config).fit(Task.alone(own, split)) for own in (corpus, flipped))
    np.testing.assert_array_equal(first.test["main"], second.test["main"])


def test_a_network_without_a_validation_part_says_that_it_is_not_calibrated(caplog):
    model = jaxdecept.train("dnn", speakers_corpus(1, 0), overrides=SMALL["dnn"] | {"split.validation": 0})
    assert model.metrics["training"]["calibration"] is None
    assert "not calibrated" in caplog.text


def test_an_older_forest_keeps_its_factor_for_the_odds():
    corpus = speakers_corpus(1, 0)
    model = jaxdecept.train("forest", corpus, overrides=SMALL["forest"])
    del model.weights["calibration"]
    votes = model.predict_proba(corpus)
    model.weights["odds_factor"] = np.array([3.0])
    np.testing.assert_allclose(model.predict_proba(corpus), special.expit(special.logit(votes) + np.log(3)))
