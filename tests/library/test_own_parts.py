import dataclasses
from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxdecept
from jaxdecept import models
from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.features.masking import Variant
from jaxdecept.inputs import Columns
from jaxdecept.inputs.base import Shared
from jaxdecept.testing import Contract


class Letters(jaxdecept.inputs.Input):
    column = "text"

    def encode(self, corpus, shared):
        return np.float32([[100 + text.count(x) for x in "aehinostxz"] for text in corpus.texts])


class Layer(nn.Module):
    width: int
    dtype: type

    @nn.compact
    def __call__(self, batch, *, train=False, axis_name=None):
        return nn.tanh(nn.Dense(self.width, dtype=self.dtype)(jaxdecept.nn.Standardize()(batch.acoustic)))


@jaxdecept.register_branch
@dataclass(frozen=True)
class LetterBranch(jaxdecept.Branch):
    kind: str = "test-letters"
    width: int = 32

    def input(self, features):
        return Letters()

    def module(self, input, compute):
        return Layer(self.width, compute.dtype)


LETTERS = {"model": {"kind": "test-letters"}, "train": {"epochs": 2}}


class TestAUsersBranch(Contract):
    config = LETTERS


def test_a_users_scaler_is_fitted_to_the_training_rows(small_corpus):
    model = jaxdecept.train(LETTERS, small_corpus)
    train = Letters().encode(small_corpus.take(model.run.split.train), None)
    scaler = model.variables["scaler"]["branch"]["Standardize_0"]
    np.testing.assert_allclose(scaler["mean"], train.mean(0), rtol=1e-3)
    np.testing.assert_allclose(scaler["deviation"], train.std(0), rtol=0.03)


def test_a_users_branch_gets_folds_searches_and_masking(small_corpus, tmp_path):
    scores = jaxdecept.crossval(LETTERS, small_corpus, tmp_path / "folds", overrides={"crossval.folds": 3})
    assert scores["test"]["n"] == len(small_corpus)
    assert "test-letters" in (tmp_path / "folds" / "report.html").read_text()
    space = {"tune.trials": 2, "tune.space.train.learning_rate": {"low": 0.001, "high": 0.1}}
    best = jaxdecept.tune(LETTERS, small_corpus, tmp_path / "search", overrides=space)
    model = jaxdecept.train(best["config"], small_corpus)
    masked = model.predict_masked(["oh not so"], [Variant(0), Variant(0, ((3, 6),))])
    np.testing.assert_allclose(masked, model.predict_proba(["oh not so", "oh so"]), rtol=1e-6)
    assert masked[0] != masked[1]


def with_columns(corpus, **columns):
    return dataclasses.replace(corpus, metadata=columns)


def test_a_column_is_read_beside_other_branches(small_corpus, tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, len(small_corpus)))
    corpus = with_columns(small_corpus, Openness=50 + 9 * small_corpus.labels + noise[0], unnamed=noise[1])
    branches = {"letters": {"kind": "test-letters"}, "traits": {"kind": "columns", "names": ["openness"]}}
    config = {"model": {"kind": "network", "branches": branches}, "train": {"learning_rate": 0.03}}
    assert jaxdecept.train(config, corpus, tmp_path).metrics["test"]["accuracy"] > 0.9
    model = jaxdecept.load(tmp_path)
    low, high = model.predict_proba({"text": ["so", "so"], "openness": [45, 65]})
    assert low < 0.5 < high
    with pytest.raises(DataError, match="no column 'openness'"):
        model.predict_proba(["so"])
    with pytest.raises(RunError, match="has changed"):
        jaxdecept.train(config, with_columns(corpus, openness=noise[1]), tmp_path)


def test_columns_hold_numbers_or_categories(tmp_path):
    def corpus(**columns):
        return jaxdecept.Corpus(metadata=columns)

    columns, restored = Columns(["age", "language"]), Columns(["age", "language"])
    columns.fit(corpus(age=["1,5", "20"], language=["English", "mandarin"]), Shared())
    columns.save(tmp_path)
    restored.restore(tmp_path)
    encoded = restored.encode(corpus(age=["2,25", "3"], language=["Mandarin", "Dutch"]), Shared())
    assert encoded.tolist() == [[2.25, 0, 1], [3, 0, 0]]
    for age, language in ("", "Dutch"), ("old", "Dutch"), ("1e99", "Dutch"), ("1", "n/a"):
        with pytest.raises(DataError, match=r"row 1: the (age|language) .* Correct it"):
            restored.encode(corpus(age=[age], language=[language]), Shared())


def test_the_label_is_no_column_to_read(small_corpus):
    with pytest.raises(ConfigError, match="cannot read"):
        jaxdecept.read_config({"model": {"kind": "columns", "names": ["Label"]}})
    leaking = with_columns(small_corpus, told=np.array(["truth", "lie"])[small_corpus.labels])
    with pytest.raises(DataError, match="label itself"):
        jaxdecept.train({"model": {"kind": "columns", "names": ["told"]}}, leaking)


def test_init_measures_the_scalers_without_padding():
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(300, 40, (6, 3)))
    vectors[:, 2] = 0.1
    frames, lengths = np.float32(rng.normal(-9, 2, (6, 5, 2))), np.array([5, 1, 2, 3, 4, 5])
    batch = jaxdecept.Batch.from_padded({"dense": vectors, "frames": (frames, lengths)})
    network = models.Network({"dense": models.AcousticDNN(), "frames": models.FrameBLSTM()})
    scalers = jax.jit(lambda batch: network.init(jax.random.key(0), batch)["scaler"])(batch)
    for name, values in ("dense", vectors), ("frames", frames[np.arange(5) < lengths[:, None]]):
        scaler = scalers[name]["standardize"]
        np.testing.assert_allclose(scaler["mean"], values.mean(0), rtol=1e-5)
        np.testing.assert_allclose(
            scaler["deviation"], np.where(np.ptp(values, 0), values.std(0), 1), rtol=1e-4
        )
