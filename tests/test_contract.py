"""What every neural model promises."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxdecept import Batch, read_config
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.devices import Devices
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.predict import Predictor, probabilities
from jaxdecept.engine.weights import flat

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


@pytest.fixture(scope="module", params=MODELS)
def configure(request, tiny_encoder):
    def configure(train, dropout=0.0):
        model = {
            k: v | {"dropout": dropout} if isinstance(v, dict) else v
            for k, v in MODELS[request.param].items()
        }
        if "bert" in model:
            model["encoder"] = str(tiny_encoder)
        features = {"min_count": 1, "embedding_size": 8, "max_pieces": 10}  # some rows need two windows
        return read_config({"model": model, "features": features, "train": train})

    return configure


@pytest.fixture(scope="module")
def rows(small_corpus):
    """With batches of 8, the last has 3 rows, so one of four devices holds only filler."""
    return small_corpus.take(range(19))


def fitted(config, rows, *, count=1, parallel="jit", validation=(), scratch=None):
    model = NeuralClassifier(config, Devices(parallel, count))
    model.record = model.fit(rows, rows.take(validation), scratch=scratch)
    return model


@pytest.fixture(scope="module")
def model(configure, rows):
    return fitted(configure(SGD), rows)


def assert_same_weights(first, second, atol):
    first, second = flat(first.variables), flat(second.variables)
    assert first.keys() == second.keys()
    for path in first:
        np.testing.assert_allclose(first[path], second[path], rtol=atol, atol=atol, err_msg=path)


def test_a_prediction_does_not_depend_on_packing_or_other_rows(model, small_corpus):
    together, examples = model.predict_proba(small_corpus), model.encode(small_corpus)
    assert np.ptp(together) > 1e-4
    order = np.random.default_rng(0).permutation(len(small_corpus))[:13]
    np.testing.assert_allclose(model.predict_proba(small_corpus.take(order)), together[order], atol=1e-5)

    row = int(np.argmin(examples.lengths))
    inputs = {} if examples.acoustic is None else {"acoustic": examples.acoustic[[row]]}
    if examples.sequences is not None:
        (sequence,) = examples.sequences[row]
        inputs |= {"sequences": np.concatenate([sequence, sequence[::-1]])[None], "lengths": [len(sequence)]}
    alone = jax.jit(model.module.apply)(model.variables, Batch.from_padded(**inputs)).main
    np.testing.assert_allclose(probabilities(np.asarray(alone)), together[[row]], atol=1e-5)


def test_filler_changes_no_loss_gradient_or_statistic(model, rows):
    examples = model.encode(rows, training=True)
    trainer = model.trainer(examples)
    before = jax.tree.map(np.array, trainer.state)

    def update(slots):
        state, loss = trainer.take_step(
            model.devices.replicate(before), trainer.packer.pack(np.array([[slots]]))
        )
        return jax.device_get((state, loss))

    plain, filled = update([0, 1, 2, 3, 4]), update([-1, 0, 1, -1, 2, 3, 4, -1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5), plain, filled)
    assert any((plain[0].params[path] != before.params[path]).any() for path in before.params)


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_devices_agree_with_one(model, rows, small_corpus, parallel):
    assert jax.device_count() >= 4
    spread = fitted(model.config, rows, count=4, parallel=parallel)
    assert_same_weights(spread, model, atol=2e-4)
    losses = [[epoch["train_loss"] for epoch in m.record["history"]] for m in (spread, model)]
    np.testing.assert_allclose(*losses, atol=1e-4)
    np.testing.assert_allclose(
        spread.predict_proba(small_corpus), model.predict_proba(small_corpus), atol=2e-4
    )


def test_a_resumed_run_equals_an_unbroken_one(configure, rows, tmp_path, monkeypatch):
    config = configure(ADAM | {"epochs": 7, "checkpoint_seconds": 0}, dropout=0.1)
    unbroken, save = fitted(config, rows, validation=range(8)), Checkpoints.save

    def save_and_stop(self, arrays, progress):
        if progress.step in (3, 16):  # an epoch's end, and the middle of one
            save(self, arrays, progress)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fitted(config, rows, validation=range(8), scratch=tmp_path)
    resumed = fitted(config, rows, validation=range(8), scratch=tmp_path)
    assert_same_weights(resumed, unbroken, atol=0)
    for first, second in zip(resumed.record["history"], unbroken.record["history"], strict=True):
        assert first | {"seconds": 0} == second | {"seconds": 0}


@pytest.mark.parametrize("count", [1, 4])
def test_saving_and_loading_preserve_predictions(model, small_corpus, tmp_path, count):
    model.save(tmp_path)
    loaded = NeuralClassifier(dataclasses.replace(model.config, seed=99), Devices(count=count))
    loaded.restore(tmp_path)
    tolerance = 0 if count == 1 else 1e-5
    np.testing.assert_allclose(
        loaded.predict_proba(small_corpus), model.predict_proba(small_corpus), rtol=tolerance
    )


@pytest.mark.parametrize("copies", [2, 200])
def test_few_compilations_whatever_the_size_of_the_corpus(model, small_corpus, copies):
    """Each distinct set of shapes that reaches a compiled function is one compilation."""
    small = model.encode(small_corpus, training=True)
    picks = np.random.default_rng(0).integers(len(small), size=copies * len(small))
    sequences = small.sequences and [small.sequences[row] for row in picks]
    examples = Examples(
        None if small.acoustic is None else small.acoustic[picks], sequences, small.labels[picks]
    )
    shapes = set()

    def record(batch):
        shapes.add(tuple((x.shape, x.dtype) for x in jax.tree.leaves(batch)))

    trainer = model.trainer(examples)
    for batch in trainer.batches(epoch=0):
        record(batch)
    assert len(shapes) <= 3

    shapes.clear()
    predictor = Predictor(model.module, Devices(count=1))
    predictor._forwards = dict.fromkeys(
        predictor._forwards, lambda _, __, batch: record(batch) or np.zeros((*batch.real.shape, 1, 2))
    )
    predictor.logits(model.variables, examples)
    assert 1 <= len(shapes) <= 3


def test_the_step_is_traced_once_per_shape(model, rows):
    examples, traces = model.encode(rows, training=True), []

    class Counted:
        def apply(self, variables, batch, **options):
            traces.append(tuple(x.shape for x in jax.tree.leaves(batch)))
            return model.module.apply(variables, batch, **options)

    Trainer(
        Predictor(Counted(), model.devices), flat(model.variables), model.config.train, examples, seed=0
    ).run()
    assert 1 <= len(traces) == len(set(traces)) <= 3


def test_it_can_fit_a_small_batch(configure, rows):
    model = fitted(configure(ADAM | {"epochs": 60}, dropout=0.1), rows)
    assert (np.abs(model.predict_proba(rows) - rows.labels) < 0.4).all()


def test_bfloat16_stays_near_float32(model, rows):
    settings = dataclasses.replace(model.config.train, precision="bfloat16")
    narrow = fitted(dataclasses.replace(model.config, train=settings), rows)
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(narrow.variables))
    assert 0 < np.abs(narrow.predict_proba(rows) - model.predict_proba(rows)).max() < 0.05
