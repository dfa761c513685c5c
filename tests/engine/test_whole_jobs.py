"""What a whole job compiles, dispatches and moves."""

import dataclasses
import subprocess
import sys
from collections import Counter

import jax
import numpy as np
import pytest

import jaxdecept
from jaxdecept.batch import Examples, Sequences
from jaxdecept.classifiers import encoder_branch
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Split
from jaxdecept.engine import job
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.member import Course, Member
from jaxdecept.engine.packing import Layout
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.engine.step import Programs

COUNTING = """
import sys, jax.monitoring, jaxdecept

def record(event, seconds, **facts):
    if event.endswith("backend_compile_duration"):
        print(facts["fun_name"])

jax.config.update("jax_num_cpu_devices", 1)
jax.monitoring.register_event_duration_secs_listener(record)
overrides = {"crossval.seeds": 2, "train.epochs": 2, "features.cache": False}
jaxdecept.crossval("hybrid", jaxdecept.read_corpus(sys.argv[1]), sys.argv[2], overrides=overrides)
"""


def test_five_folds_and_two_seeds_of_the_hybrid_compile_at_most_twelve_programs(tmp_path):
    """In a new process, and with the features' programs."""
    manifest = jaxdecept.data.synthetic_corpus(tmp_path / "data", rows=300, seed=0)
    command = [sys.executable, "-c", COUNTING, manifest, tmp_path / "out"]
    programs = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    assert len(list((tmp_path / "out/folds").iterdir())) == 10
    assert 3 <= len(programs) <= 12, Counter(programs)


def test_an_epoch_takes_a_handful_of_dispatches_and_moves_no_features(small_corpus):
    config = jaxdecept.read_config("hybrid", {"train.batch_size": 2, "model.dense.width": 8})
    rows = np.arange(len(small_corpus))
    model = make_classifier(config)
    trainer = Trainer(
        [model.member(Task.alone(small_corpus, Split(rows[:64], rows[64:], rows[:0])))], model.devices
    )
    sent = []

    def recording(program):
        def call(*arguments):
            sent.append([x for x in jax.tree.leaves(arguments) if not isinstance(x, jax.Array)])
            return program(*arguments)

        return call

    trainer.programs = Programs(*map(recording, trainer.programs))
    trainer.train_epoch()
    trainer.close_epoch()
    assert trainer.courses[0].progress.step == 32
    assert 2 <= len(sent) <= 5
    assert [x.shape for call in sent for x in call if x.dtype.kind == "f" and x.size > 1] == []


def test_frozen_layers_run_once_for_all_folds_and_give_what_they_would_in_each_step(
    small_corpus, tiny_encoder, tmp_path, monkeypatch
):
    overrides = {"model.encoder": tiny_encoder, "model.bert.head": "linear", "model.bert.trained_layers": 1}
    overrides |= {"train.epochs": 2, "crossval.folds": 2, "train.optimizer": "sgd"}
    passes = []
    frozen_states = encoder_branch._frozen_states
    monkeypatch.setattr(encoder_branch, "_frozen_states", lambda *a: passes.append(1) or frozen_states(*a))

    def weights(name):
        jaxdecept.crossval("bert", small_corpus, tmp_path / name, overrides=overrides)
        return jaxdecept.files.read_arrays(tmp_path / name / "folds/seed-0-fold-2/model")

    once = weights("once")
    monkeypatch.setattr(encoder_branch, "MOST_STATE_BYTES", 0)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), once, weights("each step"))
    assert len(passes) == 1


def test_members_that_do_not_fit_a_device_together_train_in_smaller_groups(
    small_corpus, tmp_path, monkeypatch
):
    sizes = []

    def small_device(members, *arguments, **options):
        sizes.append(len(members))
        if len(members) > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return Trainer(members, *arguments, **options)

    monkeypatch.setattr(job, "Trainer", small_device)
    overrides = {"train.epochs": 1, "train.side_by_side": "vmap", "model.dense.layers": 1}
    runs = jaxdecept.train_seeds("dnn", small_corpus, tmp_path, 4, overrides=overrides)
    assert sizes[-3:] == [4, 2, 2]
    assert all((run / "metrics.json").exists() for run in runs)


def test_a_network_reads_two_sequences_at_once(small_corpus, tmp_path):
    tables = {
        "statistics": {"kind": "dnn", "dense": {"layers": 1, "width": 4}},
        "frames": {"kind": "blstm-mfcc", "lstm": {"units": 4}},
        "words": {"kind": "blstm-words", "lstm": {"units": 4}},
    }
    model = {"kind": "network", "branches": tables, "auxiliary": "words"}
    trained = jaxdecept.train({"model": model, "train": {"epochs": 1}}, small_corpus, tmp_path)
    heads = trained.predict_heads(small_corpus)
    np.testing.assert_array_equal(jaxdecept.load(tmp_path).predict_proba(small_corpus), heads["main"])
    other_sounds = trained.predict_heads(
        jaxdecept.Corpus(texts=small_corpus.texts, clips=small_corpus.clips[::-1])
    )
    np.testing.assert_allclose(other_sounds["auxiliary"], heads["auxiliary"], atol=1e-5)
    assert np.abs(other_sounds["main"] - heads["main"]).max() > 1e-3


def test_a_member_resumes_alone_though_its_job_gave_its_table_more_room(small_corpus, tmp_path):
    overrides = {"train.epochs": 2, "train.checkpoint_seconds": 0, "features.min_count": 1}
    config = jaxdecept.read_config("blstm-words", overrides | {"model.lstm.units": 4})
    rows = np.arange(len(small_corpus))
    alone = Task.alone(small_corpus, Split(rows[:16], rows[:0], rows[:0]))
    in_a_job = dataclasses.replace(alone, job_rows=rows, scratch=tmp_path)
    tables = [make_classifier(config).member(t).weights["params/branch/embedding"] for t in (alone, in_a_job)]
    assert len(tables[0]) < len(tables[1])

    def stop_in_the_second_epoch(record):
        if record["epoch"] == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        make_classifier(config).fit(dataclasses.replace(in_a_job, watch=stop_in_the_second_epoch))
    seen = []
    resumed, unbroken = make_classifier(config), make_classifier(config)
    resumed.fit(dataclasses.replace(alone, scratch=tmp_path, watch=seen.append))
    unbroken.fit(alone)
    assert [record["epoch"] for record in seen] == [2]
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), resumed.variables, unbroken.variables
    )


def test_the_order_of_a_members_batches_does_not_depend_on_its_job():
    random = np.random.default_rng(0)
    for _ in range(20):
        lengths = random.lognormal(3, 1.2, 200).astype(int) + 1
        examples = Examples({"x": Sequences.of([np.ones(n, int) for n in lengths])}, np.arange(200) % 2)
        orders = []
        for job_rows in np.arange(100), np.arange(200):
            settings = TrainSettings(batch_size=8)
            member = Member(
                None, {}, examples, settings, 0, np.arange(100), job_rows, layouts={"x": Layout()}
            )
            orders.append([step.rows for step in Course(member, 1).epoch_steps(0)])
        np.testing.assert_array_equal(*orders)


def test_what_a_job_keeps_does_not_grow_with_its_folds(small_corpus):
    rows = np.arange(len(small_corpus))
    first = Task.alone(small_corpus, Split(rows, rows[:0], rows[:0]))
    kept = []
    for fold in range(3):
        task = dataclasses.replace(first, split=Split(rows[10 * fold :], rows[:0], rows[:0]))
        make_classifier(jaxdecept.read_config("hybrid")).member(task)
        kept.append(len(first.shared._kept))
    assert kept[0] == kept[2] > 0
