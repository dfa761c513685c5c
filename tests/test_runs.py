"""Runs through the Python calls."""

import csv
import dataclasses
import json
import shutil
import signal

import jax
import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.loop import Trainer
from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.runs.run_folder import RunFolder

QUICK = {"train.epochs": 3}


def train(corpus, out, preset="hybrid", overrides=QUICK, **options):
    return jaxdecept.train(preset, corpus, out, overrides=overrides, **options)


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def part(corpus, run, name):
    return corpus.take([i for i, row in enumerate(read(run / "splits.csv")) if row["split"] == name])


def edited(corpus, row, text):
    return dataclasses.replace(corpus, texts=[*corpus.texts[:row], text, *corpus.texts[row + 1 :]])


@pytest.fixture(scope="module")
def run(small_corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train(small_corpus, out)
    return out


@pytest.fixture
def unfinished(small_corpus, tmp_path, monkeypatch):
    def close_and_interrupt(self):
        close_epoch(self)
        signal.raise_signal(signal.SIGINT)

    close_epoch = Trainer.close_epoch
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "close_epoch", close_and_interrupt)
        train(small_corpus, tmp_path / "run")
    signal.signal(signal.SIGINT, previous)
    return tmp_path / "run"


def test_a_moved_run_reproduces_its_test_predictions(run, small_corpus, tmp_path):
    test, saved = part(small_corpus, run, "test"), read(run / "predictions.csv")
    p = jaxdecept.load(shutil.copytree(run, tmp_path / "moved")).predict_proba(test)
    assert [row["id"] for row in saved] == list(test.ids)
    np.testing.assert_allclose([float(row["p_deceptive"]) for row in saved], p, atol=1e-5)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] == ((p > 0.5) == test.labels).mean()
    assert metrics["test_auxiliary"]["n"] == len(test)


def test_scaler_and_vocabulary_come_from_training_rows_alone(run, small_corpus):
    model, rows = jaxdecept.load(run), part(small_corpus, run, "train")
    features = jaxdecept.features.extract(rows.clips, "is09").astype(float)
    scaler = model.variables["scaler"]["acoustic"]["standardize"]
    np.testing.assert_allclose(scaler["mean"], features.mean(0), rtol=1e-4, atol=1e-6)
    varied = features.std(0) > 1e-4
    np.testing.assert_allclose(scaler["deviation"][varied], features.std(0)[varied], rtol=1e-3)
    marks = {word for word in model.streams["lexical"].vocabulary.words if word.startswith("x")}
    assert marks == {word for text in rows.texts for word in text.split() if word.startswith("x")}


def test_test_labels_and_texts_change_no_weight(run, small_corpus, tmp_path):
    splits = [row["split"] for row in read(run / "splits.csv")]
    held = np.array(splits) == "test"
    texts = [
        "new words new words" if hide else text for hide, text in zip(held, small_corpus.texts, strict=True)
    ]
    other = dataclasses.replace(small_corpus, splits=splits, labels=small_corpus.labels ^ held, texts=texts)
    jax.tree.map(
        np.testing.assert_array_equal, train(other, tmp_path).variables, jaxdecept.load(run).variables
    )


def test_the_same_call_resumes(unfinished, run, small_corpus, caplog):
    with pytest.raises(RunError, match="not finished"):
        jaxdecept.load(unfinished)
    with caplog.at_level("INFO", "jaxdecept"):
        train(small_corpus, unfinished)
    assert "Resuming from step" in caplog.text
    assert read(unfinished / "predictions.csv") == read(run / "predictions.csv")


def test_resuming_with_other_data_or_settings_is_refused_and_loses_nothing(unfinished, small_corpus):
    with pytest.raises(RunError, match=r"train\.epochs was 3 and is now 4"):
        train(small_corpus, unfinished, overrides={"train.epochs": 4})
    with pytest.raises(RunError, match=f"text of row '{small_corpus.ids[5]}' has changed"):
        train(edited(small_corpus, 5, "edited"), unfinished)
    with pytest.raises(RunError, match=f"row '{small_corpus.ids[0]}' is gone"):
        train(small_corpus.take(range(1, 80)), unfinished)
    config = unfinished / "config.toml"
    config.write_text(config.read_text().replace("relu", "tanh"))
    with pytest.raises(RunError, match="activation was 'relu'"):
        train(small_corpus, unfinished, config)
    assert Checkpoints(unfinished / "checkpoints", seconds=0).step


def test_a_finished_run_is_replaced_only_when_asked(run, small_corpus, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    before = (out / "metrics.json").read_bytes()
    train(small_corpus, out)
    with pytest.raises(RunError, match="--overwrite"):
        train(small_corpus, out, "dnn")
    with pytest.raises(DataError, match="absent"):
        train(small_corpus, out, overrides={"features.glove": "absent.txt"}, overwrite=True)
    assert (out / "metrics.json").read_bytes() == before
    assert jaxdecept.load(out).columns == ("audio", "text")
    (out / "notes.txt").write_text("mine")
    train(small_corpus, out, "dnn", overwrite=True)
    assert jaxdecept.load(out).columns == ("audio",)
    assert (out / "notes.txt").read_text() == "mine"


def test_files_damaged_behind_a_sound_header_are_all_refused_before_training_or_skipped(
    run, small_corpus, tmp_path
):
    splits = [row["split"] for row in read(run / "splits.csv")]
    bad, clips = [splits.index(name) for name in ("train", "validation", "test")], list(small_corpus.clips)
    for row in bad:
        clips[row] = tmp_path / f"bad-{row}.wav"
        soundfile.write(clips[row], np.full(800, np.nan), 16000, "FLOAT")
    corpus = dataclasses.replace(small_corpus, clips=clips)
    with pytest.raises(DataError, match="3 of 80 rows"):
        train(corpus, tmp_path / "run", "dnn")
    assert not RunFolder(tmp_path / "run").has_training
    train(corpus, tmp_path / "run", "dnn", skip_bad_audio=True)
    assert set(RunFolder(tmp_path / "run").read_metrics()["skipped"]) == {corpus.ids[row] for row in bad}


def test_a_damaged_checkpoint_gets_a_clear_error(unfinished, small_corpus):
    for path in (unfinished / "checkpoints").rglob("manifest.ocdbt"):
        path.write_text("x")
    with pytest.raises(RunError, match=r"checkpoint in .* is damaged"):
        train(small_corpus, unfinished)


def test_a_foreign_or_busy_folder_is_refused(small_corpus, tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(RunError, match="not a run"):
        train(small_corpus, tmp_path, overwrite=True)
    with RunFolder(tmp_path / "busy").claimed(), pytest.raises(RunError, match="Another process"):
        train(small_corpus, tmp_path / "busy")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model/weights.safetensors", "x", "damaged"),
        ("run.json", "[", "damaged"),
        ("run.json", '{"format": 99}', "Upgrade"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_clear_error(run, tmp_path, name, content, message):
    (shutil.copytree(run, tmp_path / "run") / name).write_text(content)
    with pytest.raises(RunError, match=message):
        jaxdecept.load(tmp_path / "run")


def test_evaluate_leaves_out_what_the_run_learnt_from_even_under_new_ids(run, small_corpus):
    metrics = json.loads((run / "metrics.json").read_text())
    results = jaxdecept.evaluate(run, dataclasses.replace(small_corpus, ids=small_corpus.ids[::-1]))
    assert results["test"] == pytest.approx(metrics["test"])
    assert results["left_out"] == 80 - metrics["test"]["n"]
    assert jaxdecept.evaluate(run, small_corpus, include_seen=True)["test"]["n"] == 80
    with pytest.raises(DataError, match="every row"):
        jaxdecept.evaluate(run, part(small_corpus, run, "train"))


def test_evaluate_knows_a_recording_under_a_new_transcript(run, small_corpus):
    results = jaxdecept.evaluate(run, dataclasses.replace(small_corpus, texts=["new"] * 80))
    assert results["test"]["n"] == len(part(small_corpus, run, "test"))


def test_a_run_predicts_alike_on_the_other_back_end(run, small_corpus, opensmile):
    ours, theirs = (
        jaxdecept.load(run, {"features.backend": name}).predict_proba(small_corpus)
        for name in ("jax", "reference")
    )
    assert 0 < np.median(np.abs(ours - theirs)) < 1e-3
    with pytest.raises(ConfigError, match="fixed by training"):
        jaxdecept.load(run, {"model.dense.activation": "tanh"})


def test_waveform_to_logits_runs_inside_one_jit(run, small_corpus):
    model, rows = jaxdecept.load(run), small_corpus.take(range(3))

    def padded(arrays):
        lengths = np.array([len(x) for x in arrays])
        return np.stack([np.pad(x, (0, lengths.max() - len(x))) for x in arrays]), lengths

    @jax.jit
    def logits(variables, samples, sample_counts, words, word_counts):
        acoustic = jaxdecept.features.is09_padded(samples, sample_counts)
        batch = jaxdecept.Batch.from_padded(acoustic=acoustic, sequences=words, lengths=word_counts)
        return model.module.apply(variables, batch).main

    sounds = [
        samples for _, samples in sorted(jaxdecept.data.read_clips(rows.clips), key=lambda pair: pair[0])
    ]
    words = model.streams["lexical"].vocabulary.encode(rows.texts)
    p = jax.nn.softmax(logits(model.variables, *padded(sounds), *padded(words)))[:, 1]
    np.testing.assert_allclose(p, model.predict_proba(rows), atol=1e-3)


def test_glove_vectors_start_the_embedding(small_corpus, tmp_path):
    (tmp_path / "glove.txt").write_text("the 5 -5\nunused 1 1\n")
    overrides = {"train.epochs": 1, "features.glove": tmp_path / "glove.txt", "features.embedding_size": 2}
    model = train(small_corpus, tmp_path / "run", "blstm-words", overrides)
    vector = model.variables["params"]["branch"]["embedding"][
        model.streams["branch"].vocabulary.words.index("the")
    ]
    assert 0 < np.abs(vector - np.array([5, -5])).max() < 0.02


def test_every_window_of_a_long_text_counts_and_the_run_needs_no_encoder_folder(
    small_corpus, tiny_encoder, tmp_path
):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    train(small_corpus, tmp_path / "run", "bert", {"train.epochs": 1, "model.encoder": encoder})
    shutil.rmtree(encoder)
    texts = ["the " * 100 + ending for ending in ("never " * 10, "monday " * 10)] + [""]
    p = jaxdecept.load(tmp_path / "run").predict_proba(jaxdecept.Corpus(texts=texts))
    assert np.isfinite(p).all()
    assert abs(p[0] - p[1]) > 1e-6


def test_the_paper_preset_says_how_many_rows_it_cuts(small_corpus, tiny_encoder, tmp_path, caplog):
    overrides = {
        "train.epochs": 1,
        "model.encoder": tiny_encoder,
        "model.bert.lstm_units": 4,
        "features.max_pieces": 16,
    }
    model = train(small_corpus, tmp_path, "paper/bert", overrides)
    p = model.predict_proba(jaxdecept.Corpus(texts=["the " * 30 + "never", "the " * 30 + "monday", "no"]))
    assert "2 of 3 rows are cut to 16 word pieces" in caplog.text
    assert p[0] == pytest.approx(p[1], abs=1e-6)
