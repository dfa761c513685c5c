"""Each stage of ComParE and GeMAPS against openSMILE's inner output, fed with that of the stage before."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.features.acoustic import (
    compare,
    contours,
    egemaps,
    functionals,
    harmonics,
    loops,
    subharmonics,
)
from jaxdecept.features.acoustic.cycles import perturbations
from jaxdecept.features.acoustic.descriptors import FRAMING
from jaxdecept.features.acoustic.driver import Clips
from jaxdecept.features.acoustic.framing import to_levels
from tests.features.programs import compiled_quickly
from tests.features.sounds import RATE, real_speech

FRAMES = 200  # short ones
LONG_FRAMES = FRAMES - 4


@pytest.fixture(scope="module")
def samples(real_data):
    utterances = real_speech(real_data / "trial/utterances.csv", 4).waveforms
    return np.minimum(np.concatenate(utterances)[: 160 * (FRAMES + 1)], 32767 / 32768)


@pytest.fixture(scope="module")
def block(samples):
    return np.pad(samples, (0, FRAMING.block_samples(FRAMES) - len(samples)))


@pytest.fixture(scope="module")
def inner(samples, opensmile):
    """[frames, values] at one of openSMILE's levels."""

    @functools.cache
    def at_level(name, level):
        return opensmile.Smile(opensmile.FeatureSet[name], level)(samples, RATE)[0].T

    return at_level


@pytest.fixture(scope="module")
def measures(block):
    return np.asarray(compiled_quickly(compare.measure_frames)(block))


def assert_alike(actual, expected, share=1.0):
    """In that share of the frames, each contour is within 0.1% of its deviation."""
    close = np.abs(actual - expected) <= 1e-3 * expected.std(axis=0) + 1e-12
    assert close.mean(axis=0).min() >= share, close.mean(axis=0)


def levels_and_pitch(block, hertz):
    return to_levels(block).astype(np.int16)[None], np.pad(hertz, (0, FRAMES - len(hertz)))[:, None]


def test_pitch_candidates(measures, inner):
    assert_alike(measures[:LONG_FRAMES, :12], inner("IS13", "is13_pitchShsG60")[:, 1:13], share=0.99)


def test_the_path_through_the_candidates(measures, inner):
    candidates = np.column_stack([inner("IS13", "is13_pitchShsG60")[:, 1:13], measures[:LONG_FRAMES, 12]])
    track = functools.partial(subharmonics.track, limits=compare.PITCH)
    pitch = compiled_quickly(track)(candidates[:, None], np.array([LONG_FRAMES]))
    expected = inner("IS13", "is13_pitchG60")
    assert 0.2 < np.mean(expected[:, 0] > 0) < 1
    np.testing.assert_array_equal(np.hstack([pitch.hertz, pitch.voicing]), expected)


def test_jitter_shimmer_and_noise_by_either_rule(block, inner):
    measure = compiled_quickly(lambda levels, pitch, is13: perturbations(levels, pitch, compare.SEARCH, is13))
    inputs = levels_and_pitch(block, inner("IS13", "is13_pitchG60")[:, 0])
    for name, share in [("ComParE_2016", 0.99), ("IS13", 0.95)]:
        ours = np.asarray(measure(*inputs, name == "IS13"))[:LONG_FRAMES, 0]
        assert_alike(ours, inner(name, "is13_jitterShimmer"), share)


def test_smoothed_contours_of_energy_and_spectrum_and_their_deltas(measures, inner):
    clips = Clips(measures[:, None], np.array([FRAMES]), np.zeros((1, 0), np.int16))
    smooth = compiled_quickly(compare.plain_contours)(clips)
    for ours, stage in [(smooth, "smo"), (compiled_quickly(contours.deltas)(smooth), "smo_de")]:
        expected = [inner("IS13", f"is13_lld{group}_{stage}")[: LONG_FRAMES - 2] for group in "AB"]
        assert_alike(np.asarray(ours)[: LONG_FRAMES - 2, 0], np.hstack(expected), share=0.99)


def test_smoothing_and_deltas_that_skip_zeros(inner):
    raw = np.hstack([inner("IS13", "is13_pitchG60"), inner("IS13", "is13_jitterShimmer")])
    smooth = compiled_quickly(contours.smoothed_without_zeros)(raw, LONG_FRAMES)
    settled = LONG_FRAMES - compare.PITCH.pending - 2
    assert_alike(np.asarray(smooth)[:settled], inner("IS13", "is13_lld_nzsmo")[:settled])
    deltas = np.asarray(compiled_quickly(contours.deltas_without_zeros)(smooth))
    assert_alike(deltas[:settled], inner("IS13", "is13_lld_nzsmo_de")[:settled])


def test_spectral_balance(block, inner):
    ours = np.asarray(compiled_quickly(egemaps.measure_frames)(block))[:, 15:19]
    slopes_first = ours[:, [2, 3, 0, 1]]
    assert_alike(slopes_first, inner("eGeMAPSv02", "gemapsv01b_logSpectral"), share=0.99)


def test_formants_and_harmonics(block, inner):
    hertz = inner("eGeMAPSv02", "gemapsv01b_logPitch")[:, 0]
    voiced = np.flatnonzero(hertz)
    ours = np.asarray(compiled_quickly(harmonics.of_voiced_frames)(*levels_and_pitch(block, hertz)))[:, 0]
    formants = inner("eGeMAPSv02", "gemapsv01b_formants")[voiced]
    assert_alike(ours[voiced][:, [3, 6, 9, 4, 7, 10]], formants[:, [0, 1, 2, 5, 6, 7]], share=0.99)
    assert_alike(
        ours[:LONG_FRAMES, [0, 1, 2, 5, 8, 11]], inner("eGeMAPSv02", "gemapsv01b_harmonics"), share=0.99
    )


def test_percentiles_equal_numpys_with_ties_and_both_signs():
    random = np.random.default_rng(0)
    values = (random.normal(size=(60, 9, 3)).round(1) * [1e-12, 1, 1e12]).astype(np.float32)
    counts = np.array([1, 2, 3, 4, 5, 8, 17, 59, 60])
    percents = 1, 25, 50, 75, 99
    ours = compiled_quickly(lambda x, n: functionals.percentiles(contours.Contours(x, n), percents))(
        values, counts[:, None]
    )
    expected = np.stack(
        [np.percentile(values[:count, row], percents, axis=0) for row, count in enumerate(counts)], 1
    )
    np.testing.assert_allclose(np.array(ours) / [1e-12, 1, 1e12], expected / [1e-12, 1, 1e12], atol=1e-6)


@pytest.mark.parametrize("length", [1, 4, 5, 70])
def test_running_results_equal_a_plain_loops(length):
    values = np.random.default_rng(length).integers(0, 9, (3, length)) * (np.arange(length) % 7 == 2)
    running = compiled_quickly(
        lambda x: jnp.stack([loops.running_sum(x, axis=1), loops.fill_forward(x, axis=1)])
    )
    latest = np.maximum.accumulate(np.where(values != 0, np.arange(length), 0), axis=1)
    np.testing.assert_array_equal(
        running(values), [values.cumsum(axis=1), np.take_along_axis(values, latest, 1)]
    )
