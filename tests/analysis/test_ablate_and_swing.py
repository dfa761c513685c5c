import csv
import dataclasses
import json
import re

import nltk
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdecept
from jaxdecept.analysis import tag_counts, tagging
from jaxdecept.cli import main
from jaxdecept.data import write_table
from jaxdecept.errors import DataError, RunError

pytestmark = pytest.mark.usefixtures("nltk_data")
MODELS = ["ngram", "blstm-words", "bert"]


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("hide", ["delete", "mask"])
@pytest.mark.parametrize("name", MODELS)
def test_ablate_finds_the_planted_part_of_speech(runs, planted, tmp_path, name, hide):
    results = jaxdecept.ablate(runs(name), planted, tmp_path, hide=hide)
    lines = {line["tag"]: line for line in results["tags"]}
    assert lines.pop("none")["accuracy"] == 1
    cue = lines.pop("CD")
    assert (cue["words_masked"], lines["NN"]["words_masked"]) == (1, 3)
    assert cue["accuracy"] < 0.7 < 0.85 < cue["control_accuracy"]
    assert min(line["accuracy"] for line in lines.values()) > 0.75
    assert {line["rows"] for line in table(tmp_path / "runs.csv")} == {"36"}  # the test part
    assert (tmp_path / "ablation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("hide", ["delete", "mask"])
@pytest.mark.parametrize("name", MODELS)
def test_swing_finds_the_planted_sentence(runs, planted, tmp_path, name, hide):
    results = jaxdecept.swing(runs(name), planted, tmp_path, hide=hide)
    swings, sentences = table(tmp_path / "swing.csv"), table(tmp_path / "sentences.csv")
    assert len(swings) == sum(results["swing"].values()) >= 10
    assert all("nights" in line["text"] for line in swings[:10])
    assert len(sentences) == 4 * 36
    changes = {
        cue: [abs(float(x["change"])) for x in sentences if ("nights" in x["text"]) == cue]
        for cue in (True, False)
    }
    assert np.mean(changes[True]) > 2 * np.mean(changes[False])
    for line in (line for line in table(tmp_path / "tags.csv") if line["tag"] == "CD"):
        cues = [x for x in swings if x["label"] == line["label"] and "nights" in x["text"]]
        assert float(line["share_holding"] or 0) * int(line["samples"]) == pytest.approx(len(cues))


def test_swing_deletes_by_default_and_controls_masking_with_masks_that_hide_nothing(runs):
    run = runs("blstm-words")
    model = jaxdecept.load(run)
    results = jaxdecept.swing(run, {"text": ["We stayed seven nights. The room was old."]})
    expected = model.predict_proba(["The room was old.", "We stayed seven nights."])
    np.testing.assert_allclose([line["p_masked"] for line in results["effects"]], expected, atol=1e-5)

    results = jaxdecept.swing(run, {"text": ["room room", "alone"]}, unit="word", hide="mask")
    whole, *longer = model.predict_proba(["room room", "qqqq room room", "room qqqq room"])
    assert (
        min(abs(p - whole - results["control_change"]) for p in longer)
        < 1e-5
        < abs(results["control_change"])
    )


def test_swing_takes_words_of_unlabelled_texts(runs, planted, tmp_path):
    texts = {"text": planted.texts[:30]}
    jaxdecept.swing(runs("ngram"), texts, tmp_path)
    with pytest.raises(RunError, match="unit was 'sentence'"):
        jaxdecept.swing(runs("ngram"), texts, tmp_path, unit="word")
    results = jaxdecept.swing(runs("ngram"), texts, tmp_path, unit="word", overwrite=True)
    assert len(table(tmp_path / "words.csv")) == results["units"] == 30 * 16
    assert not (tmp_path / "sentences.csv").exists()
    swings = table(tmp_path / "swing.csv")
    assert len(swings) == sum(results["swing"].values()) >= 10
    found = {(line["text"], line["answer"], line["label"], line["tag"]) for line in swings}
    assert found <= {("three", "truthful", "", "CD"), ("seven", "deceptive", "", "CD")}
    assert planted.texts[0] in re.sub("<[^>]*>", "", (tmp_path / "report.html").read_text("utf-8"))


def test_swing_prints_the_effects_within_one_text(runs, capsys):
    def printed(*arguments, status=0):
        assert main(["swing", run, *arguments]) == status
        return "".join(capsys.readouterr())

    def strongest(*arguments):
        return min(
            re.findall(r"^([+-][\d.]+) .{6} (.*)", printed(*arguments), re.M), key=lambda x: float(x[0])
        )[1]

    run = str(runs("ngram"))
    text = "The room was old. We stayed seven nights."
    assert strongest("--text", text) == "We stayed seven nights."
    assert strongest("--text", text, "--unit", "word") == "seven"
    assert strongest("--text", "We stayed seven nights.") == "seven"
    assert "--unit word" in printed("--text", "Just one.", "--unit", "sentence", status=1)
    assert "two words" in printed("--text", "", status=1)
    assert "at most 2,000" in printed("--text", "no " * 2001, status=1)
    assert "either" in printed(status=1)
    assert "--out" in printed("--data", "demo", status=1)


def test_seeds_are_trained_and_ablated_in_two_commands(planted, tmp_path, capsys):
    write_table(
        data := tmp_path / "data.csv",
        {"text": planted.texts, "label": planted.labels, "speaker": planted.speakers},
    )
    assert main(["train", "ngram", "--data", str(data), "--out", str(tmp_path / "runs"), "--seeds", "3"]) == 0
    ablate = ["ablate", str(tmp_path / "runs"), "--data", str(data), "--out", str(tmp_path / "out"), "--tags"]
    assert main([*ablate, "cd,NN"]) == 0
    accuracies = [float(x["accuracy"]) for x in table(tmp_path / "out/runs.csv") if x["tag"] == "CD"]
    (line,) = (x for x in table(tmp_path / "out/ablation.csv") if x["tag"] == "CD")
    assert len(accuracies) == 3
    assert float(line["accuracy_deviation"]) == pytest.approx(np.std(accuracies, ddof=1))
    assert main([*ablate, "NN"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*ablate, "NN", "--overwrite"]) == 0
    assert main([*ablate, "NOUN"]) == 1
    assert "Did you mean 'NN'" in capsys.readouterr().err


def test_texts_stay_text_and_no_run_or_result_is_lost(runs, planted, tmp_path):
    hostile = [f"=1+1 <script>alert({row})</script> was here. We stayed seven nights." for row in range(3)]
    corpus = jaxdecept.Corpus(texts=[*hostile, "One sentence."], labels=[1] * 4, source="<b>mine</b>")
    results = jaxdecept.swing(runs("ngram"), corpus, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;alert(2)" in page
    assert table(tmp_path / "sentences.csv")[0]["text"].startswith("'=1+1")
    assert results["left_out"] == 1
    assert jaxdecept.swing(runs("ngram"), corpus, tmp_path) == results
    with pytest.raises(RunError, match="other data"):
        jaxdecept.swing(runs("ngram"), dataclasses.replace(corpus, labels=[0] * 4), tmp_path)
    for out in runs("ngram"), tmp_path:
        with pytest.raises(RunError, match="holds other files"):
            jaxdecept.ablate(runs("ngram"), planted, out, overwrite=True)
    with pytest.raises(DataError, match="two sentences"):
        jaxdecept.swing(runs("ngram"), corpus.take([3]), tmp_path, overwrite=True)
    assert json.loads((tmp_path / "results.json").read_text()) == results


def test_length_alone_is_not_taken_for_less_variation():
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    mix = random.dirichlet(np.full(12, 5.0))
    shorter = random.multinomial(random.integers(8, np.where(labels, 14, 40)), mix)
    found = tag_counts.variation(shorter, labels, np.arange(600) // 4)
    assert found["counts"]["interval"][1] < 0.8
    assert found["length_controlled"]["interval"][0] < 1 < found["length_controlled"]["interval"][1]
    deviations = [np.sqrt(shorter[labels == label].var(0, ddof=1).sum()) for label in (0, 1)]
    assert found["counts"]["ratio"] == pytest.approx(deviations[1] / deviations[0])

    formulaic = random.multinomial(np.where(labels, 8, 20), mix) + labels[:, None]
    assert tag_counts.variation(formulaic, labels, np.arange(600))["length_controlled"]["interval"][1] < 0.8
    assert tag_counts.variation(formulaic[:6], labels[:6], np.arange(6)) is None


def test_words_keep_their_places_among_quotes_and_contractions():
    text = "\u201cWe didn\u2019t,\u201d he said. It's ''two'' \"rooms\" \U0001f600!"
    found = [(text[slice(*word.span)], word.tag) for word in tagging.words(text)]
    assert [word for word, _ in found] == ["We", "did", "n\u2019t", "he", "said", "It", "'s", "two", "rooms"]
    assert {("two", "CD"), ("rooms", "NNS"), ("n\u2019t", "RB")} <= set(found)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text(max_size=3) | st.sampled_from([" ", "'", '"', "`", ".", "...", "--", "cannot", "(", "A"])
    )
)
def test_any_text_can_be_tagged(parts):
    text = "".join(parts)
    edges = [edge for word in tagging.words(text) for edge in word.span]
    assert [0, *edges, len(text)] == sorted([0, *edges, len(text)])


def test_nltk_data_is_fetched_on_first_use_and_a_failure_is_explained(monkeypatch):
    fetched = []

    def load():
        if not fetched:
            raise LookupError
        return "tool"

    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.setattr(nltk, "download", lambda *_, **__: False)
    with pytest.raises(DataError, match="NLTK_DATA"):
        tagging._with_data("punkt_tab", load)
    monkeypatch.setattr(nltk, "download", lambda *words, **_: not fetched.append(words))
    assert tagging._with_data("punkt_tab", load) == "tool"
    assert fetched == [("punkt_tab", *nltk.data.path)]
