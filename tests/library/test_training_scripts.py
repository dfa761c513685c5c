import dataclasses

import jax
import numpy as np
import optax
import pytest

import jaxdecept
from jaxdecept.batch import flat
from jaxdecept.cli import main
from jaxdecept.data import SplitSettings, split_corpus
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.data.splitting.splits import split_unseen
from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.script import Script

WORDS = {
    "model": {"kind": "blstm-words", "lstm": {"units": 4}},
    "features": {"embedding_size": 4, "min_count": 1},
    "train": {"epochs": 2},
}
STILL = {"train.learning_rate": 1e-12, "train.encoder_learning_rate": 1e-12}


@pytest.fixture(scope="module")
def first(small_corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("first")
    jaxdecept.train(WORDS, small_corpus, run)
    return run


def ids_in(run, *parts):
    return {row.id for row in RunFolder(run).read_rows() if row.split in parts}


def as_trained(model):
    """Its weights before calibration."""
    slope = model.metrics["training"]["calibration"]["slope"]
    return {path: x / slope if "/head/" in path else x for path, x in flat(model.variables).items()}


def assert_same_weights(model, other):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-8), *map(as_trained, (model, other)))


def test_a_model_saved_later_is_the_run_that_train_writes(small_corpus, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = jaxdecept.train(WORDS, small_corpus)
    assert list(tmp_path.iterdir()) == []
    model.save("later")
    jaxdecept.load("later").save("copy")
    for run in tmp_path / "later", tmp_path / "copy":
        assert {path.name for path in run.rglob("*")} == {path.name for path in first.rglob("*")}
        assert RunFolder(run).fingerprint() == RunFolder(first).fingerprint()
        assert jaxdecept.load(run).metrics["test"] == model.metrics["test"]
    with pytest.raises(RunError, match="overwrite=True"):
        model.save("later")
    model.save("later", overwrite=True)
    with pytest.raises(RunError, match=r"model\.save"):
        jaxdecept.evaluate(model, small_corpus)


def test_an_optimizer_is_started_by_its_own_init_and_a_callback_stops(small_corpus, first, tmp_path):
    def moving_by_its_state(step):
        def update(grads, state, params):
            return jax.tree.map(lambda grad: state + 0 * grad, grads), state

        return optax.GradientTransformation(lambda params: jax.numpy.float32(step), update)

    records = []
    callbacks = [lambda record: np.True_, records.append]
    options = {"optimizer": moving_by_its_state(0.5), "callbacks": callbacks, "start_from": first}
    model = jaxdecept.train(WORDS, small_corpus, tmp_path, **options)
    assert [record["epoch"] for record in records] == [1]
    steps = -(-model.metrics["rows"]["train"] // 32)
    before, after = (as_trained(m)["params/head/bias"] for m in (jaxdecept.load(first), model))
    np.testing.assert_allclose(after - before, 0.5 * steps, rtol=1e-5)

    jaxdecept.train(WORDS, small_corpus, tmp_path, **options | {"optimizer": moving_by_its_state(0.5)})
    assert len(records) == 1
    for name, other in ("optimizer", moving_by_its_state(0.4)), ("start_from", None):
        with pytest.raises(RunError, match="is another"):
            jaxdecept.train(WORDS, small_corpus, tmp_path, **options | {name: other})


def test_optimizers_are_told_apart():
    def optimizers():
        rates = 1e-3, 1e-4, optax.cosine_decay_schedule(1e-3, 10), optax.cosine_decay_schedule(1e-3, 20)
        plain = [kind(rate) for kind in (optax.adam, optax.lion, optax.adagrad) for rate in rates]
        return [
            *plain,
            optax.adam(1e-3, b1=0.8),
            *(optax.multi_transform({"all": optax.adamw(rate)}, "all") for rate in rates),
            *(optax.apply_if_finite(optax.chain(optax.clip(1), optax.adamw(rate)), 3) for rate in rates),
            *(optax.MultiSteps(optax.adam(rate), 2).gradient_transformation() for rate in rates),
            *(optax.inject_hyperparams(optax.sgd)(x) for x in (1.0, 2.0)),
        ]

    once, again = ([Script(optimizer).facts["optimizer"] for optimizer in optimizers()] for _ in range(2))
    assert once == again
    assert len(set(once)) == len(once)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (WORDS, {"optimizer": optax.adam}, "optax.lion"),
        (WORDS, {"callbacks": print}, "list of functions"),
        (None, {}, "preset's name"),
        (WORDS, {"overrides": ["train.epochs=1"]}, "dotted keys"),
        (WORDS, {"overrides": {1: 1}}, "dotted keys"),
        ("ngram", {"optimizer": optax.MultiSteps(optax.adam(1e-3), 2)}, "not trained in epochs"),
        ("ngram", {"callbacks": [print]}, "not trained in epochs"),
    ],
)
def test_wrong_arguments_name_the_mend(small_corpus, config, options, message):
    with pytest.raises(ConfigError, match=message):
        jaxdecept.train(config, small_corpus, **options)


def test_a_run_starts_from_anothers_weights_and_vocabulary(small_corpus, first):
    earlier = jaxdecept.load(first)
    other_words = dataclasses.replace(small_corpus, texts=[f"{text} novel" for text in small_corpus.texts])
    model = jaxdecept.train(WORDS, other_words, overrides=STILL, start_from=earlier)
    assert model.streams["branch"].vocabulary.words == earlier.streams["branch"].vocabulary.words
    assert_same_weights(model, earlier)
    with pytest.raises(ConfigError, match="is blstm-words on text, and this config is dnn"):
        jaxdecept.train("dnn", small_corpus, start_from=first)
    with pytest.raises(ConfigError, match=r"embedding is \[\d+, 4\] in the run"):
        jaxdecept.train(WORDS, small_corpus, overrides={"features.embedding_size": 5}, start_from=first)


def test_frozen_layers_are_those_that_the_earlier_run_trained(small_corpus, tiny_encoder):
    model = {"kind": "bert", "encoder": str(tiny_encoder), "bert": {"head": "linear"}}
    config = {"model": model, "train": {"epochs": 1, "encoder_learning_rate": 0.01}}
    earlier = jaxdecept.train(config, small_corpus)
    overrides = STILL | {"model.bert.trained_layers": 1, "model.encoder": "not needed"}
    later = jaxdecept.train(config, small_corpus, overrides=overrides, start_from=earlier)
    assert_same_weights(later, earlier)
    np.testing.assert_allclose(later.run.fitted.test["main"], earlier.run.fitted.test["main"], atol=1e-5)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_rows_that_the_earlier_run_learnt_from_are_never_held_out(small_manifest, first, tmp_path, seed):
    arguments = [str(first / "config.toml"), "--data", str(small_manifest), "--set", f"seed={seed}"]
    assert main(["train", *arguments, "--from", str(first), "--out", str(tmp_path)]) == 0
    assert set() < ids_in(tmp_path, "test") <= ids_in(first, "test")
    assert ids_in(tmp_path, "validation").isdisjoint(ids_in(first, "train"))
    rows = [row for row in RunFolder(tmp_path).read_rows() if row.split != "unused"]
    assert len({(row.speaker, row.split) for row in rows}) == len({row.speaker for row in rows})


@pytest.mark.parametrize("share_seen", [0.1, 0.4, 0.6, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_held_out_parts_avoid_any_seen_rows_and_keep_speakers_apart(share_seen, seed):
    rng = np.random.default_rng(seed)
    speakers = np.arange(600) // 10
    corpus = jaxdecept.Corpus(texts=map(str, range(600)), labels=np.arange(600) % 2, speakers=speakers)
    is_new = (rng.permutation(60)[speakers] >= 60 * share_seen) & (rng.random(600) > 0.05)
    usual = split_corpus(corpus, SplitSettings(), seed)
    split = split_unseen(Ties(corpus), usual, is_new, is_new, SplitSettings(), seed)
    assert is_new[split.test].all() and is_new[split.validation].all()
    assert 45 <= len(split.test) <= 180 and len(split.train) > 300
    parts = [set(speakers[rows]) for rows in (split.train, split.validation, split.test)]
    assert sum(map(len, parts)) == len(set.union(*parts))


def test_evaluation_remembers_the_rows_of_every_earlier_run(small_corpus, first, tmp_path):
    texts = [f"{text[::-1]} q{row}" for row, text in enumerate(small_corpus.texts)]
    other = dataclasses.replace(small_corpus, texts=texts, speakers=[f"{x}!" for x in small_corpus.speakers])
    second = jaxdecept.train(WORDS, other, start_from=first)
    jaxdecept.train(WORDS, other, tmp_path, start_from=second)
    assert jaxdecept.evaluate(tmp_path, small_corpus)["test"]["n"] == len(ids_in(first, "test"))
    learnt = small_corpus.take([name not in ids_in(first, "test") for name in small_corpus.ids])
    with pytest.raises(DataError, match="no test part"):
        jaxdecept.train(WORDS, learnt, start_from=tmp_path)


def test_a_loaded_model_never_saves_the_run_that_replaced_it(small_corpus, tmp_path):
    jaxdecept.train("ngram", small_corpus, tmp_path / "run")
    model = jaxdecept.load(tmp_path / "run")
    jaxdecept.train("ngram", small_corpus, tmp_path / "run", overrides={"seed": 1}, overwrite=True)
    with pytest.raises(RunError, match="no longer holds"):
        model.save(tmp_path / "copy")


def test_fine_tuning_notes_test_speakers_that_are_named_like_earlier_ones(small_corpus, first, tmp_path):
    texts = [f"{text[::-1]} q{row}" for row, text in enumerate(small_corpus.texts)]
    later = dataclasses.replace(small_corpus, texts=texts)
    model = jaxdecept.train(WORDS, later, tmp_path, overrides={"seed": 1}, start_from=first)
    trained = {row.speaker for row in RunFolder(first).read_rows() if row.split == "train"}
    shared = trained & {row.speaker for row in RunFolder(tmp_path).read_rows() if row.split == "test"}
    for results in model.metrics, jaxdecept.evaluate(tmp_path, later):
        assert any(note.startswith(f"{len(shared)} of these speakers") for note in results["notes"])
