import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxdecept
from jaxdecept.bench import agreement, machine
from jaxdecept.cli import main
from jaxdecept.config.search_space import NETWORK_SPACE

ROOT = Path(__file__).parents[1]
# Between them, these reach every kind of peer.
ROWS = [
    "job-crossval-dnn",
    "mfcc",
    "cold-start",
    "text-blstm-words",
    "predict-hybrid",
    "predict-modernbert",
    "train-dnn",
    "swing-bert",
    "gan-bert",
]


@pytest.fixture
def peer_script(torch):
    from benchmarks import peer_script

    return peer_script


def test_a_smoke_run_agrees_with_the_peers_and_writes_its_files(torch, opensmile, tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--without", "compiled", "untuned"]
    subprocess.run([*command, "--out", tmp_path, "--rows", *ROWS], check=True, cwd=ROOT)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [row["name"] for row in results["rows"]] == ROWS
    for row in results["rows"]:
        assert len(row["sides"]) > 1
        assert row["title"] in (tmp_path / "table.md").read_text("utf-8")
    whole_job, *warm = results["rows"]
    assert [side["epochs"] for side in whole_job["sides"]] == [5, 5]
    assert all(side["peak_mb"] > 100 for side in whole_job["sides"])
    assert all(side["agreement"] >= 0.9 for row in warm for side in row["sides"])
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_peer_script_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse((ROOT / "benchmarks" / "peer_script.py").read_text("utf-8"))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert "torch" in modules
    assert not [name for name in modules if name.startswith(("jax", "benchmarks"))]


@pytest.mark.parametrize("preset", ["dnn", "blstm-words", "hybrid"])
def test_the_peer_script_has_the_presets_settings(peer_script, preset):
    config = jaxdecept.read_config(preset)
    peer = peer_script.PRESETS[preset]
    for name in "batch_size", "learning_rate", "weight_decay", "l2", "clip_norm", "auxiliary_weight":
        assert getattr(peer, name) == getattr(config.train, name)
    assert config.train.schedule == ("linear" if peer.linear_decay else "constant")
    assert config.train.monitor == ("uar" if peer.monitor_uar else "loss")
    if preset != "blstm-words":
        dense = config.model.dense
        assert (peer.width, peer.activation) == (dense.width, dense.activation)
        assert peer.layers == ((dense.batch_norm, dense.dropout),) * dense.layers
    if preset != "dnn":
        lstm = config.model.lstm
        assert (peer.units, peer.input_dropout, peer.lstm_dropout) == (
            lstm.units,
            lstm.input_dropout,
            lstm.dropout,
        )
        assert (lstm.pooling, config.features.embedding_size) == ("mean", peer_script.EMBEDDING_SIZE)


def test_the_peer_script_searches_the_default_space(peer_script):
    import optuna

    trial = optuna.create_study().ask()
    peer_script.suggested(trial)
    space = {name.partition("[")[0]: kind for name, kind in trial.distributions.items()}
    assert space.keys() == NETWORK_SPACE.keys()
    for name, kind in space.items():
        ours = NETWORK_SPACE[name].extremes
        if isinstance(kind, optuna.distributions.CategoricalDistribution):
            assert kind.choices == ours
        else:
            assert (kind.low, kind.high) == (min(ours), max(ours))


def test_the_peer_scripts_padded_lstm_equals_pytorchs_packed_one(torch, peer_script):
    words = np.array([[1, 2, 0, 0], [3, 1, 2, 4], [4, 0, 0, 0], [2, 3, 1, 0]])
    rows = np.arange(len(words))
    fold = peer_script.Fold(peer_script.Data(rows % 2, np.zeros((len(rows), 0), np.float32), words), rows)
    settings = peer_script.PRESETS["blstm-words"]
    packed = peer_script.Network(settings, 0, fold.vocabulary, packed=True).to(fold.device)
    padded = peer_script.Network(settings, 0, fold.vocabulary, packed=False).to(fold.device)
    weights = {}
    for name, x in packed.state_dict().items():
        if name.endswith("_reverse"):
            name = name.removesuffix("_reverse").replace("lstms.0", "lstms.1")
        weights[name] = x
    padded.load_state_dict(weights)
    np.testing.assert_allclose(fold.predict(padded, rows), fold.predict(packed, rows), atol=1e-5)


def test_a_whole_job_fails_when_the_sides_train_or_score_differently():
    from benchmarks.whole_jobs import disagreement

    ours = {"uar": 0.9, "epochs": 100}
    assert not disagreement(ours, {"uar": 0.88, "epochs": 100}, 2000)
    assert "noise" in disagreement(ours, {"uar": 0.85, "epochs": 100}, 2000)
    assert not disagreement(ours, {"uar": 0.85, "epochs": 100}, 300)
    assert "99 epochs" in disagreement(ours, {"uar": 0.9, "epochs": 99}, 2000)


def test_a_side_that_fails_or_hangs_is_reported():
    pytest.importorskip("psutil")
    from benchmarks.processes import run_python

    assert run_python(["-c", "raise ValueError('no device')"]).error == "ValueError: no device"
    assert run_python(["-c", "import time; time.sleep(600)"], limit=0).was_stopped


def test_bench_times_built_in_workloads_and_a_users_run(small_manifest, small_corpus, tmp_path, capsys):
    assert main(["bench", "--rows", "predict-blstm-word"]) == 1
    assert "Did you mean 'predict-blstm-words'" in capsys.readouterr().err
    assert main(["bench", "--rows", "mfcc"]) == 0
    assert "synthetic" in capsys.readouterr().out

    jaxdecept.train("dnn", small_corpus, tmp_path, overrides={"train.epochs": 1})
    assert main(["bench", str(tmp_path), "--data", str(small_manifest), "--json"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert "files to predictions" in [row["row"] for row in rows]
    assert all(len(row["seconds"]) >= 3 for row in rows)
    assert all({"jax", "python"} <= row["machine"]["versions"].keys() for row in rows)


def test_bench_checks_features_and_models_against_the_cpu(capsys):
    assert main(["bench", "--check", "--json", "--rows", "mfcc", "blstm-mfcc"]) == 0
    checks = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(check["check"], check["agrees"]) for check in checks] == [("mfcc", True), ("blstm-mfcc", True)]


def test_the_check_notices_wrong_features_losses_and_predictions():
    random = np.random.default_rng(0)
    values = random.standard_normal((50, 13))
    assert agreement.compare_features("mfcc", values + 1e-4, values)[0]
    assert not agreement.compare_features("mfcc", values + 0.1 * (np.arange(13) == 3), values)[0]
    assert not agreement.compare_features("mfcc", np.where(values == values.max(), np.nan, values), values)[0]

    losses, p = np.array([0.69, 0.5, 0.3]), random.random(50)
    cpu = agreement.Trained(Path(), losses, p)
    assert agreement.compare_models(losses + 0.01, {"float32": p, "bfloat16": p + 0.02}, cpu)[0]
    assert not agreement.compare_models(np.full(3, 0.69), {"float32": p}, cpu)[0]
    assert not agreement.compare_models(losses * np.nan, {"float32": p}, cpu)[0]
    assert not agreement.compare_models(losses, {"float32": p + 0.02}, cpu)[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("AMD EPYC", "AMD EPYC (family 25 model 1, AVX2)"),
        ("AMD EPYC 7763 64-Core Processor", "AMD EPYC 7763 64-Core Processor (AVX2)"),
    ],
)
def test_a_vague_processor_is_named_by_its_family(name, expected):
    cpuinfo = f"cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: {name}\nflags\t\t: fpu avx avx2\n"
    assert machine.processor(cpuinfo) == expected
