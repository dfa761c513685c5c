"""Thirteen MFCC per frame as python_speech_features defines them, in JAX."""

import functools
import math
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.errors import ConfigError
from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.blocks import Extractor, Item, compiled
from jaxdecept.features.acoustic.framing import (
    AnyArray,
    Framing,
    checked_batch,
    map_clips,
    map_padded,
    row_by_row,
    zero_padding,
)
from jaxdecept.features.acoustic.reference import SpeechFeaturesMfcc

WINDOW = 256
STEP = 100
FFT_SIZE = 512

_LOG_SILENCE = math.log(np.finfo(np.float64).eps)  # python_speech_features' logarithm of a power of 0
_GAIN = 2.0**32  # lifts subnormal samples, which Opus gives for silence and XLA would read as 0


def mfcc_framing(window: int = WINDOW, step: int = STEP, fft_size: int = FFT_SIZE) -> Framing:
    """Sizes count samples at 16 kHz. The FFT size rises to a power of two if the window would not fit."""
    for name, value in {"window": window, "step": step, "fft_size": fft_size}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ConfigError(f"The MFCC {name} is {value!r}. Give a whole number of samples, 1 or more.")
    uncut = fft_size if window <= fft_size else 1 << int(window - 1).bit_length()
    return Framing(window, step, uncut, keep_partial=True)


@functools.partial(jax.jit, static_argnames=("window", "step", "fft_size"))
def mfcc_padded(
    samples: ArrayLike,
    lengths: ArrayLike,
    *,
    window: int = WINDOW,
    step: int = STEP,
    fft_size: int = FFT_SIZE,
) -> tuple[jax.Array, jax.Array]:
    """[B, S] samples at 16 kHz, of which row b holds lengths[b] -> frames [B, T, 13] and counts [B].

    A pure function. Frames after a row's count are zero.

    `window`, `step` and `fft_size` count samples. Raises `DataError` if the shapes are wrong.
    """
    framing = mfcc_framing(window, step, fft_size)
    samples, lengths = checked_batch(samples, lengths)
    if jax.export.is_symbolic_dim(samples.shape[0]):
        sized = functools.partial(mfcc_padded, window=window, step=step, fft_size=fft_size)
        return row_by_row(sized, samples, lengths)
    emphasized = zero_padding(_emphasize(samples), lengths)
    counts = framing.count(lengths)
    frames = map_padded(functools.partial(_measure_frames, framing), framing, emphasized)
    return zero_padding(frames, counts), counts


class _Mfcc:
    """Our implementation in the table of feature sets."""

    names = SpeechFeaturesMfcc.names

    def extractor(self, **sizes: int) -> Extractor:
        """Gives each clip's [T, 13] frames, of the sizes that `mfcc_framing` takes."""
        return functools.partial(_stream, mfcc_framing(**sizes))


MFCC = _Mfcc()


def _stream(framing: Framing, clips: Iterable[Item]) -> Iterator[Item]:
    emphasized = ((index, _emphasize(samples)) for index, samples in clips)
    return map_clips(functools.partial(compiled(_measure_frames, 0), framing), framing, emphasized)


def _emphasize(samples: AnyArray) -> AnyArray:
    """Pre-emphasis along the last axis, times `_GAIN`. In place where it can be: a clip may last hours."""
    arrays = samples.__array_namespace__()
    result = arrays.concat([arrays.zeros_like(samples[..., :1]), samples[..., :-1]], axis=-1)
    result *= -spectra.PRE_EMPHASIS
    result += samples
    result *= _GAIN
    return result


def _measure_frames(framing: Framing, block: jax.Array) -> jax.Array:
    """A block from `_emphasize` -> [F, 13]."""
    frames = framing.split(block, np.ones(framing.window))
    # The reference works in float64. In float32 a faint frame's power underflows unless it is scaled.
    peak = jax.lax.stop_gradient(jnp.abs(frames).max(axis=1, keepdims=True))
    peak = jnp.where(peak > 0, peak, 1)
    sums = spectra.project(spectra.power_spectrum(frames / peak), _whole_and_bands(framing.fft_size))
    logs = jnp.log(jnp.where(sums == 0, 1, sums)) + 2 * (jnp.log(peak) - math.log(_GAIN))
    logs = jnp.where(sums == 0, _LOG_SILENCE, logs)
    return jnp.column_stack([logs[:, 0], spectra.cepstral_coefficients(logs[:, 1:])])


def _whole_and_bands(fft_size: int) -> np.ndarray:
    """[bins, 27] weights: of the frame's energy, and of the mel bands, whose corners lie on whole bins."""
    corners = np.floor((fft_size + 1) * spectra.mel_to_hertz(spectra.mel_edges(SAMPLE_RATE)) / SAMPLE_RATE)
    bins = np.arange(fft_size // 2 + 1)
    return np.column_stack([np.ones(len(bins)), spectra.triangles(bins, corners)]) / fft_size
