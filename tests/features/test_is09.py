"""IS09 against the opensmile package, and against what its definitions imply."""

import jax
import numpy as np
import pytest
import scipy.stats

from jaxdecept.errors import DataError
from jaxdecept.features import IS09_NAMES, is09, is09_padded, mfcc_padded
from jaxdecept.features.acoustic.contours import Contours
from jaxdecept.features.acoustic.is09 import describe
from tests.features.programs import assert_lowers
from tests.features.sounds import RATE, padded, voice


def column(features, name):
    return features[:, IS09_NAMES.index(name)]


def assert_close(actual, expected):
    """Within 0.1% of each feature's spread over the clips."""
    wrong = ~(np.abs(actual - expected) <= np.maximum(1e-3 * expected.std(axis=0), 1e-6))
    assert not wrong.any(), [(clip, IS09_NAMES[feature]) for clip, feature in np.argwhere(wrong)[:10]]


@pytest.fixture(scope="module")
def smile(opensmile):
    return opensmile.Smile(opensmile.FeatureSet.IS09)


def test_names_are_opensmiles(smile):
    assert list(IS09_NAMES) == smile.feature_names


def test_equals_opensmile_at_every_small_number_of_frames(smile):
    lengths = [400, 559, 560, 720, 880, 1040, 1200, 1360, 5000]
    waveforms = [voice(length, seed) for seed, length in enumerate(lengths)]
    assert_close(is09(waveforms, RATE), np.stack([smile(waveform, RATE).ravel() for waveform in waveforms]))


def test_equals_opensmile_across_blocks_batches_and_pieces(smile):
    frame_counts = [254, 255, 256, 257, 512, 513, 4097, 8192, 8193]
    waveforms = [voice(240 + 160 * count, count) for count in frame_counts]
    assert_close(is09(waveforms, RATE), np.stack([smile(waveform, RATE).ravel() for waveform in waveforms]))


def test_back_ends_agree_on_silence_faint_sound_and_overload(opensmile):
    waveforms = [np.zeros(3000), np.zeros(0), voice(208), voice(9000) / 300, voice(9000) * 9, np.ones(3000)]
    ours = is09(waveforms, RATE)
    assert_close(ours, is09(waveforms, RATE, backend="reference"))
    assert column(ours, "pcm_zcr_sma_max")[-1] == 0


def test_a_steady_tone_has_its_pitch_and_crossing_rate():
    time = np.arange(RATE) / RATE
    buzz = sum(np.sin(2 * np.pi * 200 * order * time) / order for order in range(1, 30)) / 4
    features = is09([buzz, 0.5 * np.sin(2 * np.pi * 1000 * time + 0.3)], RATE)
    assert column(features, "F0_sma_max")[0] == pytest.approx(200)
    assert column(features, "pcm_zcr_sma_amean")[1] == pytest.approx(2 * 1000 / RATE, abs=1 / 399)


def test_statistics_equal_scipys():
    contours = np.random.default_rng(0).gamma(2, size=(3, 50, 2)).astype(np.float32) * np.float32([1e-9, 1e3])
    counts = np.array([50, 7, 3])
    described = jax.jit(lambda: describe(Contours(contours.swapaxes(0, 1), counts[:, None])))().reshape(
        3, 2, 12
    )
    for row, channel in np.ndindex(3, 2):
        x, time = contours[row, : counts[row], channel].astype(float), np.arange(counts[row])
        line = np.polyfit(time, x, 1)
        expected = [x.max(), x.min(), np.ptp(x), x.argmax(), x.argmin(), x.mean(), *line]
        expected += [np.mean((x - np.polyval(line, time)) ** 2), x.std()]
        expected += [scipy.stats.skew(x), scipy.stats.kurtosis(x, fisher=False)]
        np.testing.assert_allclose(described[row, channel], expected, rtol=1e-3)


def test_a_clip_does_not_depend_on_its_neighbours():
    random = np.random.default_rng(1)
    waveforms = [voice(length, seed) for seed, length in enumerate(random.integers(1, 60000, 70))]
    order = random.permutation(len(waveforms))
    features = is09(waveforms, RATE)
    assert features.dtype == np.float32
    assert_close(is09([waveforms[index] for index in order], RATE), features[order])


def test_padded_form_equals_the_list_form_inside_jit():
    waveforms = [voice(length, length) for length in (0, 208, 560, 4321, 20000, 30000)]
    waveforms[3] *= 9
    assert_close(np.asarray(jax.jit(is09_padded)(*padded(waveforms))), is09(waveforms, RATE))


def test_integers_and_floats_give_the_same_features():
    integers = np.stack([voice(200, seed) * 32768 for seed in range(4)]).astype(np.int16)
    expected = is09(integers / 32768, RATE)
    np.testing.assert_array_equal(is09(integers, RATE), expected)
    assert_close(np.asarray(is09_padded(integers, np.full(4, 200))), expected)


def test_no_waveforms_give_no_rows():
    assert is09([], RATE).shape == (0, 384)


def test_misshapen_input_is_refused():
    with pytest.raises(DataError, match=r"\[waveform\]"):
        is09(voice(800), RATE)
    with pytest.raises(DataError, match=r"Waveform 1: .*NaN"):
        is09([voice(800), np.full(800, np.nan)], RATE)
    with pytest.raises(DataError, match=r"\[clips, samples\]"):
        is09_padded(voice(800), 800)
    with pytest.raises(DataError, match="uint8"):
        is09_padded(np.zeros((1, 800), np.uint8), np.array([800]))


@pytest.mark.parametrize("function", [is09_padded, mfcc_padded])
def test_padded_forms_lower_for_cuda_and_tpu(function, monkeypatch):
    assert_lowers(function, monkeypatch)
