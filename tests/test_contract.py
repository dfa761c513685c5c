"""What every neural model promises."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxdecept import Batch, devices, read_config
from jaxdecept.batch import Sequences, flat
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Split
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.member import Course
from jaxdecept.engine.predict import arrange_all, probabilities
from jaxdecept.inputs.base import Shared

DENSE, LSTM = {"layers": 2, "width": 16, "batch_norm": True}, {"units": 8}
MODELS = {
    "dnn": {"kind": "dnn", "dense": DENSE},
    "blstm-words": {"kind": "blstm-words", "lstm": LSTM | {"pooling": "attention"}},
    "blstm-mfcc": {"kind": "blstm-mfcc", "lstm": LSTM},
    "hybrid": {"kind": "hybrid", "dense": DENSE, "lstm": LSTM | {"pooling": "output-and-state"}},
    "bert": {"kind": "bert", "bert": {"lstm_units": 8}},
    "hybrid-bert": {"kind": "hybrid", "dense": DENSE, "bert": {"head": "linear", "trained_layers": 1}},
}
# Adam would blow up rounding noise in gradients that are truly zero.
SGD = {"optimizer": "sgd", "learning_rate": 0.05, "encoder_learning_rate": 0.05, "epochs": 2, "batch_size": 8}
ADAM = {"learning_rate": 0.02, "encoder_learning_rate": 0.003, "epochs": 30, "batch_size": 8}


ROWS = np.arange(19)  # with batches of 8, the last has 3 rows, so one of four devices holds only filler
VALIDATION = np.arange(19, 27)
TEST = np.arange(27, 40)


@pytest.fixture(scope="module", params=MODELS)
def configure(request, tiny_encoder):
    def configure(train, dropout=0.1):
        model = {
            k: v | {"dropout": dropout} if isinstance(v, dict) else v
            for k, v in MODELS[request.param].items()
        }
        if "lstm" in model:
            model["lstm"]["input_dropout"] = dropout
        if "bert" in model:
            model["encoder"] = str(tiny_encoder)
        features = {"min_count": 1, "embedding_size": 8, "max_pieces": 10}  # some rows need two windows
        return read_config({"model": model, "features": features, "train": train | {"devices": 1}})

    return configure


@pytest.fixture(scope="module")
def rows(small_corpus):
    return small_corpus.take(range(40))


def changed(config, **train):
    return dataclasses.replace(config, train=dataclasses.replace(config.train, **train))


def task_on(rows, *, validation=ROWS[:0], test=ROWS[:0], **options):
    return Task.alone(rows, Split(ROWS, validation, test), **options)


def fitted(config, rows, **options):
    model = make_classifier(config)
    model.config = config
    model.fitted = model.fit(task_on(rows, **options))
    return model


@pytest.fixture(scope="module")
def model(configure, rows):
    return fitted(configure(SGD, dropout=0.0), rows, test=TEST)


def assert_same_weights(first, second, atol):
    first, second = flat(first.variables), flat(second.variables)
    assert first.keys() == second.keys()
    for path in first:
        np.testing.assert_allclose(first[path], second[path], rtol=atol, atol=atol, err_msg=path)


def test_a_prediction_does_not_depend_on_packing_or_other_rows(model, small_corpus):
    together, examples = model.predict_proba(small_corpus), model.encode(small_corpus)
    assert np.ptp(together) > 1e-4
    np.testing.assert_allclose(model.fitted.test["main"], together[TEST], atol=1e-5)
    order = np.random.default_rng(0).permutation(len(small_corpus))[:13]
    np.testing.assert_allclose(model.predict_proba(small_corpus.take(order)), together[order], atol=1e-5)

    row = int(np.argmin(examples.lengths))
    inputs = {}
    for values in examples.inputs.values():
        if isinstance(values, Sequences):
            (sequence,) = values[row]
            inputs |= {
                "sequences": np.concatenate([sequence, sequence[::-1]])[None],
                "lengths": [len(sequence)],
            }
        else:
            inputs["acoustic"] = values[[row]]
    alone = jax.jit(model.module.apply)(model.variables, Batch.from_padded(**inputs)).main
    np.testing.assert_allclose(probabilities(np.asarray(alone)), together[[row]], atol=1e-5)


def test_filler_changes_no_loss_gradient_or_statistic(model, rows):
    member = make_classifier(model.config).member(task_on(rows))

    def update(slots):
        trainer = Trainer([member], model.devices)
        (course,) = trainer.courses
        (step,) = course.packer.arrange(np.array([[[slots]]]))
        trainer.take_steps(step, [[step]])
        return jax.device_get(trainer.learnt), course.progress.loss_sum, jax.device_get(trainer.best)

    *plain, before = update([0, 1, 2, 3, 4])
    *filled, _ = update([-1, 0, 1, -1, 2, 3, 4, -1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5), plain, filled)
    assert any((plain[0].params[path] != before.params[path]).any() for path in before.params)


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_devices_agree_with_one(model, rows, parallel):
    spread = fitted(changed(model.config, devices=4, parallel=parallel), rows)
    assert spread.devices.count == 4
    assert_same_weights(spread, model, atol=2e-4)
    losses = [[epoch["train_loss"] for epoch in m.fitted.record["history"]] for m in (spread, model)]
    np.testing.assert_allclose(*losses, atol=1e-4)
    np.testing.assert_allclose(spread.predict_proba(rows.take(TEST)), model.fitted.test["main"], atol=2e-4)


def test_a_resumed_run_equals_an_unbroken_one(configure, rows, tmp_path, monkeypatch):
    config = configure(ADAM | {"epochs": 7, "checkpoint_seconds": 0})
    unbroken = fitted(config, rows, validation=VALIDATION)
    save = Checkpoints.save
    next_round = Trainer._next_round

    def save_and_stop(self, arrays, progress):
        if progress.step in (3, 16):  # an epoch's end, and the middle of one
            save(self, arrays, progress)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    monkeypatch.setattr(Trainer, "_next_round", staticmethod(lambda left, _: next_round(left, lambda _: 1)))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fitted(config, rows, validation=VALIDATION, scratch=tmp_path)
    resumed = fitted(config, rows, validation=VALIDATION, scratch=tmp_path)
    assert_same_weights(resumed, unbroken, atol=0)
    for first, second in zip(*(m.fitted.record["history"] for m in (resumed, unbroken)), strict=True):
        assert first | {"seconds": 0} == second | {"seconds": 0}


@pytest.mark.parametrize("count", [1, 4])
def test_saving_and_loading_preserve_predictions(model, rows, tmp_path, count):
    model.save(tmp_path)
    loaded = make_classifier(changed(model.config, devices=count).with_seed(99))
    loaded.restore(tmp_path)
    test = rows.take(TEST)
    np.testing.assert_allclose(
        loaded.predict_proba(test), model.predict_proba(test), rtol=0 if count == 1 else 1e-5
    )


@pytest.mark.parametrize("copies", [2, 200])
def test_few_shapes_whatever_the_size_of_the_corpus(model, small_corpus, copies):
    """Each distinct shape is one compilation."""
    member = make_classifier(model.config).member(task_on(small_corpus))
    picks = np.random.default_rng(0).integers(len(small_corpus), size=copies * len(small_corpus))
    examples = member.examples.take(picks)
    everything = np.arange(len(picks))
    member = dataclasses.replace(member, examples=examples, train_rows=everything, job_rows=everything)
    assert 1 <= len({step.shapes for step in Course(member, 1).epoch_steps(0)}) <= 3
    assert 1 <= len({step.shapes for step in arrange_all(examples, member.layouts, model.devices)[1]}) <= 3


def test_another_seed_and_other_rates_compile_nothing(configure, rows, compilations):
    fitted(configure(ADAM | {"epochs": 7}), rows, validation=VALIDATION)
    compilations.clear()
    other = ADAM | {"epochs": 2, "learning_rate": 0.01, "weight_decay": 0.1, "schedule": "linear"}
    fitted(configure(other).with_seed(1), rows, validation=VALIDATION)
    assert compilations == []


def test_it_can_fit_a_small_batch(configure, rows):
    model = fitted(configure(ADAM | {"epochs": 60}), rows, test=ROWS)
    assert (np.abs(model.fitted.test["main"] - rows.labels[ROWS]) < 0.4).all()


def test_bfloat16_stays_near_float32(model, rows):
    narrow = fitted(changed(model.config, precision="bfloat16"), rows, test=TEST)
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(narrow.variables))
    assert 0 < np.abs(narrow.fitted.test["main"] - model.fitted.test["main"]).max() < 0.05


@pytest.mark.parametrize(("side_by_side", "count"), [("threads", 1), ("vmap", 2)])
def test_beside_other_folds_and_seeds_it_ends_where_it_would_alone(configure, rows, side_by_side, count):
    """The members differ in their rows, vocabularies, numbers of steps, best epochs and last epochs."""
    config = configure(ADAM | {"epochs": 7})
    if side_by_side == "vmap" and getattr(config.model, "encoder", ""):
        side_by_side, count = "auto", 1  # an encoder fills a device by itself
    if side_by_side == "vmap":
        config = configure(SGD | {"epochs": 5, "learning_rate": 0.3, "patience": 1})
    splits = [Split(train, VALIDATION, TEST) for train in (ROWS, ROWS[4:], ROWS[:17])]
    shared = Shared()
    tasks = [Task(rows, split, shared, ROWS, name=f"Fold {n}") for n, split in enumerate(splits)]
    beside = changed(config, side_by_side=side_by_side, devices=count)
    models = [make_classifier(beside.with_seed(seed)) for seed in range(3)]
    ended = {}
    models[0].fit_together(models, tasks, ended.__setitem__)
    for seed, task in enumerate(tasks):
        alone = make_classifier(config.with_seed(seed))
        expected = alone.fit(dataclasses.replace(task, name=""))
        tolerance = 1e-4 if side_by_side == "vmap" else 0
        assert_same_weights(models[seed], alone, atol=tolerance)
        np.testing.assert_allclose(ended[seed].test["main"], expected.test["main"], atol=tolerance)
        assert len(ended[seed].record["history"]) == len(expected.record["history"])


@pytest.mark.parametrize("configure", ["blstm-mfcc", "hybrid"], indirect=True)  # frames, vectors and ids
def test_a_corpus_too_large_for_the_device_gives_the_same_weights(model, rows, monkeypatch):
    monkeypatch.setattr(devices, "bytes_for_features", lambda: 0)
    streamed = fitted(model.config, rows, test=TEST)
    assert_same_weights(streamed, model, atol=1e-5)
    np.testing.assert_allclose(streamed.fitted.test["main"], model.fitted.test["main"], atol=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_its_steps_lower_for_accelerators_in_full_precision(configure, rows, platform):
    member = make_classifier(configure(ADAM)).member(task_on(rows, validation=VALIDATION))
    trainer = Trainer([member], devices.Devices(count=1))
    programs, texts = trainer.programs, []

    def lowering(program):
        def lower(*arguments):
            texts.append(program.trace(*arguments).lower(lowering_platforms=(platform,)).as_text())
            raise StopIteration

        return lower

    trainer.programs = programs._replace(train=lowering(programs.train), predict=lowering(programs.predict))
    for work in trainer.train_epoch, trainer.close_epoch:
        with pytest.raises(StopIteration):
            work()
    for text in texts:
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert [line for line in products if "HIGHEST" not in line] == []
