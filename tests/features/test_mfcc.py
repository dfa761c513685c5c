"""MFCC against the python_speech_features package."""

import jax
import numpy as np
import pytest

from jaxdecept.errors import ConfigError
from jaxdecept.features import mfcc, mfcc_padded
from tests.features.sounds import RATE, padded, voice


def assert_equal_to_package(package, ours, waveforms, window=256, step=100, fft_size=512):
    for frames, waveform in zip(ours, waveforms, strict=True):
        expected = package.mfcc(waveform.astype(float), RATE, window / RATE, step / RATE, nfft=fft_size)
        assert frames.dtype == np.float32
        np.testing.assert_allclose(frames, expected, atol=1e-3, rtol=0)


def test_equals_the_package_at_any_length(python_speech_features):
    piece = 256 + 8191 * 100
    lengths = [
        1,
        208,
        255,
        256,
        257,
        356,
        357,
        piece,
        piece + 1,
        *np.random.default_rng(0).integers(1, 40000, 30),
    ]
    waveforms = [voice(length, seed) for seed, length in enumerate(lengths)]
    assert_equal_to_package(python_speech_features, mfcc(waveforms, RATE), waveforms)


def test_equals_the_package_on_silence_and_the_faintest_sound(python_speech_features):
    gap = np.concatenate([voice(1000), np.zeros(1000, np.float32), voice(1000)])
    waveforms = [np.zeros(900), gap, voice(3000) * np.float32(1e-20), voice(3000) * np.float32(1e-36)]
    assert_equal_to_package(python_speech_features, mfcc(waveforms, RATE), waveforms)


@pytest.mark.parametrize("backend", ["jax", "reference"])
@pytest.mark.parametrize(
    ("window", "step", "fft_size", "uncut"),
    [(400, 160, 512, 512), (700, 100, 512, 1024), (64, 200, 64, 64), (250, 250, 301, 301)],
)
def test_other_sizes_and_no_window_is_cut(python_speech_features, backend, window, step, fft_size, uncut):
    waveforms = [voice(length) for length in (40, 3000, 3100, 3333)]
    ours = mfcc(waveforms, RATE, backend=backend, window=window, step=step, fft_size=fft_size)
    assert_equal_to_package(python_speech_features, ours, waveforms, window, step, uncut)


def test_padded_form_equals_the_package_and_is_zero_after_each_count(python_speech_features):
    waveforms = [voice(length, length) for length in (1, 208, 357, 9000, 30000)]
    frames, counts = jax.device_get(jax.jit(mfcc_padded)(*padded(waveforms)))
    rows = list(zip(frames, counts, strict=True))
    assert_equal_to_package(python_speech_features, [row[:count] for row, count in rows], waveforms)
    assert not any(row[count:].any() for row, count in rows)


def test_gradients_reach_the_samples_and_not_the_padding():
    samples, lengths = padded([voice(700), voice(300)], filler=0.5)
    gradient = jax.jit(jax.grad(lambda x: mfcc_padded(x, lengths)[0][..., 0].sum()))(samples)
    # Scaling the samples by 1 + e adds 2e to the log energy of each of the 6 and 2 frames.
    np.testing.assert_allclose((gradient * samples).sum(axis=1), [12, 4], rtol=1e-3)
    assert not gradient[1, 300:].any()


def test_other_rates_are_resampled():
    assert [len(mfcc([np.zeros(rate)], rate)[0]) for rate in (8000, 16000, 44100)] == [159] * 3


@pytest.mark.parametrize("size", [0, 0.025])
def test_sizes_must_count_samples(size):
    with pytest.raises(ConfigError, match="whole number of samples"):
        mfcc([voice(800)], RATE, window=size)
