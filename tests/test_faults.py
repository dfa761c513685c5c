"""Kills, signals and full disks, in real processes."""

import random
import re
import signal
import time

import pytest

import jaxdecept
from jaxdecept.bench.random_encoder import write_random_encoder
from jaxdecept.cli import main
from jaxdecept.files import read_arrays
from tests.forked import Command

KILLS = 20
TRAIN = [
    "train",
    "blstm-words",
    "--set",
    "model.lstm.units=4",
    "--set",
    "train.patience=0",
    "--set",
    "train.batch_size=2",
]


def finish(process):
    status, messages = process.finish()
    # After a failed write, TensorStore's threads may print a traceback of their own.
    assert not re.search(r'File ".*jaxdecept.cli', messages), messages
    return status, messages


def wait_for(process, word):
    assert any(word in line for line in process.stderr)


def result(run):
    return (run / "predictions.csv").read_bytes(), {
        k: x.tobytes() for k, x in read_arrays(run / "model").items()
    }


@pytest.fixture(scope="module")
def train(small_manifest):
    return [*TRAIN, "--set", "train.epochs=100", "--data", small_manifest, "--out"]


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert finish(Command(*train, out))[0] == 0
    return result(out)


def test_twenty_kills_at_random_moments_end_in_the_unbroken_result(train, unbroken, tmp_path):
    """With a checkpoint at every chance, most kills fall within the writing of one."""
    moments = random.Random(0)
    for kill in range(KILLS):
        process = Command(*train, tmp_path, "--set", "train.checkpoint_seconds=0")
        for word in ["epoch", "epoch"] if kill % 4 else ["train rows"]:
            wait_for(process, word)
        time.sleep(moments.uniform(0, 0.1 if kill % 4 else 1))
        process.send_signal(signal.SIGKILL)
        assert finish(process)[0] == -signal.SIGKILL
    status, messages = finish(Command(*train, tmp_path))
    assert (status, "Resuming from step" in messages) == (0, True)
    assert result(tmp_path) == unbroken


def test_ctrl_c_and_sigterm_save_first(train, unbroken, tmp_path):
    saved = []
    for number in signal.SIGINT, signal.SIGTERM:
        process = Command(*train, tmp_path)
        wait_for(process, "epoch")
        wait_for(process, "epoch")
        process.send_signal(number)
        status, messages = finish(process)
        assert status == 128 + number
        saved += re.findall(r"Saved step (\d+)", messages)
    assert int(saved[0]) < int(saved[1])
    assert f"Resuming from step {saved[1]}\n" in finish(Command(*train, tmp_path))[1]
    assert result(tmp_path) == unbroken


def test_training_carries_on_after_a_full_disk(train, unbroken, tmp_path):
    for size in 200, 13_000, 40_000:  # enough to fail at run.json, at a checkpoint and at the report
        saving = ["--set", "train.checkpoint_seconds=0"] if size < 20_000 else []
        status, messages = finish(Command(*train, tmp_path, *saving, largest_file=size))
        assert status == 1
        assert "too large" in messages
        assert main(["predict", str(tmp_path), "--text", "no"]) == 1
    assert finish(Command(*train, tmp_path))[0] == 0
    assert result(tmp_path) == unbroken


@pytest.mark.parametrize(
    ("words", "written"),
    [
        (["features", "--out", "{}/is09.csv"], "is09.csv"),
        (["crossval", "ngram", "--out", "{}", "--data"], "predictions.csv"),
        (
            ["tune", "ngram", "--set", "tune.space.model.c=[1,2]", "--trials", "2", "--out", "{}", "--data"],
            "best.toml",
        ),
    ],
    ids=["features", "crossval", "tune"],
)
def test_other_commands_carry_on_after_a_full_disk(small_manifest, tmp_path, words, written):
    def command(name):
        return [*(word.format(tmp_path / name) for word in words), small_manifest]

    cache = {"JAXDECEPT_CACHE": str(tmp_path / "cache")}
    assert finish(Command(*command("full"), largest_file=20_000, **cache))[0] == 1
    sharing = [Command(*command(name), **cache) for name in ("full", "other")]
    assert [finish(process)[0] for process in sharing] == [0, 0]
    assert (tmp_path / "full" / written).read_bytes() == (tmp_path / "other" / written).read_bytes()


def test_a_gan_carries_on_after_a_full_disk_and_a_kill(small_manifest, small_corpus, real_data, tmp_path):
    words = sorted(set(" ".join(small_corpus.texts).split()))
    encoder = write_random_encoder(tmp_path / "encoder", words, layers=1, width=8, heads=1, masked_lm=True)
    overrides = {"model.encoder": encoder, "model.bert.head": "linear", "train.epochs": 1}
    jaxdecept.train("bert", small_corpus, tmp_path / "run", overrides=overrides)
    gan = ["gan", tmp_path / "run", "--data", small_manifest, "--set", "gan.length=3", "--set", "gan.steps=8"]
    gan += ["--set", "gan.checkpoint_seconds=0", "--out"]
    nltk = {"NLTK_DATA": str(real_data / "nltk_data")}
    assert finish(Command(*gan, tmp_path / "unbroken", **nltk))[0] == 0

    assert finish(Command(*gan, tmp_path / "broken", largest_file=5000, **nltk))[0] == 1
    process = Command(*gan, tmp_path / "broken", **nltk)
    wait_for(process, "The deceptive GAN")
    time.sleep(0.1)
    process.send_signal(signal.SIGKILL)
    assert finish(process)[0] == -signal.SIGKILL
    assert finish(Command(*gan, tmp_path / "broken", **nltk))[0] == 0
    assert (tmp_path / "broken/samples.csv").read_bytes() == (tmp_path / "unbroken/samples.csv").read_bytes()
