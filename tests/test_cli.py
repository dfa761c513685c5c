import csv
import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import jaxdecept
from jaxdecept.cli import main

TRAIN_SCRIPT = Path(__file__).parents[1] / "train.py"


def call(*words):
    return main(list(map(str, words)))


def start(*words, devices=4):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment)


def predictions(text):
    return {row["id"]: float(row["p_deceptive"]) for row in csv.DictReader(io.StringIO(text))}


@pytest.fixture(scope="module")
def run(small_manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert call("train", "hybrid", "--data", small_manifest, "--out", out, "--set", "train.epochs=3") == 0
    return out


@pytest.fixture
def broken_manifest(small_corpus, tmp_path):
    (tmp_path / "noise.wav").write_text("not audio")
    rows = ["id,review,audio", f"=1+1,NA,{small_corpus.clips[0].path}", "b,x,missing.wav", "c,y,noise.wav"]
    (tmp_path / "broken.csv").write_text("\n".join(rows))
    return tmp_path / "broken.csv"


def test_predict_in_a_new_process_reproduces_the_test_predictions(
    run, small_manifest, small_corpus, tmp_path
):
    assert (
        start(
            "-m", "jaxdecept", "predict", run, small_manifest, "--out", tmp_path / "p.csv", devices=1
        ).wait()
        == 0
    )
    fresh, saved = (predictions(path.read_text()) for path in (tmp_path / "p.csv", run / "predictions.csv"))
    assert tuple(fresh) == small_corpus.ids
    assert {name: fresh[name] for name in saved} == pytest.approx(saved, abs=1e-4)


def test_predict_takes_one_example(run, small_corpus, capsys):
    assert call("predict", run, "--text", small_corpus.texts[0], "--audio", small_corpus.clips[0].path) == 0
    expected = jaxdecept.load(run).predict_proba(small_corpus.take([0]))
    assert list(predictions(capsys.readouterr().out).values()) == pytest.approx(expected)


def test_bad_audio_is_refused_by_name_or_skipped_on_request(run, broken_manifest, capsys):
    assert call("predict", run, broken_manifest, "--column", "text=review") == 1
    error = capsys.readouterr().err
    assert all(words in error for words in ("broken.csv", "row 3", "missing.wav", "row 4", "noise.wav"))
    assert call("predict", run, broken_manifest, "--column", "text=review", "--skip-bad-audio") == 0
    output = capsys.readouterr()
    assert list(predictions(output.out)) == ["'=1+1"]
    assert "Skipping 'b'" in output.err


def test_evaluate_and_inspect(run, small_manifest, capsys):
    assert call("evaluate", run, small_manifest, "--json") == 0
    saved = json.loads((run / "metrics.json").read_text())["test"]
    assert json.loads(capsys.readouterr().out)["test"] == pytest.approx(saved)
    assert call("evaluate", run, small_manifest) == 0
    assert f"{100 * saved['accuracy']:.1f}%" in capsys.readouterr().out
    assert call("inspect", small_manifest, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert [facts[key] for key in ("rows", "deceptive", "truthful", "speakers")] == [80, 40, 40, 10]
    assert call("inspect", small_manifest) == 0
    assert "speakers   10" in capsys.readouterr().out


READERS = {
    "csv": lambda path, columns: np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(-columns, 0)),
    "parquet": lambda path, columns: np.column_stack(pyarrow.parquet.read_table(path).columns[-columns:]),
    "npz": lambda path, _: np.load(path)["features"],
    "npy": lambda path, _: np.load(path),
}


@pytest.mark.parametrize(
    ("kind", "suffix"), [*(("is09", s) for s in READERS), ("mfcc", "csv"), ("mfcc", "npz")]
)
def test_features_are_written_in_input_order(small_manifest, small_corpus, tmp_path, kind, suffix):
    path = tmp_path / f"features.{suffix}"
    assert call("features", small_manifest, "--kind", kind, "--out", path) == 0
    expected = np.vstack(jaxdecept.features.extract(small_corpus.clips, kind))
    np.testing.assert_allclose(READERS[suffix](path, expected.shape[1]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train hybird --out {tmp}/run", "Did you mean 'hybrid'"),
        ("train dnn --out {tmp}/run --set train.epoch=1", "Did you mean 'train.epochs'"),
        ("train dnn --out {tmp}/run --data {good} --set features.acoustic=is10", "reference"),
        ("train dnn --out {tmp}/run --data {tmp}/absent.csv", "absent.csv"),
        ("train dnn --out {tmp}/run --data {bad}", "no 'label' column"),
        ("predict {run} {bad}", "--column text=NAME"),
        ("predict {run} --text hello", "Add --audio"),
        ("predict {run}", "Give either a corpus"),
        ("predict {tmp} --text hello", "not a run"),
        ("predict {run} {good} --out {good}", "would replace the input"),
        ("features {good} --kind mfcc --out {tmp}/x.npy", ".npz"),
    ],
)
def test_mistakes_get_a_message(
    command, message, run, small_manifest, broken_manifest, tmp_path, capsys, request
):
    if "is10" in command:
        request.getfixturevalue("opensmile")
    paths = {"tmp": tmp_path, "run": run, "good": small_manifest, "bad": broken_manifest}
    assert call(*(word.format(**paths) for word in command.split())) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_two_processes_on_loopback_train_to_the_same_result_as_one(small_manifest, tmp_path, parallel):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [TRAIN_SCRIPT, "hybrid", "--data", small_manifest, "--set", "train.epochs=3"]
    command += ["--set", f"train.parallel={parallel}", "--set", "train.checkpoint_seconds=0"]
    hosts = ["--out", tmp_path / "two", "--coordinator", address, "--processes", 2, "--process-id"]
    processes = [start(*command, *hosts, number, devices=1) for number in range(2)]
    processes.append(start(*command, "--out", tmp_path / "one", devices=2))
    try:
        assert [process.wait(600) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    one, two = (predictions((tmp_path / name / "predictions.csv").read_text()) for name in ("one", "two"))
    assert two == pytest.approx(one, abs=1e-5)


def test_the_layers_and_models_import_nothing_heavy():
    code = """
import sys, jaxdecept.nn, jaxdecept.models
for package in jaxdecept.nn, jaxdecept.models:
    [getattr(package, name) for name in package.__all__]
heavy = {"opensmile", "transformers", "tensorflow_datasets", "pandas", "sklearn", "torch"} & set(sys.modules)
sys.exit(str(heavy) if heavy else 0)
"""
    assert start("-c", code).wait() == 0
