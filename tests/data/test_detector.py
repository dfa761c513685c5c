"""The trained detector, on real speech."""

import csv
from collections import defaultdict

import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import Clip, read_clips
from jaxdecept.data.segmenting.detector import Silero, find_speech, speech_probabilities
from jaxdecept.data.segmenting.textgrid import read_textgrid
from jaxdecept.data.segmenting.tiers import without_pauses


def samples_of(path):
    return next(read_clips([Clip(path)]))[1]


def units_of(samples, path, pause=0.05):
    soundfile.write(path, samples.clip(-1, 1), 16000)
    return find_speech(Clip(path), pause=pause, silence_db=None)


def share_kept(units, speech):
    overlaps = [np.minimum(units[:, 1], end) - np.maximum(units[:, 0], start) for start, end in speech]
    return np.clip(overlaps, 0, None).sum() / np.diff(speech).sum()


@pytest.fixture(scope="module")
def reading(real_data):
    """A recording with a noisy floor, and the times of its words."""
    folder = real_data / "formats/mfa"
    words = without_pauses(read_textgrid(folder / "acoustic_corpus.TextGrid")[0].intervals)
    return samples_of(folder / "acoustic_corpus.wav"), [word[:2] for word in words]


@pytest.mark.parametrize("gain", [1, 0.01])
def test_the_words_of_a_noisy_recording_are_kept_however_quiet_it_is(reading, tmp_path, gain):
    samples, words = reading
    units = units_of(samples * gain, tmp_path / "a.wav")
    assert share_kept(units, words) > 0.95
    assert np.diff(units).sum() < 0.9 * len(samples) / 16000


@pytest.mark.parametrize(("noise", "least"), [(0, 0.9), (10 ** (-10 / 20), 0.8)])
def test_trials_timed_speech_is_kept_also_in_white_noise(real_data, tmp_path, noise, least):
    timed = defaultdict(list)
    with (real_data / "trial/utterances.csv").open() as file:
        for row in csv.DictReader(file):
            timed[row["audio"]].append((float(row["start"]), float(row["end"])))
    shares = []
    lengths = []
    for name in list(timed)[::15]:
        samples = samples_of(real_data / "trial" / name)
        samples += noise * samples.std() * np.random.default_rng(0).standard_normal(len(samples))
        units = units_of(samples, tmp_path / "a.wav")
        shares.append(share_kept(units, timed[name]))
        lengths += np.diff(units).ravel().tolist()
    assert np.mean(shares) > least
    assert 0.4 < np.median(lengths) < 2


@pytest.mark.parametrize("pause", [0.05, 0.5])
def test_units_lie_at_least_a_pause_apart(reading, tmp_path, pause):
    units = units_of(reading[0], tmp_path / "a.wav", pause)
    assert pause - 1e-6 <= (units[1:, 0] - units[:-1, 1]).min() < 3 * pause + 0.1


def test_both_packages_agree_whatever_the_blocks(reading):
    samples = reading[0][:48_000]
    usual = speech_probabilities(np.array_split(samples, 7), Silero(on_arm_linux=False))
    other = speech_probabilities([samples], Silero(on_arm_linux=True))
    assert usual.min() < 0.1 < 0.9 < usual.max()
    assert np.abs(usual - other).mean() < 0.02


def test_a_sound_that_is_no_voice_gets_a_message_that_names_the_loudness_rule(tmp_path, capsys):
    time = np.arange(64_000) / 16000
    soundfile.write(tmp_path / "a.wav", 0.3 * np.sin(6000 * time) * (time % 1 < 0.5), 16000)
    assert main(["segment", str(tmp_path / "a.wav"), "--out", str(tmp_path / "a.csv")]) == 1
    assert "--silence-db 30" in capsys.readouterr().err
    assert jaxdecept.segment(tmp_path / "a.wav", tmp_path / "a.csv", silence_db=30)["units"] == 4


def test_a_clip_shorter_than_the_detectors_frame_has_no_speech(reading, tmp_path):
    assert units_of(reading[0][20_000:20_208], tmp_path / "a.wav").shape == (0, 2)


def test_the_loudness_rule_warns_of_its_fragments(reading, tmp_path, capsys):
    samples, _ = reading
    audio = tmp_path / "a.wav"
    soundfile.write(
        audio, samples + np.random.default_rng(0).normal(0, samples.std() / 2, len(samples)), 16000
    )
    assert main(["segment", str(audio), "--out", str(tmp_path / "a.csv"), "--silence-db", "30"]) == 0
    assert "mostly fragments" in capsys.readouterr().err
