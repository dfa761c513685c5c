"""Fusions: their weights, and which rows each member learns from."""

import dataclasses

import numpy as np
import pytest
from scipy import optimize

import jaxdecept
from jaxdecept.classifiers.fusion import Fusion, mixture_weights
from jaxdecept.classifiers.linear import LinearClassifier
from jaxdecept.classifiers.protocol import Fitted, Task
from jaxdecept.data import Split
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.runs.identity import config_changes
from jaxdecept.runs.run_folder import RunFolder

MEMBERS = {"sound": {"preset": "forest", "model": {"trees": 20}}, "words": {"preset": "ngram"}}
FUSION = {"model": {"kind": "fusion", "members": MEMBERS}}


class Known:
    """A member whose probability for each row is given, and that notes its split."""

    def __init__(self, p, *, needs_validation):
        self.p = p
        self.needs_validation = needs_validation

    def check_sources(self):
        pass

    def fit(self, task):
        self.split = task.split
        out_of_fold = None if self.needs_validation else self.p[task.split.train]
        return Fitted({}, {"main": self.p[task.split.test]}, 0.0, out_of_fold)


def noisy_probabilities(labels, seed):
    return 1 / (1 + np.exp(-np.random.default_rng(seed).normal(2 * labels - 1, [[1.5], [2.5]])))


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_minimise_the_log_loss(seed):
    labels = np.arange(200) % 2
    p = noisy_probabilities(labels, seed)
    best = optimize.minimize_scalar(lambda w: -np.log(abs(1 - labels - [w, 1 - w] @ p)).mean(), bounds=(0, 1))
    assert mixture_weights(p, labels) == pytest.approx([best.x, 1 - best.x], abs=1e-3)


@pytest.mark.parametrize(("has_network", "judged"), [(True, slice(60, 80)), (False, slice(80))])
def test_only_a_member_that_needs_validation_rows_goes_without_them(has_network, judged):
    labels = np.arange(100) % 2
    p = noisy_probabilities(labels, 0)
    first, second = Known(p[0], needs_validation=has_network), Known(p[1], needs_validation=False)
    fusion = Fusion({"first": first, "second": second})
    split = Split(np.arange(60), np.arange(60, 80), np.arange(80, 100))
    fitted = fusion.fit(Task.alone(jaxdecept.Corpus(texts=[""] * 100, labels=labels), split))
    assert (len(first.split.train), len(second.split.train)) == (60 if has_network else 80, 80)
    np.testing.assert_allclose(fusion.weights, mixture_weights(p[:, judged], labels[judged]))
    np.testing.assert_allclose(fitted.test["main"], fusion.weights @ p[:, 80:])


def test_a_stored_fusion_is_its_members_weighted(small_corpus, tmp_path):
    jaxdecept.train(FUSION, small_corpus, tmp_path)
    model, run = jaxdecept.load(tmp_path), RunFolder(tmp_path)
    test = small_corpus.take([row.split == "test" for row in run.read_rows()])
    p = np.stack([member.predict_proba(test) for member in model.members.values()])
    assert model.weights[0] != 0.5
    np.testing.assert_allclose(model.predict_proba(test), model.weights @ p)
    np.testing.assert_allclose(run.read_heads()["main"], model.weights @ p, rtol=1e-5)
    assert {"test_member_sound", "test_member_words"} < run.read_metrics().keys()
    with pytest.raises(DataError, match="no 'audio' column"):
        model.predict_proba(dataclasses.replace(test, clips=None))


def test_no_member_learns_the_rows_that_score_a_trial_or_lie_outside_a_curves_share(
    small_corpus, tmp_path, monkeypatch
):
    splits = []
    fit = LinearClassifier.fit
    monkeypatch.setattr(
        LinearClassifier, "fit", lambda self, task: splits.append(task.split) or fit(self, task)
    )
    (point,) = jaxdecept.curve({"fusion": FUSION}, small_corpus, tmp_path / "curve", percents=[50])
    assert len(splits.pop().train) == point["train_rows"]
    space = {"tune.trials": 1, "tune.space": {"model.members.words.model.c": {"low": 0.1, "high": 1.0}}}
    jaxdecept.tune(FUSION, small_corpus, tmp_path / "search", overrides=space)
    assert not set(splits[0].train) & set(splits[0].test)


def test_a_fusion_has_a_validation_part_only_for_a_network():
    with_network = {"model.members.encoder.preset": "bert"}
    assert not jaxdecept.read_config("fusion", with_network).split.train_on_validation
    asked = jaxdecept.read_config("fusion", with_network | {"split.train_on_validation": True})
    assert asked.split.train_on_validation
    assert jaxdecept.read_config("fusion").split.train_on_validation
    stored = jaxdecept.read_config(FUSION, {"split.train_on_validation": False})
    assert not stored.split.train_on_validation
    assert not config_changes(stored.to_table(), jaxdecept.read_config(FUSION))


def test_overrides_reach_the_members():
    overrides = {"train.precision": "bfloat16", "model.encoder": "mine", "model.members.ngrams.model.c": 3}
    members = jaxdecept.read_config("fusion", overrides).model.members
    assert members["encoder"].train.precision == "bfloat16"
    assert (members["encoder"].model.encoder, members["ngrams"].model.c) == ("mine", 3)
    tuned = jaxdecept.read_config("fusion", {"model.members.encoder.preset": "bert", "train.epochs": 1})
    train = tuned.model.members["encoder"].train
    assert (train.epochs, train.batch_size) == (1, 8)
    both = jaxdecept.read_config("fusion", {"model.members.encoder.train.epochs": 2, "train.epochs": 5})
    assert [member.train.epochs for member in both.model.members.values()] == [2, 5]
    assert jaxdecept.read_config(both, {"train.epochs": 7}).model.members["encoder"].train.epochs == 7
    with pytest.raises(ConfigError, match="cannot set 'seed'"):
        jaxdecept.read_config("fusion", {"model.members.ngrams.seed": 1})
    with pytest.raises(ConfigError, match="Did you mean 'ngram'"):
        jaxdecept.read_config("fusion", {"model.members.ngrams.preset": "ngarm"})
    with pytest.raises(ConfigError, match="may hold only"):
        jaxdecept.read_config("fusion", {"model.members.a/b.preset": "ngram"})
