import json
import subprocess
import sys
from pathlib import Path

import jaxdecept
from jaxdecept.cli import main

# Between them, these reach every kind of peer.
ROWS = [
    "mfcc",
    "wav-hybrid",
    "cold-start",
    "text-blstm-words",
    "predict-hybrid",
    "train-dnn",
    "swing-bert",
    "gan-bert",
]


def test_a_smoke_run_agrees_with_the_peers_and_writes_its_files(torch, opensmile, tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--without", "compiled", "--out", tmp_path]
    subprocess.run([*command, "--rows", *ROWS], check=True, cwd=Path(__file__).parents[1])
    results = json.loads((tmp_path / "results.json").read_text())
    assert [row["name"] for row in results["rows"]] == ROWS
    for row in results["rows"]:
        assert len(row["sides"]) > 1
        assert all(side["agreement"] >= 0.9 for side in row["sides"])
        assert row["title"] in (tmp_path / "table.md").read_text("utf-8")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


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
