"""With `train.class_weights`, forests and n-gram models decide evenly at 0.5 on uneven classes."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import recall_score

import jaxdecept
from jaxdecept.classifiers.calibration import Calibration
from jaxdecept.config.factory import make_classifier
from jaxdecept.data.corpus import Features
from tests.fitting import calibrate, fit


def synthetic(labels, seed, speakers=None):
    """Features and words that both tell the label, but not surely."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(labels), 12))
    values[:, :4] += 1.2 * labels[:, None]
    words = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefgh"), (600, 5))]
    texts = []
    for label in labels:
        cues = rng.integers(0, 20, 4) + 20 * np.where(rng.random(4) < 0.85, label, 1 - label)
        texts.append(" ".join(words[index] for index in [*cues, *rng.integers(40, 600, 10)]))
    return jaxdecept.Corpus(
        texts=texts, features=Features(range(12), values), labels=labels, speakers=speakers
    )


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("forest", {"model.trees": 40}),
        ("forest-ngram", {"model.trees": 40, "model.ngrams.longest": 1, "model.select": 60}),
        ("ngram", {}),
        ("ngram", {"model.classifier": "logistic", "model.ngrams.weighting": "counts"}),
    ],
)
def test_both_classes_are_recalled_alike_at_ten_to_one(tmp_path, preset, overrides, rare):
    train = synthetic(np.where(np.arange(550) % 11 == 0, rare, 1 - rare), seed=1)
    test = synthetic(np.arange(600) % 2, seed=2)
    config = jaxdecept.read_config(preset, overrides)
    model, restored = make_classifier(config), make_classifier(config)
    fit(model, train)
    model.store(tmp_path)
    restored.restore(tmp_path)
    recalls = recall_score(test.labels, restored.predict_proba(test) > 0.5, average=None)
    assert recalls.min() > 0.65
    assert np.ptp(recalls) < 0.2


def test_a_fusion_recalls_both_classes_alike_at_ten_to_one(tmp_path):
    (tmp_path / "fusion.toml").write_text(
        '[model]\nkind = "fusion"\n'
        'members.words = { preset = "ngram" }\n'
        'members.voice = { preset = "forest", model.trees = 40 }\n'
    )
    corpus = synthetic(np.arange(770) % 11 == 0, seed=1)
    corpus = dataclasses.replace(corpus, splits=["train"] * 550 + ["validation"] * 198 + ["test"] * 22)
    model = jaxdecept.train(tmp_path / "fusion.toml", corpus, tmp_path / "run")
    test = synthetic(np.arange(600) % 2, seed=2)
    recalls = recall_score(test.labels, model.predict_proba(test) > 0.5, average=None)
    assert recalls.min() > 0.7
    assert np.ptp(recalls) < 0.2


def test_inner_folds_keep_speakers_apart_and_score_each_row_once():
    speakers = np.arange(120) // 10
    train = synthetic((speakers < 3).astype(int), seed=0, speakers=speakers)
    scored = []

    def fit_and_score(fitted, held_out):
        assert not set(speakers[fitted]) & set(speakers[held_out])
        scored.extend(held_out)
        return 4.0 * train.labels[held_out] + 1

    assert calibrate(train, fit_and_score, seed=0, class_weights=True).middle == pytest.approx(3, abs=0.01)
    assert sorted(scored) == list(range(120))


@pytest.mark.parametrize(("lies", "class_weights"), [(10, True), (3, False), (1, True)])
def test_no_decision_moves_for_even_classes_without_weights_or_with_one_lie(lies, class_weights):
    train = synthetic((np.arange(20) < lies).astype(int), seed=0)
    found = calibrate(train, lambda _, rows: train.labels[rows] + 5.0, seed=0, class_weights=class_weights)
    assert found.middle == 0


def test_scores_that_tell_nothing_give_even_odds():
    train = synthetic((np.arange(20) < 4).astype(int), seed=0, speakers=np.arange(20) // 10)
    found = calibrate(train, lambda _, rows: np.full(len(rows), -2.0), seed=0, class_weights=True)
    assert found == Calibration(0.01, -2)
