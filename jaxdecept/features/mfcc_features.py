"""Thirteen MFCC per frame as python_speech_features defines them, in JAX."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.errors import ConfigError
from jaxdecept.features import spectra
from jaxdecept.features.framing import Framing, AnyArray, map_clips, map_padded, zero_padding
from jaxdecept.features.streams import Item

MFCC_NAMES = ("log_energy", *(f"mfcc_{order}" for order in range(1, 13)))

_SILENCE = float(np.finfo(np.float64).eps)  # what python_speech_features takes the log of, for a power of 0


@dataclass(frozen=True)
class MfccSettings:
    """Sizes in samples at 16 kHz."""

    window: int = 256
    step: int = 100
    fft_size: int = 512

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise ConfigError(f"The MFCC {name} is {value!r}. Give a whole number of samples, 1 or more.")

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.step, keep_partial=True)

    @property
    def uncut_fft_size(self) -> int:
        """The FFT size, raised to a power of two if the window would not fit."""
        return self.fft_size if self.window <= self.fft_size else 1 << int(self.window - 1).bit_length()


@functools.partial(jax.jit, static_argnames=("window", "step", "fft_size"))
def mfcc_padded(
    samples: ArrayLike,
    lengths: ArrayLike,
    *,
    window: int = MfccSettings.window,
    step: int = MfccSettings.step,
    fft_size: int = MfccSettings.fft_size,
) -> tuple[jax.Array, jax.Array]:
    """[B, S] samples at 16 kHz, of which row b holds lengths[b] -> frames [B, T, 13] and counts [B].

    A pure function. Frames after a row's count are zero.
    """
    settings = MfccSettings(window, step, fft_size)
    samples, lengths = jnp.asarray(samples, jnp.float32), jnp.asarray(lengths)
    emphasized = zero_padding(_emphasize(samples), lengths)
    frames = map_padded(functools.partial(_measure_frames, settings), settings.framing, emphasized)
    counts = settings.framing.count(lengths)
    return zero_padding(frames, counts), counts


def stream_mfcc(clips: Iterable[Item], settings: MfccSettings) -> Iterator[Item]:
    """Each clip's [T, 13] frames."""
    emphasized = ((index, _emphasize(samples)) for index, samples in clips)
    return map_clips(functools.partial(_measure_frames, settings), settings.framing, emphasized)


def _emphasize(samples: AnyArray) -> AnyArray:
    rest = samples[..., 1:] - spectra.PRE_EMPHASIS * samples[..., :-1]
    return samples.__array_namespace__().concat([samples[..., :1], rest], axis=-1)


@functools.partial(jax.jit, static_argnums=0)
def _measure_frames(settings: MfccSettings, block: jax.Array) -> jax.Array:
    """A block of pre-emphasized samples -> [F, 13]."""
    size = settings.uncut_fft_size
    power = spectra.power_spectrum(settings.framing.split(block), size)
    corner_bins = np.floor((size + 1) * spectra.mel_to_hertz(spectra.mel_edges(SAMPLE_RATE)) / SAMPLE_RATE)
    bins = np.arange(power.shape[1])
    whole_and_bands = np.column_stack([np.ones(len(bins)), spectra.triangles(bins, corner_bins)])
    sums = spectra.project(power, whole_and_bands / size)
    sums = jnp.where(sums == 0, _SILENCE, sums)
    return jnp.column_stack([jnp.log(sums[:, 0]), spectra.cepstral_coefficients(sums[:, 1:])])
