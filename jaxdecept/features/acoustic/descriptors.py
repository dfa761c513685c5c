"""What ComParE and GeMAPS measure in frames of 20 ms: loudness, cepstra and the shape of the spectrum."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.contours import ratio, shifted, times
from jaxdecept.features.acoustic.framing import FULL_SCALE, Framing
from jaxdecept.features.acoustic.loops import accumulate, fill_forward, running_sum

# A frame of 20 ms and one of 60 ms start at each step. The last four of the long ones are incomplete.
FRAMING = Framing(window=320, step=160, fft_size=1024, keep_partial=False, lookahead=640)
INCOMPLETE_FRAMES = FRAMING.lookahead // FRAMING.step

_SHORT = Framing(window=320, step=160, fft_size=512, keep_partial=False)
_HERTZ = np.fft.rfftfreq(_SHORT.fft_size, 1 / SAMPLE_RATE)
_MEL_EDGES = spectra.mel_edges(SAMPLE_RATE, lowest=20)
_FAINTEST_BAND = 9.3e-10
_COMPRESSION = 0.33
_ROLL_OFFS = (0.25, 0.5, 0.75, 0.9)


def power_and_flux(levels: jax.Array, flux_bins: slice) -> tuple[jax.Array, jax.Array]:
    """A block -> [F, 257] power spectra, and [F] spectral flux into each frame's successor."""
    frames = FRAMING.frames_in(levels) + 1
    window = np.hamming(_SHORT.window) / FULL_SCALE
    power = spectra.power_spectrum(_SHORT.split(levels[: _SHORT.block_samples(frames)], window))
    magnitudes = jnp.sqrt(power[:, flux_bins])
    return power[:-1], jnp.sqrt(jnp.mean((magnitudes[1:] - magnitudes[:-1]) ** 2, axis=1))


def flux_from_predecessor(flux: jax.Array) -> jax.Array:
    """[T, ...] flux from `power_and_flux`, moved to the frame that it leads to."""
    return jnp.where(times(flux) == 0, 0, shifted(flux, -1))


def mean_square(levels: jax.Array) -> jax.Array:
    """A block -> [F], of the frames without a window."""
    frames = FRAMING.frames_in(levels)
    of_step = jnp.sum(FRAMING.by_step(levels) ** 2, axis=1)
    return (of_step[:frames] + of_step[1 : frames + 1]) / float(_SHORT.window * FULL_SCALE**2)


def mel_bands(power: jax.Array) -> jax.Array:
    """[F, 257] -> [F, 26] logarithms of the bands' power."""
    filters = spectra.triangles(spectra.hertz_to_mel(_HERTZ), _MEL_EDGES)
    filters[[0, 1, -1]] = 0
    return jnp.log(jnp.maximum(spectra.project(power, filters), _FAINTEST_BAND))


def cepstra(bands: jax.Array, count: int) -> jax.Array:
    """`mel_bands` -> [F, count] MFCC, from order 1."""
    return spectra.cepstral_coefficients(jnp.maximum(bands, -2 * float(np.log(FULL_SCALE))), count)


def auditory_spectrum(bands: jax.Array) -> jax.Array:
    """[..., 26] logarithms -> the bands weighted for equal loudness, and compressed."""
    angular = 2 * np.pi * spectra.mel_to_hertz(_MEL_EDGES[1:-1])
    square = angular**2
    weights = 1e32 * square**2 * (square + 56.8e6)
    weights /= (square + 6.3e6) ** 2 * (square + 0.38e9) * (angular**7 + 1.7e31)
    return jnp.exp(_COMPRESSION * (bands + np.log(weights).astype(np.float32)))


def rasta(bands: jax.Array) -> jax.Array:
    """[T, B, 26] logarithms, band-passed over time. The filter gives zeros until it has had five frames."""
    cosine = float(np.cos(2 * np.pi * 0.29))
    pole = float(1 - np.sin(2 * np.pi * 0.01))
    outer = bands - shifted(bands, -4)
    inner = shifted(bands, -1) - shifted(bands, -3)
    change = (2 * outer - 4 * cosine * inner) / (10 * (32 * cosine**2 + 8)) ** 0.5
    change = jnp.where(times(bands) < 5, 0, change)
    # After 256 frames, less remains of a value than float32 can tell.
    return accumulate(lambda earlier, later, distance: later + pole**distance * earlier, change, reach=256)


def spectral_shape(power: jax.Array, flux: jax.Array) -> jax.Array:
    """[F, 257] -> [F, 15]: ComParE's spectral descriptors, in its order."""
    total, low_band, high_band, moment, slope, sharpness = spectra.project(power, _linear_descriptors()).T
    hertz = _HERTZ[1:].astype(np.float32)
    above_zero = power[:, 1:]

    running = running_sum(above_zero, axis=1)
    roll_offs = [hertz[0] * (1 + jnp.sum(running < share * running[:, -1:], axis=1)) for share in _ROLL_OFFS]
    shares = jnp.maximum(above_zero, 1e-7) * (1 / jnp.maximum(total, 1e-7))[:, None]
    entropy = -jnp.sum(shares * jnp.log2(shares), axis=1)
    centroid = ratio(moment, total)
    variance, third, fourth = (
        ratio(jnp.sum(above_zero * (hertz - centroid[:, None]) ** order, axis=1), total)
        for order in (2, 3, 4)
    )
    return jnp.column_stack(
        [
            *(low_band, high_band, *roll_offs, flux, centroid, entropy, variance),
            *(ratio(third, variance * jnp.sqrt(variance)), ratio(fourth, variance**2)),
            *(slope, ratio(sharpness, total), _harmonicity(power)),
        ]
    )


def spectral_balance(power: jax.Array) -> jax.Array:
    """[F, 257] -> [F, 4]: the alpha ratio, the Hammarberg index, and the slopes to 500 Hz and to 1500 Hz."""

    def decibels(top: jax.Array, bottom: jax.Array) -> jax.Array:
        return jnp.where((top > 0) & (bottom > 0), 10 * jnp.log10(top / bottom), 0)

    alpha = decibels(power[:, 32:161].sum(axis=1), power[:, :32].sum(axis=1))
    hammarberg = decibels(power[:, :64].max(axis=1), power[:, 64:161].max(axis=1))
    weights = np.zeros((49, 2))
    for column, (first, last) in enumerate([(0, 16), (16, 48)]):
        hertz = _HERTZ[first : last + 1]
        count = last - first  # one less than the bins, as in openSMILE
        spread = count * np.sum(hertz**2) - hertz.sum() ** 2
        weights[first : last + 1, column] = (count * hertz - hertz.sum()) / spread
    slopes = spectra.project(10 * jnp.log10(jnp.maximum(power[:, : len(weights)], 1e-14)), weights)
    return jnp.column_stack([alpha, hammarberg, slopes])


def _linear_descriptors() -> np.ndarray:
    """[257, 6] weights: of the total, two bands, the first moment, the slope and the sharpness."""
    hertz = _HERTZ[1:]
    bins = np.arange(1, len(_HERTZ))
    low_band = np.select([bins == 20, (bins >= 8) & (bins < 20)], [0.8, 1]) / len(bins)
    high_band = np.where((bins >= 32) & (bins <= 128), 1, 0) / len(bins)
    centred = hertz - hertz.mean()
    slope = (len(bins) - 1) * centred / np.sum(centred**2)
    bark = 26.81 / (1 + 1960 / hertz) - 0.53
    bark = np.select([bark < 2, bark > 20.1], [0.85 * bark + 0.3, 1.22 * bark - 4.422], bark)
    sharpness = 0.11 * bark * (1 + (np.maximum(bark - 16, 0) / 4) ** 1.5849625)
    weights = np.column_stack([np.ones(len(bins)), low_band, high_band, hertz, slope, sharpness])
    return np.pad(weights, ((1, 0), (0, 0)))


def _harmonicity(power: jax.Array) -> jax.Array:
    """The distance that the spectrum travels between its peaks and valleys."""
    inner = power[:, 3:255]
    neighbours = [power[:, 3 + offset : 255 + offset] for offset in (-2, -1, 1, 2)]
    above = inner > jnp.maximum(jnp.maximum(*neighbours[:2]), jnp.maximum(*neighbours[2:]))
    below = inner < jnp.minimum(jnp.minimum(*neighbours[:2]), jnp.minimum(*neighbours[2:]))
    latest = fill_forward(jnp.where(above | below, jnp.maximum(inner, 1e-30), 0), axis=1)
    steps = jnp.where(latest[:, :-1] > 0, jnp.abs(latest[:, 1:] - latest[:, :-1]), 0)
    return steps.sum(axis=1) / _SHORT.fft_size
