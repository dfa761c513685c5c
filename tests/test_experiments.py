"""Cross-validation, learning curves, comparisons and reports."""

import csv
import dataclasses
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

import jaxdecept
from jaxdecept import Corpus, metrics
from jaxdecept.classifiers.linear import LinearClassifier
from jaxdecept.cli import main
from jaxdecept.data import SplitSettings
from jaxdecept.data.splitting.folds import assign_folds, split_fold
from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.reports.comparison import format_comparison
from jaxdecept.reports.wording import verdict
from jaxdecept.runs.run_folder import RunFolder

MARKUP = "<script>alert(1)</script><img src=x> $\\frac$ {{ 7 * 7 }}"


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def corpus():
    """Synthetic: a word gives the label in 3 rows of 4, the room in 9 of 10, and the source always."""
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    words, rooms = (labels ^ (random.random(120) < noise) for noise in (0.25, 0.1))
    return Corpus(
        ids=[f"{MARKUP}{row}" for row in range(120)],
        texts=[f"{['calm', 'tense'][word]} {MARKUP} row{row}" for row, word in enumerate(words)],
        labels=labels,
        speakers=np.arange(120) // 10,
        metadata={f"room {MARKUP}": [MARKUP * room for room in rooms], "source": labels},
        source=f"synthetic {MARKUP}",
    )


@pytest.fixture(scope="module")
def crossed(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("crossed")
    jaxdecept.crossval("ngram", corpus, out, overrides={"crossval.folds": 3, "crossval.seeds": 2})
    return out


@pytest.mark.parametrize("how", [2, 5, "official", "leave-one-speaker-out"])
def test_each_row_is_tested_once_and_apart_from_its_speaker_and_its_copies(corpus, how):
    texts = ["a long review " * 7 if row in (0, 119) else text for row, text in enumerate(corpus.texts)]
    corpus = dataclasses.replace(corpus, texts=texts, folds=np.arange(120) // 30)
    folds, notes = assign_folds(corpus, how, SplitSettings(), 0)
    splits = [split_fold(corpus, folds, fold, SplitSettings(), 0) for fold in set(folds)]
    assert not notes
    assert len(splits) == {"official": 4, "leave-one-speaker-out": 12}.get(how, how)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(120))
    for split in splits:
        parts = [corpus.take(rows) for rows in (split.train, split.validation, split.test)]
        for column in "speakers", "texts":
            values = [set(getattr(part, column)) for part in parts]
            assert all(values)
            assert sum(map(len, values)) == len(set.union(*values))


@pytest.mark.parametrize(
    ("folds", "message"), [(13, "13 folds need 13 separate speakers"), ("official", "need a fold")]
)
def test_impossible_folds_are_refused(corpus, tmp_path, folds, message):
    with pytest.raises(DataError, match=message):
        jaxdecept.crossval("ngram", corpus, tmp_path, overrides={"crossval.folds": folds})


def test_pooled_predictions_are_those_of_each_rows_own_fold(crossed, corpus):
    lines, results = read(crossed / "predictions.csv"), RunFolder(crossed).read_metrics()
    assert tuple(line["id"] for line in lines) == corpus.ids * 2
    for at in 3, 64, 200:
        model = jaxdecept.load(crossed / "folds" / f"seed-{lines[at]['seed']}-fold-{lines[at]['fold']}")
        assert model.predict_proba(corpus.take([at % 120])) == pytest.approx(float(lines[at]["p_deceptive"]))
    right = np.array([int(line["prediction"]) for line in lines]) == np.tile(corpus.labels, 2)
    assert (results["test"]["n"], results["test"]["accuracy"]) == (120, right.mean())
    with pytest.raises(RunError, match="is a cross-validation"):
        jaxdecept.load(crossed)


def test_crossval_resumes_fold_by_fold(crossed, corpus, tmp_path, monkeypatch):
    fits, fit, overrides = [], LinearClassifier.fit, {"crossval.folds": 3, "crossval.seeds": 2}

    def fit_or_stop(*args, **options):
        fits.append(None)
        if len(fits) == 3:
            raise KeyboardInterrupt
        return fit(*args, **options)

    monkeypatch.setattr(LinearClassifier, "fit", fit_or_stop)
    with pytest.raises(KeyboardInterrupt):
        jaxdecept.crossval("ngram", corpus, tmp_path, overrides=overrides)
    with pytest.raises(RunError, match=r"crossval\.seeds was 2"):
        jaxdecept.crossval("ngram", corpus, tmp_path, overrides={"crossval.folds": 3})
    jaxdecept.crossval("ngram", corpus, tmp_path, overrides=overrides)
    assert len(fits) == 7
    assert read(tmp_path / "predictions.csv") == read(crossed / "predictions.csv")


def test_the_report_says_when_metadata_beats_the_model_and_keeps_text_as_text(crossed, corpus):
    class Page(HTMLParser):
        tags, text = [], ""

        def handle_starttag(self, tag, attributes):
            self.tags.append((tag, dict(attributes).get("src", "data:")[:5]))

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed((crossed / "report.html").read_text("utf-8"))
    assert [each for each in page.tags if each[0] == "script" or each[1] != "data:"] == []
    assert f"The model does not beat column 'room {MARKUP}' alone" in page.text
    assert "column 'source', which is the label" in page.text
    assert f"tense {MARKUP} row" in page.text or f"calm {MARKUP} row" in page.text
    baselines = {each["name"]: each for each in RunFolder(crossed).read_metrics()["baselines"]}
    in_room = np.array(corpus.metadata[f"room {MARKUP}"]) != ""
    assert baselines[f"column 'room {MARKUP}'"]["accuracy"] == (in_room == corpus.labels).mean()
    assert baselines["the commoner class"]["uar"] == 0.5


def test_the_curve_has_nested_training_rows_and_one_test_part(corpus, tmp_path):
    configs = {name: jaxdecept.read_config(preset) for name, preset in [("a", "ngram"), ("b", "paper/ngram")]}
    jaxdecept.curve(configs, corpus, tmp_path, percents=[10, 50, 100])

    def part(run, name):
        return {row.id for row in RunFolder(tmp_path / run).read_rows() if row.split == name}

    assert part("a/010", "train") < part("b/050", "train") < part("a/100", "train")
    assert part("a/010", "test") == part("b/100", "test")
    whole = len(part("a/100", "train"))
    assert [int(line["train_rows"]) for line in read(tmp_path / "curve.csv")] == [
        whole // 10,
        whole // 2,
        whole,
    ] * 2
    with pytest.raises(RunError, match="another curve"):
        jaxdecept.curve(["ngram"], corpus, tmp_path)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_compare_pairs_rows_by_content_and_not_by_id_alone(crossed, corpus, tmp_path):
    same, other = tmp_path / "a_b|c", tmp_path / "other"
    jaxdecept.train("paper/ngram", corpus, same)
    jaxdecept.train(
        "ngram", dataclasses.replace(corpus, texts=[f"{text} too" for text in corpus.texts]), other
    )
    lines = jaxdecept.compare([crossed, same, other])
    assert [line["paired"] and line["paired"]["n"] for line in lines] == [None, lines[1]["test"]["n"], None]
    assert r"| a\_b\|c |" in format_comparison(lines, "markdown")
    assert r"a\_b\textbar{}c & " in format_comparison(lines, "latex")


@pytest.mark.parametrize("speakers", [8, 40])
def test_the_paired_test_matches_scipy(speakers):
    gains = np.random.default_rng(0).choice([-1, 0, 1], (speakers, 6), p=[0.2, 0.5, 0.3])
    peer = stats.permutation_test([gains.sum(1)], np.sum, permutation_type="samples", rng=0)
    ours = metrics.paired_p_value(gains.ravel(), np.repeat(range(speakers), 6).astype(str))
    assert ours == pytest.approx(peer.pvalue, abs=0.025)


def test_the_commands(small_manifest, tmp_path, capsys):
    data = ["--data", str(small_manifest), "--out"]
    assert main(["crossval", "ngram", "--folds", "2", *data, str(tmp_path / "cv")]) == 0
    assert "the commoner class" in capsys.readouterr().out
    header = list(read(tmp_path / "cv" / "predictions.csv")[0])
    assert header == ["id", "p_deceptive", "prediction", "fold", "label", "speaker"]
    assert main(["curve", "ngram", "paper/ngram", "--percents", "50", *data, str(tmp_path)]) == 0
    assert (
        main(["compare", str(tmp_path / "cv"), str(tmp_path / "paper-ngram" / "050"), "--format", "markdown"])
        == 0
    )
    assert "| cv | 80 |" in capsys.readouterr().out
    assert main(["compare", "--table-4"]) == 1


def test_ngrams_reach_their_score_on_otts_official_folds(real_data, tmp_path):
    results = jaxdecept.crossval(
        "ngram", jaxdecept.read_corpus(real_data / "ott" / "op_spam_v1.4.zip"), tmp_path
    )
    assert [fold["test"]["n"] for fold in results["folds"]] == [320] * 5
    assert results["test"]["accuracy"] >= 0.885


def test_evaluate_scores_neither_reworded_copies_nor_unused_rows(corpus, tmp_path):
    uneven = corpus.take([row for row in range(120) if row % 6])
    jaxdecept.train("paper/ngram", uneven, tmp_path)
    saved = RunFolder(tmp_path).read_metrics()
    assert jaxdecept.evaluate(tmp_path, uneven)["test"] == saved["test"]
    shouted = dataclasses.replace(uneven, ids=None, texts=[f'"{text.upper()}!"' for text in uneven.texts])
    assert jaxdecept.evaluate(tmp_path, shouted)["left_out"] == len(uneven) - saved["rows"]["test"]


def test_beating_a_baseline_below_chance_is_no_win():
    results = {"test": {"uar": 0.505}, "test_intervals": {"uar": [0.45, 0.56]}}
    clear, sentence = verdict(results | {"baselines": [{"name": "x", "uar": 0.31, "is_label": False}]})
    assert not clear
    assert "chance" in sentence


def test_repeating_predictions_for_more_seeds_does_not_narrow_an_interval(corpus):
    p = np.random.default_rng(0).random(120)
    assert metrics.intervals(corpus.labels, np.tile(p, 5), corpus.speakers) == metrics.intervals(
        corpus.labels, p, corpus.speakers
    )


def test_half_an_emoji_is_only_text(corpus, tmp_path):
    jaxdecept.train("ngram", dataclasses.replace(corpus, texts=["same \ud83d"] * 120), tmp_path)
    assert "same \ufffd" in (tmp_path / "report.html").read_text("utf-8")


def test_mistakes_are_refused_before_any_training(corpus, tmp_path):
    with pytest.raises(DataError, match="absent"):
        jaxdecept.curve(
            ["ngram", "blstm-words"], corpus, tmp_path, overrides={"features.glove": "absent.txt"}
        )
    with pytest.raises(DataError, match=r"Cannot read corpus\.csv"):
        jaxdecept.train("ngram", "corpus.csv", tmp_path)
    with pytest.raises(ConfigError, match="Choose from: auto, official, leave-one-speaker-out"):
        jaxdecept.crossval("ngram", corpus, tmp_path, overrides={"crossval.folds": "x"})
    assert not any(tmp_path.iterdir())
