"""`--by`, subgroups, and the columns of predictions. pandas and scikit-learn are the references."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import jaxdecept
from jaxdecept import Corpus, metrics
from jaxdecept.classifiers.linear import LinearClassifier
from jaxdecept.cli import main
from jaxdecept.data import write_table
from jaxdecept.data.segmenting.textgrid import Interval, write_textgrid
from jaxdecept.errors import DataError
from jaxdecept.runs.row_groups import group_rows
from jaxdecept.runs.scoring import score_groups

ROOM = "<b>room</b>/.."
FOLDS = {"crossval.folds": 3, "crossval.seeds": 2}


def call(*words):
    return main(list(map(str, words)))


@pytest.fixture(scope="module")
def units():
    """Synthetic: 12 speakers give 4 answers of 5 units, and a word gives the label in 7 units of 10."""
    rows = np.arange(240)
    labels = rows // 5 % 2
    words = labels ^ (np.random.default_rng(0).random(240) < 0.3)
    columns = {
        "id": [f"u{row}" for row in rows],
        "text": [f"{['calm', 'tense'][word]} row{row}" for row, word in enumerate(words)],
        "label": labels,
        "Participant": [f"=p{row // 20}" for row in rows],
        "answer": [f"@a{row // 5}" for row in rows],
        "question": [f"q{row // 5 % 4}" for row in rows],
        ROOM: [["<i>", "", "b"][row // 20 % 3] for row in rows],
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="module")
def manifest(units, tmp_path_factory):
    path = tmp_path_factory.mktemp("units") / "units.csv"
    units.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(manifest):
    jaxdecept.train("ngram", manifest, manifest.parent / "run", overrides={"split.test": 0.3})
    return manifest.parent / "run"


@pytest.fixture(scope="module")
def crossed(manifest):
    jaxdecept.crossval("ngram", manifest, manifest.parent / "cv", overrides=FOLDS, by="answer")
    return manifest.parent / "cv"


def means(predictions, units, *keys):
    lines = predictions.merge(units.drop(columns="label"), on="id")
    return lines.groupby(list(keys), sort=False)[["p_deceptive", "label"]].mean()


@pytest.mark.parametrize("seed", range(5))
def test_a_group_has_the_mean_of_its_rows_and_only_groups_of_one_label_are_scored(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"key": random.choice(["", *map(str, range(40))], 100), "p": random.random(100)})
    rows["label"] = random.integers(2, size=100)
    groups = group_rows(Corpus(texts=["x"] * 100, labels=rows.label, metadata={"key": rows.key}), "key")
    expected = rows[rows.key != ""].groupby("key", sort=False).mean()
    assert groups.names == list(expected.index)
    np.testing.assert_allclose(groups.pool(rows.p.to_numpy())[0], expected.p)
    scores = score_groups(groups, {"main": rows.p.to_numpy()}, [], partly_trained=0)
    pure = expected[expected.label % 1 == 0]
    assert scores["test"]["auc"] == pytest.approx(roc_auc_score(pure.label, pure.p))
    assert (scores["test"]["n"], scores["mixed_groups"]) == (len(pure), len(expected) - len(pure))
    assert scores["ungrouped_rows"] == (rows.key == "").sum()


def test_predictions_carry_the_label_and_the_speaker(run, units):
    saved = pd.read_csv(run / "predictions.csv")
    assert list(saved) == ["id", "p_deceptive", "prediction", "label", "speaker"]
    known = units.set_index("id").loc[saved.id]
    assert saved.label.tolist() == known.label.tolist()
    assert saved.speaker.tolist() == [f"'{name}" for name in known.Participant]
    assert list(jaxdecept.predict(run, ["calm"])) == ["id", "p_deceptive", "prediction"]


def test_predict_pools_by_any_name_of_a_column(run, units, caplog):
    rows = pd.DataFrame(jaxdecept.predict(run, units))
    for by, key in ("answer", "answer"), ("speaker+Question", "answer"), ("participant", "Participant"):
        pooled = pd.DataFrame(jaxdecept.predict(run, units, by=by))
        np.testing.assert_allclose(pooled.p_deceptive, means(rows, units, key).p_deceptive, rtol=1e-6)
        assert pooled.rows.sum() == 240
    assert pooled.label.isna().all()
    assert not caplog.text
    assert jaxdecept.predict(run, units, by=ROOM)["rows"] == [80, 80]
    assert "80 rows with an empty cell" in caplog.text
    assert "2 groups hold rows of several speakers" in caplog.text


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("interview", "no column 'interview' to pool by. Choose from: id, speaker, .*answer, question"),
        ("speaker+label", "cannot be the label"),
        ("blank", "No row .* has a value in 'blank'"),
    ],
)
def test_a_bad_column_is_refused_before_training(units, tmp_path, by, message):
    with pytest.raises(DataError, match=message):
        jaxdecept.crossval("ngram", units.assign(blank=""), tmp_path, by=by)
    assert not any(tmp_path.iterdir())


def test_predict_replaces_its_pooled_predictions_but_no_others(run, crossed, manifest, tmp_path):
    out = tmp_path / "p.csv"
    for by in "answer", "speaker+question", "speaker", "id", "answer":
        assert call("predict", run, manifest, "--by", by, "--out", out) == 0
    lines = pd.read_csv(out)
    assert list(lines) == ["id", "p_deceptive", "prediction", "label", "speaker", "rows", "answer"]
    assert lines.id.str.startswith("'@").all()
    lines.assign(notes=["", *["mine"] * 47]).to_csv(out, index=False)
    for kept in out, crossed / "predictions-by-answer.csv":
        assert call("predict", run, manifest, "--out", kept) == 1


def test_units_are_pooled_by_their_recording(run, tmp_path, capsys):
    audio = tmp_path / "ann.wav"
    soundfile.write(audio, np.random.default_rng(0).uniform(-0.1, 0.1, 48_000), 16000)
    words = [Interval(n, n + 0.5, word) for n, word in enumerate(["calm", "tense", "tense"])]
    write_textgrid(tmp_path / "ann.TextGrid", "words", words, 3)
    options = ["--audio", audio, "--segment", "--textgrid", tmp_path / "ann.TextGrid", "--tier", "words"]
    assert call("predict", run, *options, "--by", "recording") == 0
    (line,) = pd.read_csv(io.StringIO(capsys.readouterr().out)).itertuples()
    p = jaxdecept.load(run).predict_proba([word.text for word in words])
    assert (line.id, line.rows, line.p_deceptive) == ("ann.wav", 3, pytest.approx(p.mean()))
    write_table(tmp_path / "m.csv", {"file": ["a/x.wav", "b/x.wav", "a/x.wav"], "text": "abc"})
    for by in "audio", "recording", "file":
        assert jaxdecept.predict(run, tmp_path / "m.csv", by=by)["id"] == ["a/x.wav", "b/x.wav"]


def test_evaluate_pools_only_held_out_rows(run, manifest, units, capsys):
    expected = means(pd.read_csv(run / "predictions.csv"), units, "answer")
    assert call("evaluate", run, manifest, "--by", "answer", "--json") == 0
    results = json.loads(capsys.readouterr().out)
    pooled = results["pooled"]["answer"]
    right = int(((expected.p_deceptive > 0.5) == expected.label).sum())
    assert (pooled["test"]["n"], pooled["test"]["accuracy"]) == (len(expected), right / len(expected))
    assert (
        pooled["test_intervals"]["accuracy"][0] <= binomtest(right, len(expected)).proportion_ci().low + 1e-9
    )
    assert (pooled["rows"], pooled["notes"]) == (results["test"]["n"], [])
    assert (
        jaxdecept.evaluate(run, manifest, by="question")["pooled"]["question"]["partly_trained_groups"] == 4
    )
    assert call("evaluate", run, manifest, "--by", "speaker") == 0
    assert "both truthful and deceptive rows. Pool by a column whose" in capsys.readouterr().out


def test_crossval_pools_each_seed_by_itself_and_its_baselines_too(crossed, units):
    expected = means(pd.read_csv(crossed / "predictions.csv"), units, "seed", "answer")
    lines = pd.read_csv(crossed / "predictions-by-answer.csv")
    assert lines.seed.tolist() == [0] * 48 + [1] * 48
    np.testing.assert_allclose(lines.p_deceptive, expected.p_deceptive, rtol=1e-6)
    results = json.loads((crossed / "metrics.json").read_text())
    pooled = results["pooled"]["answer"]
    assert pooled["test"]["uar"] == pytest.approx(balanced_accuracy_score(lines.label, lines.prediction))
    assert (pooled["test"]["n"], pooled["partly_trained_groups"]) == (48, 0)
    assert pooled["test"]["uar"] > results["test"]["uar"]
    assert {each["name"]: each["uar"] for each in pooled["baselines"]}["column 'question'"] == 1


def test_a_finished_crossval_is_pooled_without_training(crossed, manifest, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(crossed, tmp_path / "cv")
    before = json.loads((out / "metrics.json").read_text())
    command = ["crossval", "ngram", "--data", manifest, "--out", out, "--folds", 3, "--seeds", 2]
    with monkeypatch.context() as patch:
        patch.setattr(LinearClassifier, "fit", pytest.fail)
        assert call(*command, "--by", f"{ROOM}+question") == 0
    assert "8 groups lie on both sides of a split" in capsys.readouterr().out
    after = json.loads((out / "metrics.json").read_text())
    assert after["pooled"].pop(f"{ROOM}+question")["ungrouped_rows"] == 80
    assert after == before
    page = (out / "report.html").read_text()
    assert "Scores on 48 groups of 240 rows" in page
    assert "Scores on 8 groups of 160 rows" in page
    assert ROOM not in page
    assert "<i>" not in page
    assert len(list(out.glob("predictions-by-*.csv"))) == 2
    assert call(*command[:-4], "--folds", 2, "--overwrite") == 0
    assert not list(out.glob("predictions-by-*.csv"))


def test_a_crossval_of_the_first_release_is_pooled(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored" / "format-1.zip", tmp_path)
    data, out = tmp_path / "data" / "synthetic.csv", tmp_path / "crossval"
    results = jaxdecept.crossval("ngram", data, out, overrides={"crossval.folds": 2}, by="id")
    assert results["pooled"]["id"]["test"] == pytest.approx(results["test"])
    assert results["pooled"]["id"]["baselines"][0] == results["baselines"][0]


def test_subgroups_have_scores_and_intervals(crossed, run, manifest, units):
    lines = pd.read_csv(crossed / "predictions.csv").merge(units.drop(columns="label"), on="id")
    subgroups = json.loads((crossed / "metrics.json").read_text())["subgroups"]
    assert list(subgroups) == ["speaker", "question", ROOM]
    for value, own in lines.groupby(ROOM):
        scores = subgroups[ROOM][value]
        low, high = scores["test_intervals"]["uar"]
        assert low < scores["test"]["uar"] < high
        assert scores["test"]["uar"] == pytest.approx(balanced_accuracy_score(own.label, own.prediction))
    assert (
        jaxdecept.evaluate(run, manifest)["subgroups"].keys()
        == jaxdecept.load(run).metrics["subgroups"].keys()
    )


def test_the_bootstrap_over_speakers_is_the_plain_one():
    random = np.random.default_rng(0)
    right = random.random((60, 8)) < random.choice([0.1, 0.9], (60, 1))
    draws = right.mean(1)[random.integers(60, size=(20_000, 60))].mean(1)
    found = metrics.intervals(np.ones(480, int), right.ravel() * 1.0, [f"s{row // 8}" for row in range(480)])
    assert found["accuracy"] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.01)
