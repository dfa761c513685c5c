"""The linear model on a frozen encoder."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import jaxdecept
from jaxdecept.classifiers import probe, ridge
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Split
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.masking import Variant
from jaxdecept.inputs.activations import Activations
from jaxdecept.runs.run_folder import RunFolder


@pytest.fixture
def encoded_rows(monkeypatch, tmp_path):
    """How many rows each pass of the encoder reads, with an empty cache."""
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path / "cache"))
    counts = []
    computed = Activations._computed
    monkeypatch.setattr(
        Activations,
        "_computed",
        lambda self, ids, rows: counts.append(len(rows)) or computed(self, ids, rows),
    )
    return counts


def settings(encoder):
    return {"model.encoder": encoder, "train.devices": 1}


@pytest.mark.parametrize("most_rows", [1000, 0])
def test_ridges_equal_scikit_learns(monkeypatch, most_rows):
    monkeypatch.setattr(ridge, "_MOST_ROWS_FOR_GRAM", most_rows)
    random = np.random.default_rng(0)
    x = random.normal(3, random.uniform(1, 2, 70), (40, 70)).astype(np.float16)
    targets, weights = random.choice([-1, 1], 40), random.uniform(0.5, 2, 40)
    fitted = np.arange(40) < 30
    found = ridge.fit_ridges(x, targets, np.stack([weights, weights * fitted]), np.array([0.3, 5]))

    z = x / (x.astype(float).std(axis=0) * 70**0.5)
    shift = np.average(targets, weights=weights) - np.average(targets, weights=weights * fitted)
    for place, penalty in enumerate([0.3, 5]):
        whole = Ridge(penalty).fit(z, targets, weights).predict(z)
        np.testing.assert_allclose(x @ found.kernels[place] + found.biases[place], whole, atol=1e-3)
        part = Ridge(penalty).fit(z[:30], targets[:30], weights[:30])
        np.testing.assert_allclose(found.scores[1, place], part.predict(z) + shift, atol=1e-3)


def test_inner_folds_find_nothing_in_noise_at_ten_to_one(tiny_encoder, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(430, 4000)).astype(np.float16)
    monkeypatch.setattr(Activations, "encode", lambda *_: noise)
    labels = (np.arange(430) % 11 == 0).astype(int)
    corpus = jaxdecept.Corpus(texts=[f"text {row}" for row in range(430)], labels=labels)
    model = make_classifier(jaxdecept.read_config("probe", settings(tiny_encoder)))
    fitted = model.fit(Task.alone(corpus, Split(np.arange(330), np.arange(0), np.arange(330, 430))))
    assert roc_auc_score(labels[:330], fitted.out_of_fold) < 0.65
    assert np.abs(fitted.test["main"] - 0.5).max() < 0.2


@pytest.mark.parametrize("deceptive", [9, 29])
def test_texts_that_are_all_equal_give_a_half(tiny_encoder, small_corpus, deceptive):
    estimator = jaxdecept.Estimator("fusion", settings(tiny_encoder))
    estimator.fit([small_corpus.texts[0]] * 60, np.arange(60) < deceptive)
    np.testing.assert_allclose(estimator.predict_proba(["", *small_corpus.texts[:9]]), 0.5, atol=0.01)


def test_folds_share_one_pass_and_later_jobs_find_it_by_content(
    small_corpus, tiny_encoder, tmp_path, encoded_rows
):
    first = jaxdecept.crossval("probe", small_corpus, tmp_path / "first", overrides=settings(tiny_encoder))
    assert first["test"]["uar"] > 0.6
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    again = jaxdecept.crossval("probe", small_corpus, tmp_path / "again", overrides=settings(copy))
    assert again["test"] == first["test"]
    assert encoded_rows == [80]

    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    safetensors.numpy.save_file({name: 2 * x for name, x in tensors.items()}, copy / "model.safetensors")
    jaxdecept.train("probe", small_corpus, overrides=settings(copy))
    assert encoded_rows == [80, 80]


def test_a_stored_probe_stands_alone_and_reads_each_text_whole(small_corpus, tiny_encoder, tmp_path):
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    jaxdecept.train("probe", small_corpus, tmp_path / "run", overrides=settings(copy))
    shutil.rmtree(copy)
    model, run = jaxdecept.load(tmp_path / "run", {"train.devices": 4}), RunFolder(tmp_path / "run")
    test = small_corpus.take([row.split == "test" for row in run.read_rows()])
    np.testing.assert_allclose(model.predict_proba(test), run.read_heads()["main"], atol=2e-3)

    text = " ".join(small_corpus.texts[:9])  # several windows
    variants = [Variant(0), Variant(0, ((len(text) - 30, len(text)),))]
    whole, without_end = model.predict_masked([text], variants)
    assert whole != without_end


def test_labels_of_the_test_rows_change_nothing(small_corpus, tiny_encoder):
    parts = ["train"] * 60 + ["test"] * 20
    flipped = np.where(np.arange(80) < 60, small_corpus.labels, 1 - small_corpus.labels)
    other_texts = [*small_corpus.texts[:60], *(f"{text} z" for text in small_corpus.texts[60:])]
    first, second = (
        jaxdecept.train(
            "probe", {"text": texts, "label": labels, "split": parts}, overrides=settings(tiny_encoder)
        )
        for texts, labels in [(list(small_corpus.texts), small_corpus.labels), (other_texts, flipped)]
    )
    assert first.metrics["rows"] == second.metrics["rows"]
    np.testing.assert_allclose(first.weights["kernel"], second.weights["kernel"], rtol=1e-5)


def test_a_missing_layer_and_too_many_rows_are_refused(small_corpus, tiny_encoder, monkeypatch, encoded_rows):
    with pytest.raises(ConfigError, match="are 0 to 1"):
        jaxdecept.train("probe", small_corpus, overrides=settings(tiny_encoder) | {"model.layers": [2]})
    monkeypatch.setattr(probe, "_MOST_VALUES", 1000)
    with pytest.raises(DataError, match="Read fewer layers"):
        jaxdecept.train("probe", small_corpus, overrides=settings(tiny_encoder))
    assert not encoded_rows
