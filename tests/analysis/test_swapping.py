"""`ablate` on acoustic features and branches. All data here is synthetic."""

import csv
import dataclasses
from collections import Counter

import numpy as np
import pytest

import jaxdecept
from jaxdecept import features
from jaxdecept.analysis import swapping
from jaxdecept.analysis.feature_groups import groups_of_features
from jaxdecept.classifiers.protocol import BranchInputs
from jaxdecept.cli import main
from jaxdecept.data import Features, write_table
from jaxdecept.errors import ConfigError, DataError

NAMES = ["F0_sma_amean", "pcm_RMSenergy_sma_max", "voiceProb_sma_max", "age"]
NAMES += [f"pcm_fftMag_mfcc_sma[{number}]_amean" for number in range(1, 9)]
DENSE = {"layers": 1, "width": 16}
FOREST = {"preset": "forest", "model": {"trees": 30}}
TRAIN = {"epochs": 10, "learning_rate": 0.02}
MODELS = {
    "dnn": ({"model": {"kind": "dnn", "dense": DENSE}, "train": TRAIN}, None),
    "hybrid": (
        {"model": {"kind": "hybrid", "dense": DENSE, "lstm": {"units": 4}}, "train": TRAIN},
        "acoustic",
    ),
    "forest": (FOREST, None),
    "forest-ngram": ({"preset": "forest-ngram", "model": {"trees": 30, "select": 14}}, "acoustic"),
    "fusion": ({"model": {"kind": "fusion", "members": {"a": FOREST, "b": {"preset": "ngram"}}}}, "a"),
}


@pytest.fixture(scope="module")
def pitched():
    """Only the pitch tells the label."""
    random, rows = np.random.default_rng(0), np.arange(400)
    values = random.normal(size=(400, len(NAMES)))
    values[:, 0] += 6 * (rows % 2)
    texts = [" ".join(random.choice(["yes", "no", "well"], 3)) for _ in rows]
    return jaxdecept.Corpus(
        texts=texts, features=Features(NAMES, values), labels=rows % 2, speakers=rows // 10
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_planted_group_and_branch_are_found(pitched, tmp_path, name, nltk_data):
    config, branch = MODELS[name]
    jaxdecept.train(config, pitched, tmp_path / "run")
    results = jaxdecept.ablate(tmp_path / "run", pitched, tmp_path / "out")
    groups, branches, tags = (
        {line["tag"]: line for line in results["tags"] if line["kind"] == kind}
        for kind in ("features", "branch", "tag")
    )
    counts = {group: line["features_hidden"] for group, line in groups.items()}
    assert counts == {"pitch": 1, "energy": 1, "spectrum": 8, "voice-quality": 1, "other": 1}
    pitch = groups.pop("pitch")
    assert 0.4 < pitch["accuracy"] < 0.6 < 0.88 < pitch["control_accuracy"]
    assert abs(pitch["change"]) < 0.03
    assert groups["spectrum"]["control_accuracy"] < 0.75  # two times in three, it hides the pitch
    assert (len(branches), bool(tags)) == ((2, True) if branch else (0, False))
    if branch:
        assert branches.pop(branch)["difference"] == pytest.approx(-0.25, abs=0.06)
    assert min(line["accuracy"] for line in [*groups.values(), *branches.values()]) > 0.93
    assert "<td>voice-quality" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_blstm_over_frames_is_ablated_from_the_command_line(tmp_path, capsys):
    import soundfile

    random = np.random.default_rng(0)
    for row in range(80):  # only the loudness tells the label
        noise = random.uniform(-1, 1, random.integers(800, 1600))
        soundfile.write(tmp_path / f"{row}.wav", noise * (0.01, 0.5)[row % 2], 16000)
    data = tmp_path / "data.csv"
    write_table(data, {"audio": [f"{row}.wav" for row in range(80)], "label": np.arange(80) % 2})
    config = {"model": {"kind": "blstm-mfcc", "lstm": {"units": 4}}, "train": TRAIN | {"batch_size": 8}}
    jaxdecept.train(config, data, tmp_path / "run")
    command = ["ablate", str(tmp_path / "run"), "--data", str(data), "--out", str(tmp_path / "out")]
    assert main([*command, "--groups", "Energy,spectrum", "voice quality"]) == 0
    assert "reads no voice-quality features" in capsys.readouterr().out
    with (tmp_path / "out/ablation.csv").open(newline="") as file:
        accuracies = {line["tag"]: float(line["accuracy"]) for line in csv.DictReader(file)}
    assert accuracies["energy"] < 0.65 < 0.9 < accuracies["spectrum"]
    assert main([*command, "--tags", "NN"]) == 1
    assert "reads no text" in capsys.readouterr().err


def test_rows_keep_their_places_across_chunks_and_never_get_their_own_values(monkeypatch):
    class Echo:
        def branch_inputs(self, corpus):
            values = corpus.features.values
            return BranchInputs({"a": values}, {"a": ["F0", "loudness"]}, lambda changed: changed["a"][:, 0])

    monkeypatch.setattr(swapping, "_ROWS_AT_ONCE", 7)
    rows = np.arange(30)
    corpus = jaxdecept.Corpus(features=Features("xy", np.column_stack([rows, rows])))
    pitch, energy, branch = swapping.swap_inputs(Echo(), corpus, ["pitch", "energy"], branches=True, seed=0)
    assert (energy.p == rows).all()
    assert (pitch.p != rows).all() and (np.sort(pitch.p) == rows).all() and (branch.p == pitch.p).all()
    assert np.mean(pitch.control == rows) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("is09", {"pitch": 24, "energy": 24, "voice-quality": 24, "spectrum": 13 * 24}),
        ("mfcc", {"energy": 1, "spectrum": 12}),
        ("egemapsv02", {"pitch": 10, "energy": 11, "voice-quality": 10, "timing": 6, "spectrum": 51}),
    ],
)
def test_the_groups_of_a_feature_set(kind, expected):
    assert Counter(groups_of_features(features.feature_names(kind))) == expected


@pytest.mark.parametrize("kind", [kind for kind in features.KINDS if kind != "mfcc"])
def test_every_feature_of_every_set_has_a_group(kind, opensmile):
    found = set(groups_of_features(features.feature_names(kind)))
    assert found - {"timing"} == {"pitch", "energy", "spectrum", "voice-quality"}


def test_what_cannot_be_ablated_is_refused(runs, planted, tmp_path):
    for options, message in (
        ({"groups": ["pitch"]}, "reads no audio"),
        ({"groups": "pich"}, "Did you mean 'pitch'"),
        ({"hide": "masks"}, "Did you mean 'mask'"),
    ):
        with pytest.raises(ConfigError, match=message):
            jaxdecept.ablate(runs("ngram"), planted, tmp_path, **options)
    with pytest.raises(DataError, match="no 'label' column"):
        jaxdecept.ablate(runs("ngram"), dataclasses.replace(planted, labels=None), tmp_path)
    with pytest.raises(DataError, match="one held-out row"):
        jaxdecept.ablate(runs("ngram"), {"text": ["New."], "label": [1]}, tmp_path, branches=True)
