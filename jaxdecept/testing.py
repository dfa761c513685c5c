"""What every neural model promises, as pytest tests that run on ours and on yours."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxdecept import devices
from jaxdecept.batch import Batch, Sequences, flat
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import ConfigSource, read_config
from jaxdecept.data import CorpusSource, Split, read_corpus, synthetic_corpus
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.member import Course
from jaxdecept.engine.predict import arrange_all, probabilities
from jaxdecept.inputs.base import Shared

# Adam would blow up rounding noise in gradients that are truly zero.
SGD = {"optimizer": "sgd", "learning_rate": 0.05, "encoder_learning_rate": 0.05, "epochs": 2, "batch_size": 8}
ADAM = {"learning_rate": 0.02, "encoder_learning_rate": 0.003, "epochs": 30, "batch_size": 8}


ROWS = np.arange(19)  # with batches of 8, the last has 3 rows, so one of four devices holds only filler
VALIDATION = np.arange(19, 27)
TEST = np.arange(27, 40)


@contextmanager
def compiled_programs() -> Iterator[list[str]]:
    """Yields a list that gains the name of each program that JAX compiles, or fetches from its cache."""
    names: list[str] = []

    def record(event: str, duration_secs: float, **facts: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            names.append(str(facts["fun_name"]))

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


def _changed(config, **train):
    return dataclasses.replace(config, train=dataclasses.replace(config.train, **train))


def _task_on(rows, *, validation=ROWS[:0], test=ROWS[:0], **options):
    return Task.alone(rows, Split(ROWS, validation, test), **options)


def _fitted(config, rows, **options):
    model = make_classifier(config)
    model.config = config
    model.fitted = model.fit(_task_on(rows, **options))
    return model


def _assert_same_weights(first, second, atol):
    first, second = flat(first.variables), flat(second.variables)
    assert first.keys() == second.keys()
    for path in first:
        np.testing.assert_allclose(first[path], second[path], rtol=atol, atol=atol, err_msg=path)


class Contract:
    """Derive a class `Test...` from this, set `config`, and run `JAX_NUM_CPU_DEVICES=4 pytest`.

    Attributes:
        config: A small network, as anything that `read_config` takes. The tests set `[train]` and every
            setting whose name ends in "dropout".
        data: At least 40 labelled rows with the classes mixed, as anything that `read_corpus` takes.
            The default is synthetic, with texts and audio.
    """

    config: ConfigSource
    data: CorpusSource | None = None

    @pytest.fixture(scope="class")
    @classmethod
    def source(cls):
        return cls.config

    @pytest.fixture(scope="class")
    @classmethod
    def corpus(cls, tmp_path_factory):
        if cls.data is None:
            return read_corpus(synthetic_corpus(tmp_path_factory.mktemp("contract"), rows=80, seed=0))
        return read_corpus(cls.data)

    @pytest.fixture(scope="class")
    @classmethod
    def rows(cls, corpus):
        return corpus.take(range(40))

    @pytest.fixture(scope="class")
    @classmethod
    def configure(cls, source):
        table = read_config(source).to_table()
        rates = [key for key in flatten_dict(table, sep=".") if key.endswith("dropout")]

        def configure(train, dropout=0.1):
            return read_config(table | {"train": train | {"devices": 1}}, dict.fromkeys(rates, dropout))

        return configure

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, configure, rows):
        return _fitted(configure(SGD, dropout=0.0), rows, test=TEST)

    def test_a_prediction_does_not_depend_on_packing_or_other_rows(self, model, corpus):
        together, examples = model.predict_proba(corpus), model.encode(corpus)
        assert np.ptp(together) > 1e-4
        np.testing.assert_allclose(model.fitted.test["main"], together[TEST], atol=1e-5)
        order = np.random.default_rng(0).permutation(len(corpus))[:13]
        np.testing.assert_allclose(model.predict_proba(corpus.take(order)), together[order], atol=1e-5)

        row = int(np.argmin(examples.lengths))
        inputs = {}
        for name, values in examples.inputs.items():
            if isinstance(values, Sequences):
                (sequence,) = values[row]
                inputs[name] = np.concatenate([sequence, sequence[::-1]])[None], np.array([len(sequence)])
            else:
                inputs[name] = values[[row]]
        alone = jax.jit(model.module.apply)(model.variables, Batch.from_padded(inputs)).main
        np.testing.assert_allclose(probabilities(np.asarray(alone)), together[[row]], atol=1e-5)

    def test_filler_changes_no_loss_gradient_or_statistic(self, model, rows):
        member = make_classifier(model.config).member(_task_on(rows))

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
    def test_four_devices_agree_with_one(self, model, rows, parallel):
        assert jax.device_count() >= 4, "Simulate four devices: JAX_NUM_CPU_DEVICES=4 pytest"
        spread = _fitted(_changed(model.config, devices=4, parallel=parallel), rows)
        assert spread.devices.count == 4
        _assert_same_weights(spread, model, atol=2e-4)
        losses = [[epoch["train_loss"] for epoch in m.fitted.record["history"]] for m in (spread, model)]
        np.testing.assert_allclose(*losses, atol=1e-4)
        np.testing.assert_allclose(
            spread.predict_proba(rows.take(TEST)), model.fitted.test["main"], atol=2e-4
        )

    def test_a_resumed_run_equals_an_unbroken_one(self, configure, rows, tmp_path, monkeypatch):
        config = configure(ADAM | {"epochs": 7, "checkpoint_seconds": 0})
        unbroken = _fitted(config, rows, validation=VALIDATION)
        save = Checkpoints.save
        next_round = Trainer._next_round

        def save_and_stop(self, arrays, progress):
            if progress.step in (3, 16):  # an epoch's end, and the middle of one
                save(self, arrays, progress)
                raise KeyboardInterrupt

        monkeypatch.setattr(Checkpoints, "save", save_and_stop)
        monkeypatch.setattr(
            Trainer, "_next_round", staticmethod(lambda left, _: next_round(left, lambda _: 1))
        )
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                _fitted(config, rows, validation=VALIDATION, scratch=tmp_path)
        resumed = _fitted(config, rows, validation=VALIDATION, scratch=tmp_path)
        _assert_same_weights(resumed, unbroken, atol=0)
        for first, second in zip(*(m.fitted.record["history"] for m in (resumed, unbroken)), strict=True):
            assert first | {"seconds": 0} == second | {"seconds": 0}

    @pytest.mark.parametrize("count", [1, 4])
    def test_saving_and_loading_preserve_predictions(self, model, rows, tmp_path, count):
        model.store(tmp_path)
        loaded = make_classifier(_changed(model.config, devices=count).with_seed(99))
        loaded.restore(tmp_path)
        test = rows.take(TEST)
        np.testing.assert_allclose(
            loaded.predict_proba(test), model.predict_proba(test), rtol=0 if count == 1 else 1e-5
        )

    @pytest.mark.parametrize("copies", [2, 200])
    def test_few_shapes_whatever_the_size_of_the_corpus(self, model, corpus, copies):
        """Each distinct shape is one compilation."""
        member = make_classifier(model.config).member(_task_on(corpus))
        picks = np.random.default_rng(0).integers(len(corpus), size=copies * len(corpus))
        examples = member.examples.take(picks)
        everything = np.arange(len(picks))
        member = dataclasses.replace(member, examples=examples, train_rows=everything, job_rows=everything)
        assert 1 <= len({step.shapes for step in Course(member, 1).epoch_steps(0)}) <= 3
        assert (
            1 <= len({step.shapes for step in arrange_all(examples, member.layouts, model.devices)[1]}) <= 3
        )

    def test_another_seed_and_other_rates_compile_nothing(self, configure, rows):
        _fitted(configure(ADAM | {"epochs": 7}), rows, validation=VALIDATION)
        other = ADAM | {"epochs": 2, "learning_rate": 0.01, "weight_decay": 0.1, "schedule": "linear"}
        with compiled_programs() as compilations:
            _fitted(configure(other).with_seed(1), rows, validation=VALIDATION)
        assert compilations == []

    def test_it_can_fit_a_small_batch(self, configure, rows):
        model = _fitted(configure(ADAM | {"epochs": 60}), rows, test=ROWS)
        assert (np.abs(model.fitted.test["main"] - rows.labels[ROWS]) < 0.4).all()

    def test_its_calibration_is_in_its_weights_and_changes_no_decision(self, model, rows):
        config = _changed(model.config, epochs=1)  # so that the validation part has no epoch to choose
        plain = _fitted(config, rows, test=TEST)
        calibrated = _fitted(config, rows, validation=VALIDATION, test=TEST)
        for head, p in calibrated.predict_heads(rows.take(TEST)).items():
            np.testing.assert_allclose(p, calibrated.fitted.test[head], atol=1e-5)
        before, after = (np.log(1 / m.fitted.test["main"] - 1) for m in (plain, calibrated))
        np.testing.assert_allclose(
            after, calibrated.fitted.record["calibration"]["slope"] * before, atol=1e-5
        )

    def test_bfloat16_stays_near_float32(self, model, rows):
        narrow = _fitted(_changed(model.config, precision="bfloat16"), rows, test=TEST)
        assert all(x.dtype == np.float32 for x in jax.tree.leaves(narrow.variables))
        assert 0 < np.abs(narrow.fitted.test["main"] - model.fitted.test["main"]).max() < 0.05

    @pytest.mark.parametrize(("side_by_side", "count"), [("threads", 1), ("vmap", 2)])
    def test_beside_other_folds_and_seeds_it_ends_where_it_would_alone(
        self, configure, rows, side_by_side, count
    ):
        """The members differ in their rows, vocabularies, numbers of steps, best epochs and last epochs."""
        config = configure(ADAM | {"epochs": 7})
        if side_by_side == "vmap" and make_classifier(config).most_together == 1:
            side_by_side, count = "auto", 1  # an encoder fills a device by itself
        if side_by_side == "vmap":
            config = configure(SGD | {"epochs": 5, "learning_rate": 0.3, "patience": 1})
        splits = [Split(train, VALIDATION, TEST) for train in (ROWS, ROWS[4:], ROWS[:17])]
        shared = Shared()
        tasks = [Task(rows, split, shared, ROWS, name=f"Fold {n}") for n, split in enumerate(splits)]
        beside = _changed(config, side_by_side=side_by_side, devices=count)
        models = [make_classifier(beside.with_seed(seed)) for seed in range(3)]
        ended = {}
        models[0].fit_together(models, tasks, ended.__setitem__)
        for seed, task in enumerate(tasks):
            alone = make_classifier(config.with_seed(seed))
            expected = alone.fit(dataclasses.replace(task, name=""))
            tolerance = 1e-4 if side_by_side == "vmap" else 0
            _assert_same_weights(models[seed], alone, atol=tolerance)
            np.testing.assert_allclose(ended[seed].test["main"], expected.test["main"], atol=tolerance)
            assert len(ended[seed].record["history"]) == len(expected.record["history"])

    def test_a_corpus_too_large_for_the_device_gives_the_same_weights(self, model, rows, monkeypatch):
        monkeypatch.setattr(devices, "bytes_for_features", lambda: 0)
        streamed = _fitted(model.config, rows, test=TEST)
        _assert_same_weights(streamed, model, atol=1e-5)
        np.testing.assert_allclose(streamed.fitted.test["main"], model.fitted.test["main"], atol=1e-5)

    @pytest.mark.parametrize("platform", ["cuda", "tpu"])
    def test_its_steps_lower_for_accelerators_in_full_precision(self, configure, rows, platform):
        member = make_classifier(configure(ADAM)).member(_task_on(rows, validation=VALIDATION))
        trainer = Trainer([member], devices.Devices(count=1))
        programs, texts = trainer.programs, []

        def lowering(program):
            def lower(*arguments):
                texts.append(program.trace(*arguments).lower(lowering_platforms=(platform,)).as_text())
                raise StopIteration

            return lower

        trainer.programs = programs._replace(
            train=lowering(programs.train), predict=lowering(programs.predict)
        )
        for work in trainer.train_epoch, trainer.close_epoch:
            with pytest.raises(StopIteration):
                work()
        for text in texts:
            products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
            assert products
            assert [line for line in products if "HIGHEST" not in line] == []

    def test_it_exports_for_another_platform_with_any_batch_size(self, model, rows):
        examples = model.encode(rows)
        (size,) = jax.export.symbolic_shape("rows")

        def shaped(array, *axes):
            return jax.ShapeDtypeStruct((size, *axes, *array.shape[1:]), array.dtype)

        steps = max((int(values.longest_windows.max()) for values in examples.sequences.values()), default=0)
        inputs = {
            name: (shaped(array, steps), shaped(np.zeros(1, np.int32)))
            if name in examples.sequences
            else shaped(array)
            for name, array in examples.arrays.items()
        }
        logits = jax.jit(
            lambda variables, inputs: model.module.apply(variables, Batch.from_padded(inputs)).main
        )
        exported = jax.export.export(logits, platforms=("cuda", "tpu"))(model.variables, inputs)
        assert exported.out_avals[0].shape == (size, 2)
