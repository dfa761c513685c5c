"""A score is held out: in `evaluate`, after a search, and in work that an earlier release began."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept import Clip, Corpus
from jaxdecept.classifiers.linear import LinearClassifier
from jaxdecept.cli import main
from jaxdecept.config.search_space import NETWORK_SPACE, Range
from jaxdecept.data import Features, write_table
from jaxdecept.data.splitting import text_copies
from jaxdecept.errors import ConfigError, DataError, RunError, TrainingError
from jaxdecept.experiments.search.trial_configs import TrialConfigs
from jaxdecept.runs.run_folder import RunFolder

SEARCH = {"tune.space.model.c": {"low": 0.01, "high": 10}, "tune.trials": 2}


def writers(seed=0):
    words = np.random.default_rng(seed).integers(300, size=(80, 10))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return Corpus(texts=texts, labels=np.arange(80) % 2, speakers=np.arange(80) // 4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    jaxdecept.train("ngram", writers(), out)
    return out


def test_evaluate_leaves_out_near_copies_and_no_strangers(run):
    edited = replace(writers(), texts=[f"{text} thanks" for text in writers().texts], speakers=None)
    assert jaxdecept.evaluate(run, edited)["test"]["n"] == RunFolder(run).read_metrics()["test"]["n"]
    assert jaxdecept.evaluate(run, writers(seed=1))["left_out"] == 0


def test_evaluate_leaves_out_new_rows_by_training_speakers_of_the_same_corpus(run):
    texts = writers().texts + writers(seed=1).texts
    grown = Corpus(texts=texts, labels=np.arange(160) % 2, speakers=writers().speakers * 2)
    assert jaxdecept.evaluate(run, grown)["test"]["n"] == 2 * RunFolder(run).read_metrics()["test"]["n"]


def test_evaluate_refuses_opposite_labels_but_not_a_corrected_one(run):
    corpus = writers().take(np.arange(80)[::-1])
    with pytest.raises(DataError, match=r"contradict.*80 of the 80.*--deceptive"):
        jaxdecept.evaluate(run, replace(corpus, ids=None, labels=1 - corpus.labels))
    assert jaxdecept.evaluate(run, replace(corpus, labels=corpus.labels ^ (np.arange(80) == 3)))["left_out"]


def test_evaluate_knows_a_training_sound_in_any_form(tmp_path):
    for number, samples in enumerate(np.random.default_rng(0).integers(-9000, 9000, (20, 3200), np.int16)):
        for suffix in "wav", "flac":
            soundfile.write(tmp_path / f"{number}.{suffix}", samples, 16000)

    def corpus(suffix, *where):
        clips = [Clip(tmp_path / f"{number}.{suffix}", *where) for number in range(20)]
        return Corpus(clips=clips, labels=np.arange(20) % 2)

    jaxdecept.train("forest", corpus("wav", 0, 0.1), tmp_path / "run", overrides={"model.trees": 2})
    tested = RunFolder(tmp_path / "run").read_metrics()["test"]["n"]
    for form in ("flac", 0, 0.1), ("wav", 0, 0.1, 1), ("wav", 0.05, 0.15), ("wav", 0.1, 0.2):
        assert jaxdecept.evaluate(tmp_path / "run", corpus(*form))["test"]["n"] == tested


def test_equal_rows_of_features_stay_together():
    values = np.tile(np.random.default_rng(0).random((30, 25)), (2, 1))
    corpus = Corpus(features=Features(range(25), values), labels=np.arange(60) % 2)
    test = jaxdecept.data.split_corpus(corpus, jaxdecept.data.SplitSettings(), 0).test
    assert 2 * len(set(test % 30)) == len(test)


def test_compare_pairs_rows_whatever_their_order_and_ids(run, tmp_path):
    parts = [row.split for row in RunFolder(run).read_rows()]
    shuffled = replace(replace(writers(), splits=parts).take(np.arange(80)[::-1]), ids=None)
    jaxdecept.train("ngram", shuffled, tmp_path)
    assert jaxdecept.compare([run, tmp_path])[1]["paired"]["n"] == parts.count("test")


def test_a_run_remembers_and_says_how_its_table_was_read(tmp_path, capsys):
    corpus = writers()
    write_table(
        tmp_path / "t.csv", {"said": corpus.texts, "label": corpus.labels, "speaker": corpus.speakers}
    )
    data = ["--data", str(tmp_path / "t.csv"), "--column", "text=said", "--deceptive", "0"]
    assert main(["train", "ngram", *data, "--out", str(tmp_path / "run")]) == 0
    said = "".join(capsys.readouterr())
    assert "text from 'said'" in said
    assert "Kept apart: 20 speakers" in said
    reading = RunFolder(tmp_path / "run").read_reading()
    assert reading.columns["text"] == "said"
    assert reading == jaxdecept.read_corpus(data[1], columns={"text": "said"}, deceptive="0").reading


def test_a_cross_validation_looks_for_copies_once(tmp_path, monkeypatch):
    calls = []
    families = text_copies.families
    monkeypatch.setattr(text_copies, "families", lambda sketches: calls.append(1) or families(sketches))
    jaxdecept.crossval("ngram", writers(), tmp_path, overrides={"crossval.folds": 2, "crossval.seeds": 2})
    assert len(calls) == 1


def test_a_searchs_best_config_is_tested_only_on_rows_that_it_did_not_see(tmp_path):
    corpus = writers()
    best = jaxdecept.tune("ngram", corpus, tmp_path / "search", overrides=SEARCH)["config"]
    reordered = replace(corpus.take(np.arange(80)[::-1]), ids=None)
    out = tmp_path / "out"
    for config in best, (tmp_path / "search/best.toml").rename(tmp_path / "moved.toml"):
        with pytest.raises(ConfigError, match=r"jaxdecept train SEARCH/best\.toml"):
            jaxdecept.crossval(config, reordered, out)
        with pytest.raises(ConfigError, match="not be held out"):
            jaxdecept.train(config, corpus, out, overrides={"seed": 1})
        with pytest.raises(ConfigError, match="not be held out"):
            jaxdecept.train_seeds(config, corpus, out, 2)
    assert not out.exists()
    jaxdecept.train(best, corpus, out)
    jaxdecept.train(best, writers(seed=1), tmp_path / "new", overrides={"seed": 1})


@pytest.mark.parametrize(
    ("error", "raised", "fits"),
    [
        (jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS"), jax.errors.JaxRuntimeError, 2),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), TrainingError, 6),
    ],
)
def test_a_failing_device_does_not_use_up_a_search(tmp_path, monkeypatch, error, raised, fits):
    calls = []
    fit = LinearClassifier.fit

    def fails_later(*args, **options):
        calls.append(None)
        if len(calls) > 1:
            raise error
        return fit(*args, **options)

    monkeypatch.setattr(LinearClassifier, "fit", fails_later)
    with pytest.raises(raised):
        jaxdecept.tune("ngram", writers(), tmp_path, overrides=SEARCH | {"tune.trials": 50})
    assert len(calls) == fits


def test_a_stored_space_wins_over_the_default(monkeypatch):
    before = TrialConfigs(jaxdecept.read_config("hybrid"))
    monkeypatch.setitem(NETWORK_SPACE, "train.l2", Range(choices=(1.0, 2.0)))
    after = TrialConfigs(before.base, before.space)
    assert after.space == before.space != TrialConfigs(before.base).space
    assert after.extremes() == before.extremes()


def test_a_setting_added_later_is_no_change_but_any_other_is(tmp_path):
    jaxdecept.train("ngram", writers(), tmp_path)
    record = json.loads((tmp_path / "run.json").read_bytes())
    del record["config"]["model"]["c"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    jaxdecept.train("ngram", writers(), tmp_path, overrides={"model.c": 7})
    assert json.loads((tmp_path / "run.json").read_bytes()) == record
    with pytest.raises(RunError, match="seed was 0"):
        jaxdecept.train("ngram", writers(), tmp_path, overrides={"seed": 1})
