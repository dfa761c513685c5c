"""IS13, ComParE 2016 and the GeMAPS sets, from samples to features, against the opensmile package.

`python -m benchmarks.feature_agreement` measures the same on whole corpora.
"""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.feature_agreement import agrees, column_groups, same_answers
from jaxdecept import features
from jaxdecept.features.acoustic.compare import IS13
from tests.features.programs import assert_lowers, compiled_quickly
from tests.features.sounds import RATE, padded, real_speech, voice

KINDS = ["compare_2016", "is13", "egemapsv02"]
NARROW = 5 * RATE  # clips up to here share one program


def compute(kind, waveforms, backend="jax"):
    clips = enumerate(np.asarray(waveform, np.float32) for waveform in waveforms)
    rows = dict(features.feature_set(kind).extractor(backend)(clips))
    return np.stack([rows[index] for index in range(len(waveforms))])


def reference(kind, waveforms):
    """One clip at a time, which starts no workers."""
    return np.concatenate([compute(kind, [waveform], "reference") for waveform in waveforms])


@pytest.fixture(scope="module")
def speech(real_data):
    """A seeded sample of utterances and digits."""
    utterances = real_speech(real_data / "trial/utterances.csv", 20, longest=NARROW)
    digits = real_speech(real_data / "digits/manifest.csv", 40, longest=NARROW)
    return utterances.waveforms + digits.waveforms, np.concatenate([utterances.labels, digits.labels])


@pytest.fixture(scope="module")
def both(speech, opensmile):
    return functools.cache(lambda kind: (compute(kind, speech[0]), reference(kind, speech[0])))


def share_alike(actual, expected, usual):
    """For each clip, the share of values within 1% of their deviation in `usual` clips."""
    return (np.abs(actual - expected) <= np.maximum(0.01 * usual.std(axis=0), 1e-6)).mean(axis=1)


@pytest.mark.parametrize("kind", [*KINDS, "gemapsv01b", "egemapsv01b"])
def test_names_are_opensmiles(kind, opensmile):
    assert features.feature_names(kind) == features.feature_set(kind).reference.names


def test_names_groups_and_the_preset_need_no_opensmile():
    code = """
import sys
sys.modules["opensmile"] = None
from jaxdecept import features, read_config
settings = read_config("paper/dnn-is13").features
print(features.extract([], settings.acoustic, backend=settings.backend).shape[1])
print(len(set(features.feature_groups("compare_2016"))), features.extract([], "egemapsv02").shape[1])
"""
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.stdout.split() == ["6373", "65", "88"], finished.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_every_group_agrees_on_real_speech(kind, both):
    close = agrees(*both(kind))
    groups = column_groups(kind)
    shares = {str(title): close[:, groups == title].mean() for title in set(groups)}
    assert close.mean() >= 0.995
    assert min(shares.values()) >= (0.94 if kind == "is13" else 0.98), shares


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_one_back_end_gives_the_same_answers_on_the_other(kind, both, speech):
    assert same_answers(*both(kind), speech[1]) >= 0.96  # one of 30 may lie on the boundary


@pytest.mark.parametrize("kind", ["gemapsv01b", "egemapsv01b"])
def test_the_older_gemaps_sets_agree(kind, speech, opensmile):
    digits = speech[0][-12:]
    assert agrees(compute(kind, digits), reference(kind, digits)).mean() >= 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_silence_tiny_clips_faint_sound_and_overload_agree(kind, both):
    gap = np.concatenate([voice(5000), np.zeros(6000), voice(5000, 1)])
    waveforms = [np.zeros(8000), np.zeros(0), voice(208), voice(960), voice(9000) / 300, gap]
    waveforms += [np.clip(9 * voice(9000), -1, 1), voice(9000) / 10 + 0.8]
    shares = share_alike(compute(kind, waveforms), reference(kind, waveforms), both(kind)[1])
    assert shares.min() >= 0.97, shares


@pytest.mark.parametrize("kind", KINDS[:2])
def test_every_small_number_of_frames_agrees(kind, both):
    waveforms = [voice(800 + 160 * frames, frames) for frames in range(1, 13)]
    shares = share_alike(compute(kind, waveforms), reference(kind, waveforms), both(kind)[1])
    assert shares.min() >= 0.98, shares


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_signals_give_finite_values(kind):
    time = np.arange(6000) / RATE
    waveforms = [np.ones(3000), -np.ones(3000), np.eye(1, 4000, 2000)[0], np.resize([1, -1], 3000)]
    waveforms += [np.full(3000, 1 / 32768), np.sign(np.sin(2 * np.pi * 100 * time))]
    waveforms += [np.sin(2 * np.pi * hertz * time) for hertz in (30, 52, 55, 200, 620, 1000)]
    waveforms += [voice(length, length) for length in np.random.default_rng(0).integers(1, 2500, 20)]
    assert np.isfinite(compute(kind, waveforms)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_clip_does_not_depend_on_its_neighbours(kind, both, speech):
    ours = both(kind)[0]
    order = np.random.default_rng(0).permutation(len(ours))[:25]
    assert share_alike(compute(kind, [speech[0][index] for index in order]), ours[order], ours).min() >= 0.999


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_padded_form_agrees_inside_jit_also_on_a_long_clip(kind, both, speech):
    # Only long clips reach the limit of 100 segments, and a wider gap between segments.
    waveforms = [np.concatenate(speech[0])[: 8 * RATE], speech[0][-1]]
    ours = np.asarray(compiled_quickly(getattr(features, f"{kind}_padded"))(*padded(waveforms)))
    assert ours.dtype == np.float32
    assert share_alike(ours, reference(kind, waveforms), both(kind)[1]).min() >= 0.97


@pytest.mark.parametrize("kind", ["compare_2016", "egemapsv02"])
def test_padded_forms_lower_for_cuda_and_tpu(kind, monkeypatch):
    assert_lowers(getattr(features, f"{kind}_padded"), monkeypatch)


def test_all_clips_up_to_41_seconds_share_three_programs_with_the_other_edition():
    traced = []

    def measure(block):
        traced.append(block.shape)
        return IS13.framing.by_step(block)[: IS13.framing.frames_in(block), :1]

    def summarize(clips, is13):
        traced.append(clips.levels.shape)
        return clips.counts[:, None] + is13

    lengths = [0, 40 * RATE, *np.random.default_rng(0).integers(1, 8 * RATE, 60)]
    for is13 in (True, False):
        counting = dataclasses.replace(
            IS13, columns=("n",), measure=measure, summarize=summarize, switches=(is13,)
        )
        rows = dict(counting.extractor()(enumerate(np.zeros(length, np.float32) for length in lengths)))
        frames = [(max(length, 960) - 320) // 160 + 1 for length in lengths]
        assert [rows[index][0] - is13 for index in range(len(lengths))] == frames
    assert len(traced) == 3
