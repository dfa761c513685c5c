"""The matrix of runs and corpora. Each cell's reference is `evaluate` on that one pair."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import reading
from jaxdecept.errors import DataError
from jaxdecept.experiments import cross_corpus
from jaxdecept.features import extraction
from jaxdecept.reports.matrix import format_matrix


def call(*words):
    return main(list(map(str, words)))


def synthetic(name, words):
    """Twelve speakers give two answers of five rows, whose word mostly gives the label."""
    rows = np.arange(120)
    labels = rows // 5 % 2
    said = labels ^ (np.random.default_rng(len(name)).random(120) < 0.15)
    texts = [f"{words[word]} {name}{row}" for row, word in enumerate(said)]
    speakers = [f"{name}{row // 10}" for row in rows]
    return pd.DataFrame({"text": texts, "label": labels, "speaker": speakers, "answer": rows // 5})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two corpora with opposite cues and one file name, each with a run, also of one name."""
    folder = tmp_path_factory.mktemp("matrix")
    for name, words in ("=a$", ["calm", "tense"]), ("b", ["tense", "calm"]):
        (folder / name).mkdir()
        synthetic(name, words).to_csv(folder / name / "data.csv", index=False)
        jaxdecept.train("ngram", folder / name / "data.csv", folder / name / "run")
    return folder


@pytest.fixture
def pairs(folder):
    return sorted(folder.glob("*/run")), sorted(folder.glob("*/data.csv"))


def counted(monkeypatch, module, name):
    calls = []
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *x, **options: calls.append(x) or original(*x, **options))
    return calls


@pytest.mark.parametrize("by", [None, "answer"])
def test_each_cell_is_what_evaluate_gives_from_one_reading_and_one_loading(pairs, by, tmp_path, monkeypatch):
    runs, corpora = pairs
    expected = [jaxdecept.evaluate(run, corpus, by=by) for run in runs for corpus in corpora]
    reads = counted(monkeypatch, reading, "_from_file")
    loads = counted(monkeypatch, cross_corpus, "load")
    matrix = jaxdecept.evaluate_matrix(runs, corpora, tmp_path, by=by)
    assert (len(reads), len(loads)) == (2, 2)
    assert [{key: cell[key] for key in expected[0]} for cell in matrix["cells"]] == expected
    assert (matrix["runs"], matrix["corpora"]) == (["=a$/run", "b/run"], ["=a$/data.csv", "b/data.csv"])
    assert json.loads((tmp_path / "matrix.json").read_text()) == matrix

    table = pd.read_csv(tmp_path / "matrix.csv")
    assert table.run.tolist() == ["'=a$/run"] * 2 + ["b/run"] * 2
    assert table.n[1] == (24 if by else 120)
    assert (table.left_out > 0).tolist() == (table.uar > 0.5).tolist() == [True, False, False, True]
    assert ((table.uar_low <= table.uar) & (table.uar <= table.uar_high)).all()
    red, _, blue, _ = imread(tmp_path / "matrix.png").reshape(-1, 4).T
    assert min(np.mean(red > blue + 0.2), np.mean(blue > red + 0.2)) > 0.1


def test_a_cell_that_cannot_be_scored_is_empty_and_says_why(pairs, tmp_path):
    runs, corpora = pairs
    own = pd.read_csv(corpora[0])
    trained = own[pd.read_csv(runs[0] / "splits.csv").split == "train"]
    tables = {
        "unlabelled": own.drop(columns="label"),
        "seen": trained,
        "no answers": own.drop(columns="answer"),
        "mixed": own.assign(answer=1),
        "lies": own[own.label == 1],
    }
    matrix = jaxdecept.evaluate_matrix(runs, tables, tmp_path, by="answer")
    reasons = [cell["reason"] for cell in matrix["cells"]]
    causes = "no 'label' column", "on every row", "no column 'answer'", "both truthful and deceptive"
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=False))
    assert [bool(reason) for reason in reasons[4:]] == [False, True, False, True, True, False]
    assert f"=a$/run on seen: No score. {reasons[1]}" in format_matrix(matrix)
    assert "accuracy " in format_matrix(matrix).splitlines()[1]
    assert pd.read_csv(tmp_path / "matrix.csv").n.isna().tolist() == list(map(bool, reasons))
    assert jaxdecept.evaluate_matrix(runs, [own, own])["corpora"] == [
        f"{jaxdecept.read_corpus(own).source} ({n})" for n in (1, 2)
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_corpus_is_read_as_the_run_that_was_trained_on_it_remembers(pairs, tmp_path, order):
    odd = synthetic("odd", ["calm", "tense"]).rename(columns={"text": "said"})
    odd["label"] = 1 - odd.label
    corpus = jaxdecept.read_corpus(odd, columns={"text": "said"}, deceptive=0)
    jaxdecept.train("ngram", corpus, tmp_path / "odd")
    runs = [pairs[0][0], tmp_path / "odd"][::order]
    usual = pairs[1][0]
    matrix = jaxdecept.evaluate_matrix(runs, [odd, usual])
    expected = [
        jaxdecept.evaluate(run, x)["test"] for run in runs for x in (corpus, jaxdecept.read_corpus(usual))
    ]
    assert [cell["test"] for cell in matrix["cells"]] == expected
    with pytest.raises(DataError, match="opposite meanings"):
        jaxdecept.evaluate_matrix(runs, [pairs[1][1]])
    assert jaxdecept.evaluate_matrix(runs, [pairs[1][1]], deceptive=1)["cells"][0]["test"]["uar"] < 0.5


def test_a_run_that_remembers_no_table_still_finds_its_training_rows(tmp_path):
    both = synthetic("one", ["calm", "tense"]).assign(said=synthetic("other", ["calm", "tense"]).text)
    jaxdecept.train("ngram", jaxdecept.read_corpus(both, columns={"text": "said"}), tmp_path / "said")
    jaxdecept.train("ngram", jaxdecept.Corpus(texts=both.text, labels=both.label), tmp_path / "text")
    runs = [tmp_path / "said", tmp_path / "text"]
    cells = jaxdecept.evaluate_matrix(runs, [both])["cells"]
    assert [cell["test"] for cell in cells] == [jaxdecept.load(run).metrics["test"] for run in runs]


def test_runs_share_a_corpuss_acoustic_features(pairs, small_manifest, tmp_path, monkeypatch):
    jaxdecept.train_seeds("forest", small_manifest, tmp_path / "seeds", 2, overrides={"model.trees": 3})
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path / "cache"))
    decoded = counted(monkeypatch, extraction, "read_clips")
    matrix = jaxdecept.evaluate_matrix(tmp_path / "seeds", [small_manifest, pairs[1][0]], include_seen=True)
    assert matrix["runs"] == ["seed-0", "seed-1"]
    assert sum(len(clips) for (clips,) in decoded) == 80
    assert "no 'audio' column" in matrix["cells"][3]["reason"]
    assert "no held-out score" in format_matrix(matrix)


def test_the_command_in_both_forms(pairs, tmp_path, capsys):
    runs, corpora = pairs
    assert call("evaluate", runs[0], "--json", corpora[1]) == 0
    uar = json.loads(capsys.readouterr().out)["test"]["uar"]
    for _ in range(2):
        assert call("evaluate", *runs, "--data", corpora[0], "--data", corpora[1], "--out", tmp_path) == 0
        assert f" {100 * uar:.1f} (" in capsys.readouterr().out.splitlines()[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("{run}", "Give one run and one corpus"),
        ("{run} {run} {data}", "name the corpora after --data"),
        ("{run} {tmp} --data {data}", "is not a run"),
        ("{run} --data {data} {tmp}/absent.csv", "absent.csv"),
        ("{run} --data {data} --by interview", "Choose from: id, speaker"),
        ("{run} --data {data} {data} --speakers {data}", "describe one corpus"),
        ("{run} --data {data} --out {tmp}", "holds other files"),
        ("{run} --data {data} --out {tmp}/m.png", "Give --out a folder"),
    ],
)
def test_mistakes_get_a_message(pairs, tmp_path, capsys, command, message):
    paths = {"run": pairs[0][0], "data": shutil.copy(pairs[1][0], tmp_path), "tmp": tmp_path}
    assert call("evaluate", *(word.format(**paths) for word in command.split())) == 1
    assert message in capsys.readouterr().err
