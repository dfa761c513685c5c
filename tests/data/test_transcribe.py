"""Transcription with whisper-tiny, of a real recording whose words have known times."""

import csv
import io
import json
import re
import shutil
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import Clip, read_clips, write_table
from jaxdecept.data.segmenting.textgrid import read_textgrid
from jaxdecept.data.segmenting.tiers import without_pauses
from jaxdecept.data.transcription.rows import texts_of_rows
from jaxdecept.data.transcription.whisper import Whisper
from jaxdecept.data.transcription.windows import plan_windows
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import JaxdeceptError

SILENCE = 40  # seconds before the speech


def call(*words):
    return main(list(map(str, words)))


def plain_words(text):
    return re.findall(r"[a-z']+", text.lower())


@pytest.fixture(scope="module")
def speech(real_data):
    return next(read_clips([Clip(real_data / "formats/mfa/acoustic_corpus.wav")]))[1]


@pytest.fixture(scope="module")
def interview(speech, tmp_path_factory):
    """Faint noise, and then the speech."""
    path = tmp_path_factory.mktemp("interview") / "ann.wav"
    soundfile.write(path, np.append(np.random.default_rng(0).normal(0, 1e-3, SILENCE * 16000), speech), 16000)
    return path


@pytest.fixture
def batches(monkeypatch):
    """The number of windows in each batch that Whisper hears."""
    sizes = []
    words_of = Whisper.words_of

    def counting(self, windows, language):
        sizes.append(len(windows))
        return words_of(self, windows, language)

    monkeypatch.setattr(Whisper, "words_of", counting)
    return sizes


def test_words_go_to_the_units_in_which_an_aligner_found_them(interview, tiny_whisper, real_data, tmp_path):
    jaxdecept.segment(interview, tmp_path / "units.csv", transcribe=True, model=tiny_whisper)
    corpus = jaxdecept.read_corpus(tmp_path / "units.csv")
    aligned = without_pauses(read_textgrid(real_data / "formats/mfa/acoustic_corpus.TextGrid")[0].intervals)
    found = [
        any(
            clip.start <= SILENCE + (start + end) / 2 <= clip.end and word in plain_words(text)
            for clip, text in zip(corpus.clips, corpus.texts, strict=True)
        )
        for start, end, word in aligned
    ]
    assert np.mean(found) > 0.7
    assert len(plain_words(" ".join(corpus.texts))) < 1.2 * len(aligned)
    assert corpus.clips[0].start > SILENCE
    assert corpus.transcribers == ["faster-whisper whisper-tiny"]


def test_from_recordings_and_key_presses_to_a_report_and_scores(interview, tiny_whisper, tmp_path, capsys):
    folder = tmp_path / "in"
    folder.mkdir()
    shutil.copy(interview, folder)
    whisper = "--transcribe", "--model", tiny_whisper
    assert call("segment", folder, *whisper, "--out", tmp_path / "all.csv") == 0
    starts = [clip.start for clip in jaxdecept.read_corpus(tmp_path / "all.csv").clips]
    write_table(folder / "ann.csv", {"time": starts, "key": ("TF" * 20)[: len(starts)]})
    assert call("segment", folder, "--keypresses", folder, *whisper, "--out", tmp_path / "units.csv") == 0
    run = tmp_path / "run"
    assert (
        call("train", "hybrid", "--data", tmp_path / "units.csv", "--out", run, "--set", "train.epochs=1")
        == 0
    )
    assert json.loads((run / "metrics.json").read_text())["transcribed_by"] == ["faster-whisper whisper-tiny"]
    assert "machine transcripts, by faster-whisper whisper-tiny" in (run / "report.html").read_text("utf-8")

    capsys.readouterr()
    assert call("predict", run, "--audio", interview, "--segment", *whisper) == 0
    scores = [float(row["p_deceptive"]) for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    expected = jaxdecept.load(run).predict_proba(jaxdecept.read_corpus(tmp_path / "all.csv"))
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    (tmp_path / "a.srt").write_text("1\n00:00:41,000 --> 00:00:43,000\nNot me")
    assert call("predict", run, "--audio", interview, "--segment", "--transcript", tmp_path / "a.srt") == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(scores)


def test_a_manifest_keeps_its_columns_and_its_peoples_texts(interview, tiny_whisper, tmp_path, batches):
    columns = {
        "file": [interview] * 4,
        "start": [0, 40, 41, 50],
        "end": [39, 50, 42, 70],
        "text": ["", "", "=mine", ""],
        "label": ["lie", "truth"] * 2,
        "Speaker ID": "aabb",
        "split": ["train", "train", "test", "test"],
        "room": "wxyz",
    }
    write_table(tmp_path / "in.csv", columns)
    command = "transcribe", tmp_path / "in.csv", "--model", tiny_whisper, "--out"
    assert call(*command, tmp_path / "new/out.csv") == 0
    before, after = (jaxdecept.read_corpus(tmp_path / name) for name in ("in.csv", "new/out.csv"))
    assert (after.texts[0], after.texts[2]) == ("", "=mine")
    assert "acoustic" in after.texts[1].lower() and "thanks" in after.texts[3].lower()
    assert [bool(name) for name in after.metadata["transcribed_by"]] == [True, True, False, True]
    assert after.fingerprints("audio") == before.fingerprints("audio")
    assert (after.speakers, after.splits) == (before.speakers, before.splits)
    assert (after.labels.tolist(), after.metadata["room"]) == ([1, 0, 1, 0], tuple("wxyz"))
    assert sum(batches) <= 1  # the rows share one window, which another test may have left in the cache
    assert call(*command, tmp_path / "new/out.csv") == call(*command, tmp_path / "in.csv", "--overwrite") == 1


def test_clips_share_batches_and_a_stopped_job_carries_on(
    speech, tiny_whisper, tmp_path, batches, monkeypatch
):
    parts = speech[16_000:48_000], speech[16_000:64_000], speech[16_000:80_000], np.zeros(16_000)
    clips = [{"array": part, "sampling_rate": 16000} for part in parts]
    corpus = jaxdecept.Corpus(clips=clips, texts=list("abcd"))
    counting = Whisper.words_of

    def stopping(self, windows, language):
        if len(windows) == 1:
            raise KeyboardInterrupt
        return counting(self, windows, language)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Whisper, "words_of", stopping)
        jaxdecept.transcribe(corpus, model=tiny_whisper, language="en-US")
    filled = jaxdecept.transcribe(corpus, model=tiny_whisper, language="en")
    assert ["acoustic" in text.lower() for text in filled.texts] == [True, True, True, False]
    assert (filled.texts[3], filled.metadata["original_text"]) == ("", tuple("abcd"))
    assert jaxdecept.transcribe(corpus, model=tiny_whisper, language="en").texts == filled.texts
    assert batches == [2, 1]
    jaxdecept.transcribe(corpus.take([0]), model=tiny_whisper, language="en", prompt="Well.")
    assert batches == [2, 1, 1]


def test_unusable_models_and_languages_are_refused(interview, tiny_whisper, tmp_path, monkeypatch):
    def refused(message, **options):
        with pytest.raises(JaxdeceptError, match=message):
            jaxdecept.transcribe({"audio": [str(interview)]}, **options)

    def offline(name):
        raise ConnectionError("no route")

    monkeypatch.setattr("faster_whisper.download_model", offline)
    refused(r"(?s)could not be downloaded.*no route.*--model openai/whisper-small", model="small")
    refused("none of these names: .*large-v3", model="huge")
    refused("no such folder", model=tmp_path / "gone")
    (tmp_path / "model.safetensors").touch()
    refused("ct2-transformers-converter", model=tmp_path)
    (tmp_path / "model.bin").write_bytes(b"damaged")
    refused("convert it again", model=tmp_path)
    refused("only these codes: .*en,", model=tiny_whisper, language="english")


def test_the_errors_name_the_extra_and_the_command(tmp_path, monkeypatch, capsys):
    soundfile.write(tmp_path / "a.wav", np.zeros(800), 16000)
    write_table(tmp_path / "a.csv", {"audio": ["a.wav"] * 2, "label": ["lie", "truth"]})
    assert call("train", "hybrid", "--data", tmp_path / "a.csv", "--out", tmp_path / "run") == 1
    assert "jaxdecept transcribe" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "faster_whisper", None)
    assert call("transcribe", tmp_path / "a.csv", "--out", tmp_path / "b.csv") == 1
    assert "'.[speech]'" in capsys.readouterr().err


def test_a_row_does_not_get_the_words_of_a_neighbour_that_keeps_its_text(
    interview, tiny_whisper, monkeypatch
):
    words = [Cue(1.7, 2, "you?"), Cue(2.2, 3, "Home.")]
    monkeypatch.setattr("jaxdecept.data.transcription.rows.transcribe_recordings", lambda *_: [words])
    table = {"audio": [str(interview)] * 2, "start": [0, 2], "end": [2, 4], "text": ["Where were you?", ""]}
    assert jaxdecept.transcribe(table, model=tiny_whisper).texts == ("Where were you?", "Home.")


def test_units_in_which_no_word_is_heard_are_mentioned(tiny_whisper, tmp_path, capsys):
    time = np.arange(3 * 16000) / 16000
    soundfile.write(tmp_path / "a.wav", 0.3 * (time % 2 > 1) * np.sin(1500 * time), 16000)
    options = "--silence-db", 30, "--transcribe", "--model", tiny_whisper
    assert call("segment", tmp_path / "a.wav", *options, "--out", tmp_path / "units.csv") == 0
    assert "No words were heard" in capsys.readouterr().err


def test_rows_may_overlap_and_words_between_rows_belong_to_none():
    words = [Cue(1, 2, "one"), Cue(3.05, 3.25, "late"), Cue(5, 6, "question"), Cue(8, 9, "two")]
    spans = np.array([[7, 9], [0, 3], [0, 2], [8.5, 20]])
    assert texts_of_rows(spans, words) == ["two", "one late", "one", "two"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 6000), max_size=30))
def test_windows_hold_all_the_speech_once_and_give_its_times_back(frames):
    stretches = np.array(sorted(frames)[: len(frames) // 2 * 2]).reshape(-1, 2) * 0.032
    windows = plan_windows(Clip("a.wav"), stretches, 192)
    pieces = np.concatenate([np.zeros((0, 2)), *(window.pieces for window in windows)])
    assert (np.diff(pieces.ravel()) >= 0).all() and all(window.seconds <= 30 for window in windows)
    for start, end in stretches:
        assert np.diff(pieces.clip(start, end)).sum() == pytest.approx(end - start, abs=1e-4)
    for window in windows:
        (word,) = window.in_recording([Cue(window.seconds - 0.02, window.seconds, "last")])
        assert word.end == pytest.approx(window.pieces[-1, 1], abs=1e-3)
