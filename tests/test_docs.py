import dataclasses
import importlib
import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxdecept import read_config, read_corpus
from jaxdecept.analysis.adversarial.settings import GanSettings
from jaxdecept.cli import main
from jaxdecept.data import write_table
from jaxdecept.data.segmenting.textgrid import Interval, write_textgrid

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands_of(page):
    lines = "".join(examples(DOCS / f"{page}.md", "sh")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxdecept ")]
    assert commands
    return commands


def can_import(module):
    """Some versions of Flax cannot import NNX under the newest JAX."""
    try:
        return bool(importlib.import_module(module))
    except (ImportError, AttributeError):
        return False


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    Path("network.toml").write_text(*examples(DOCS / "library.md", "toml"))
    for example in examples(DOCS / "library.md", "python"):
        if "nnx" not in example or can_import("flax.nnx"):
            exec(example, names)
    assert len(names["tuned"].metrics["training"]["history"]) == 2
    assert sorted(names["three"].variables["params"]) == [
        "auxiliary_head",
        "frames",
        "head",
        "person",
        "words",
    ]
    assert min(names["accuracy"], names["folds"].mean()) > 0.6
    assert names["loss"] < 0.1
    inputs = [np.repeat(array, 3, axis=0) for array in names["inputs"]]
    exported = jax.jit(names["exported"].call)(names["model"].variables, *inputs)
    np.testing.assert_allclose(exported, np.repeat(names["p"], 3), atol=1e-4)
    assert names["scores"]["accuracy"] > 0.82  # beyond what either modality allows alone
    assert 0 < names["p"][0] < 1
    grads = names["grads"]
    for gradient in grads["encoder"]["layer_0"]["expand"]["kernel"], grads["BiLSTM_0"]["backward"]["kernel"]:
        assert 0 < np.abs(gradient).max() < np.inf


def test_the_example_of_a_branch_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for example in examples(DOCS / "extending.md", "python"):
        exec(example, names)
    assert names["letters"]["test"]["uar"] > 0.55


def test_every_setting_is_documented():
    text = "".join(
        (DOCS / page).read_text("utf-8") for page in ("configs.md", "data.md", "experiments.md", "tuning.md")
    )
    keys = [
        key
        for name in ("hybrid", "ngram", "forest", "probe")
        for key in flatten_dict(read_config(name).to_table(), sep=".")
    ]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key.split('.', 1)[-1]}`", text)] == []
    gan = (DOCS / "gan.md").read_text("utf-8")
    assert [f.name for f in dataclasses.fields(GanSettings) if f"`gan.{f.name}`" not in gan] == []


@pytest.fixture
def users_files(small_corpus, tmp_path, monkeypatch):
    """Small synthetic stand-ins for the files that the examples name."""
    import soundfile
    import tensorflow_datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tensorflow_datasets.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    columns = {"text": small_corpus.texts, "label": small_corpus.labels, "speaker": small_corpus.speakers}
    write_table("calls.csv", columns | {"audio": [clip.path for clip in small_corpus.clips]})
    shutil.copy("calls.csv", "new.csv")
    assert main(["features", "calls.csv", "--out", "is09.parquet"]) == 0
    rows = "".join(f"{row},{row % 2}\n" for row in range(20))
    Path("is09.arff").write_text(f"@attribute pitch numeric\n@attribute class numeric\n@data\n{rows}")
    soundfile.write("ann.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 80_000), 16000)
    write_textgrid(Path("ann.TextGrid"), "words", [Interval(n / 4, n / 4 + 0.1, "no") for n in range(20)], 5)
    write_table("ann.csv", {"time": np.arange(20) / 4 + 0.1, "key": "TF" * 10})


@pytest.mark.usefixtures("users_files", "nltk_data")
@pytest.mark.parametrize(
    "page", ["../README", "recordings", "experiments", "sources", "tuning", "analyses", "models", "encoders"]
)
def test_the_commands_run(page, tiny_encoder):
    """On the stand-ins, with a tiny encoder and less training."""
    for words in commands_of(page):
        words = ["calls.csv" if word == "ott" else word for word in words]
        words += ["--set", "train.epochs=1"] * (words[0] in ("train", "tune"))
        words += ["--trials", "1"] * ("--trials" in words) + ["--seeds", "2"] * ("--seeds" in words)
        if "bert" in words or any("model.encoder" in word for word in words):
            words += ["--set", f"model.encoder={tiny_encoder}"]
        assert main(words) == 0, words


def test_the_first_steps_lead_to_both_reports(tmp_path, monkeypatch, real_data, tiny_whisper):
    """With the smallest Whisper, and three stretches of one real recording for three people."""
    import soundfile

    monkeypatch.chdir(tmp_path)
    Path("interviews").mkdir()
    samples, rate = soundfile.read(real_data / "formats/mfa/acoustic_corpus.wav")
    for name, part in zip(["ann", "bob", "cy"], np.array_split(samples, 3), strict=True):
        soundfile.write(f"interviews/{name}.wav", part, rate)
        assert main(["segment", f"interviews/{name}.wav", "--out", f"{name}.csv"]) == 0
        starts = [clip.start for clip in read_corpus(f"{name}.csv").clips]
        write_table(f"interviews/{name}.csv", {"time": starts, "key": ("TF" * 20)[: len(starts)]})

    exec(*examples(DOCS / "first-steps.md", "python"), {})
    for words in commands_of("first-steps"):
        words += ["--set", "train.epochs=1"] * (words[0] in ("train", "crossval"))
        words += ["--model", str(tiny_whisper)] * ("--transcribe" in words)
        assert main(words) == 0, words
    assert all(Path(f"runs/{run}/report.html").exists() for run in ("first", "folds", "interviews"))


@pytest.mark.usefixtures("users_files")
def test_the_other_python_examples_run():
    names = {"waveforms": [np.zeros(1600), np.ones(800)]}
    for example in examples(PAGES[0], "python") + examples(DOCS / "data.md", "python"):
        exec(example, names)
    assert (names["p"].shape, names["x"].shape, len(names["train"]) > 1000) == ((80,), (2, 384), True)


def test_the_configs_are_valid(tmp_path):
    for example in (example for page in PAGES for example in examples(page, "toml")):
        (tmp_path / "config.toml").write_text(example)
        assert read_config(tmp_path / "config.toml") != read_config("hybrid")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
