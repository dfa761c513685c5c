"""What release 90a95f0 stored opens, whole. The archive's data is synthetic."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import jaxdecept
from jaxdecept.batch import flat
from jaxdecept.errors import RunError
from jaxdecept.files import read_arrays

ARCHIVE = Path(__file__).with_name("format-1.zip")
RUNS = ["dnn", "blstm-words", "blstm-mfcc", "hybrid", "bert", "hybrid-bert"]
RUNS += ["ngram", "forest", "forest-ngram", "fusion"]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Unpacks the archive into the working folder."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    return jaxdecept.read_corpus("data/synthetic.csv")


def stored(path):
    return json.loads(Path(path).read_bytes())


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_keeps_its_predictions_and_its_test_rows(corpus, name):
    p = jaxdecept.load(f"runs/{name}").predict_proba(corpus)
    np.testing.assert_allclose(p, stored("expected.json")["runs"][name], atol=1e-4)
    scores = jaxdecept.evaluate(f"runs/{name}", corpus)["test"]
    assert scores == pytest.approx(stored(f"runs/{name}/metrics.json")["test"])


def test_a_run_on_a_table_of_features_keeps_its_predictions(corpus):
    table = jaxdecept.read_corpus("data/synthetic.csv", features="data/features.csv")
    np.testing.assert_allclose(jaxdecept.load("table").predict_proba(table), stored("expected.json")["table"])


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("ngram", {}),
        ("forest", {"model.trees": 5}),
        ("dnn", {"model.dense.width": 4, "train.epochs": 2, "train.batch_size": 8}),
    ],
)
def test_the_command_that_made_a_run_finds_it_finished(corpus, preset, overrides):
    before = contents(f"runs/{preset}")
    jaxdecept.train(preset, corpus, f"runs/{preset}", overrides=overrides)
    assert contents(f"runs/{preset}") == before


@pytest.mark.parametrize("name", ["hybrid", "bert"])
def test_an_unfinished_run_finishes_from_its_checkpoint(corpus, name, caplog):
    caplog.set_level("INFO", "jaxdecept")
    run = Path("unfinished", name)
    split = (run / "splits.csv").read_bytes()
    model = jaxdecept.train(run / "config.toml", corpus, run)
    assert "Resuming from step 32" in caplog.text
    assert (run / "splits.csv").read_bytes() == split
    assert len(stored(run / "metrics.json")["training"]["history"]) == 3
    unbroken = stored("expected.json")["unfinished"][name]
    np.testing.assert_allclose(model.predict_proba(corpus), unbroken, atol=1e-3)


def test_a_cross_validation_and_a_curve_are_found_finished(corpus):
    before = contents("crossval") | contents("curve/ngram")
    results = jaxdecept.crossval("ngram", corpus, "crossval", overrides={"crossval.folds": 2})
    assert results == stored("crossval/metrics.json")
    points = jaxdecept.curve(["ngram"], corpus, "curve", percents=[50, 100])
    assert points[0]["uar"] == stored("curve/ngram/050/metrics.json")["test"]["uar"]
    assert contents("crossval") | contents("curve/ngram") == before


def test_stored_runs_can_be_compared(corpus):
    first, second, folds = jaxdecept.compare(["runs/ngram", "runs/hybrid", "crossval"])
    assert second["paired"]["n"] == folds["paired"]["n"] == first["test"]["n"]


def test_a_study_carries_on_with_its_trials(corpus):
    before = Path("study/trials.csv").read_text().splitlines()
    best = jaxdecept.tune("dnn", corpus, "study", overrides={"train.epochs": 1, "tune.trials": 3})
    assert best["trials"] == 3
    assert Path("study/trials.csv").read_text().splitlines()[:3] == before


def test_a_studys_best_config_is_tested_on_the_studys_own_test_rows(corpus):
    jaxdecept.tune("dnn", corpus, "study", overrides={"train.epochs": 1, "tune.trials": 2})
    seen = jaxdecept.read_config("study/best.toml").tune.seen
    overrides = {"tune.seen": seen, "model.trees": 2, "split.train_on_validation": False}
    jaxdecept.train("forest", corpus, "best", overrides=overrides)
    assert stored("best/rows.json") == stored("runs/dnn/rows.json")


@pytest.mark.usefixtures("nltk_data")
def test_analyses_are_found_finished(corpus):
    before = contents("ablate") | contents("swing") | contents("gan")
    gan = {"gan.steps": 1, "gan.length": 4, "gan.samples": 4, "gan.batch_size": 2, "gan.top_k": 5}
    assert jaxdecept.ablate("runs/ngram", corpus, "ablate", tags=["NN"]) == stored("ablate/results.json")
    assert jaxdecept.swing("runs/ngram", corpus, "swing") == stored("swing/results.json")
    assert jaxdecept.gan("runs/bert", corpus, "gan", overrides=gan) == stored("gan/results.json")
    assert contents("ablate") | contents("swing") | contents("gan") == before


@pytest.mark.usefixtures("nltk_data")
def test_an_unfinished_gan_finishes_with_the_recipe_that_began_it(corpus, caplog):
    caplog.set_level("INFO", "jaxdecept")
    shutil.unpack_archive(ARCHIVE.with_name("unfinished-gan.zip"))
    out = Path("unfinished-gan")
    gan = {"gan.steps": 3, "gan.length": 4, "gan.samples": 4, "gan.checkpoint_seconds": 0}
    before = contents(out)
    for change in {"gan.recipe": "default"}, {"gan.masked_lm_weight": 1}:
        with pytest.raises(RunError, match=f"{next(iter(change))} was"):
            jaxdecept.gan("runs/bert", corpus, out, overrides=gan | change)
    assert contents(out) == before

    first_class, _ = stored(out / "checkpoints/truthful.json")
    results = jaxdecept.gan("runs/bert", corpus, out, overrides=gan)
    assert "Resuming from step 2" in caplog.text
    assert list(jaxdecept.read_corpus(out / "samples.csv").texts[:8]) == [x["text"] for x in first_class]
    # Three steps of Adam at the paper's rate move no weight by much more than three times that rate.
    pretrained = flat(jaxdecept.nn.load_bert("encoder")[1])
    trained = read_arrays(out, "deceptive-generator")
    assert 2.5e-5 < max(np.abs(trained[path] - x).max() for path, x in pretrained.items()) < 3.5e-5
    assert jaxdecept.gan("runs/bert", corpus, out, overrides=gan) == results


def test_todays_rules_would_split_the_stored_data_otherwise(corpus):
    """So the tests above show that stored work keeps its split."""
    stored_parts = [row[-1] for row in stored("runs/ngram/rows.json")]
    jaxdecept.train("ngram", corpus, "runs/ngram", overwrite=True)
    assert [row[-1] for row in stored("runs/ngram/rows.json")] != stored_parts


def test_an_unfinished_cross_validation_finishes_with_its_folds(corpus):
    rows = stored("crossval/folds/seed-0-fold-2/rows.json")
    shutil.rmtree("crossval/folds/seed-0-fold-2")
    Path("crossval/metrics.json").unlink()
    jaxdecept.crossval("ngram", corpus, "crossval", overrides={"crossval.folds": 2})
    assert stored("crossval/folds/seed-0-fold-2/rows.json") == rows


def test_a_run_keeps_the_back_end_that_it_was_trained_with(corpus, opensmile):
    # That release computed eGeMAPS with openSMILE alone, and so its runs say "reference".
    overrides = {"model.trees": 5, "features.acoustic": "egemapsv02", "features.backend": "reference"}
    trained = jaxdecept.train("forest", corpus, "geneva", overrides=overrides)
    with patch("jaxdecept.features.acoustic.driver.StatisticalSet.extractor", side_effect=AssertionError):
        np.testing.assert_array_equal(
            jaxdecept.load("geneva").predict_proba(corpus), trained.predict_proba(corpus)
        )
