"""What GeMAPS measures once it knows a frame's pitch: formants, harmonics, and the share of noise."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.blocks import for_device
from jaxdecept.features.acoustic.contours import ratio, without_zeros
from jaxdecept.features.acoustic.descriptors import FRAMING
from jaxdecept.features.acoustic.formants import FORMANTS, formants
from jaxdecept.features.acoustic.framing import windows
from jaxdecept.features.acoustic.loops import fill_forward, first_maximum, loop
from jaxdecept.features.acoustic.subharmonics import WINDOW, long_window

_NO_LEVEL = -201.0  # dB
_UNVOICED = (0, 0, 0, *(0, 0, _NO_LEVEL) * FORMANTS)
_HARMONICS = 100
_BIN_HERTZ = SAMPLE_RATE / FRAMING.fft_size


def of_voiced_frames(levels: jax.Array, pitch: jax.Array) -> jax.Array:
    """[B, S] 16-bit samples and [T, B] pitch in Hz -> [T, B, 12]. Unvoiced frames cost nothing.

    The measures are HNR, H1-H2 and H1-A3, and then the frequency, bandwidth and level of each formant.
    """
    width, clips = pitch.shape
    pitch = pitch.T.ravel()
    size = min(for_device(cpu=128, accelerator=16384), len(pitch))
    queue, count = without_zeros(
        jnp.where(pitch > 0, jnp.arange(1, len(pitch) + 1), 0), jnp.asarray(len(pitch))
    )

    def measure_some(results: jax.Array, number: jax.Array) -> jax.Array:
        frames = jax.lax.dynamic_slice_in_dim(queue, number * size, size) - 1
        clip, time = jnp.divmod(jnp.maximum(frames, 0), width)
        samples = windows(levels.ravel(), clip * levels.shape[1] + time * FRAMING.step, WINDOW)
        measures = _measure(samples.astype(jnp.float32), pitch[frames])
        return results.at[jnp.where(frames < 0, len(pitch), frames)].set(measures, mode="drop")

    results = jnp.tile(jnp.array(_UNVOICED, jnp.float32), (len(pitch), 1))
    return loop(measure_some, results, (count + size - 1) // size).reshape(clips, width, -1).swapaxes(0, 1)


def _measure(frames: jax.Array, pitch: jax.Array) -> jax.Array:
    """[F, 960] levels and [F] pitch -> [F, 12]."""
    windowed = jnp.pad(frames * long_window().astype(np.float32), ((0, 0), (0, FRAMING.fft_size - WINDOW)))
    power = spectra.power_spectrum(windowed)
    hertz, widths = formants(frames[:, : FRAMING.window])
    places, heights, levels = _harmonics(jnp.sqrt(power), pitch)

    near = (places[:, None] >= 0.8 * hertz[..., None]) & (places[:, None] <= 1.2 * hertz[..., None])
    height, harmonic = first_maximum(jnp.where(near, heights[:, None], 0))
    found = height > 0
    strongest = jnp.take_along_axis(levels, harmonic, 1, mode="clip")
    # openSMILE counts harmonics from 0, so its "H1" and "H2" are the second and the third.
    to_next = levels[:, 1] - levels[:, 2]
    to_formant = levels[:, 1] - jnp.where(found[:, -1], strongest[:, -1], -_NO_LEVEL)
    differences = jnp.column_stack([to_next, to_formant]).clip(_NO_LEVEL, -_NO_LEVEL)
    of_formants = jnp.stack([hertz, widths, jnp.where(found, strongest, 0)], axis=2).reshape(len(frames), -1)
    return jnp.column_stack([_harmonics_to_noise(power, pitch), differences, of_formants])


def _harmonics_to_noise(power: jax.Array, pitch: jax.Array) -> jax.Array:
    """In dB, from the autocorrelation's peak nearest to the period."""
    correlation = jnp.abs(jnp.fft.irfft(power)[:, : power.shape[1]])
    period = jnp.floor(SAMPLE_RATE / pitch).astype(jnp.int32)[:, None]
    offsets = np.arange(power.shape[1], dtype=np.int32) - period
    order = jnp.where(_local_maxima(correlation), jnp.abs(4 * offsets + 1), 4 * power.shape[1]).min(axis=1)
    lag = period[:, 0] + jnp.where(order % 4 == 1, order - 1, -order - 1) // 4
    peak = jnp.take_along_axis(correlation, lag[:, None], 1, mode="clip")[:, 0]
    noise = correlation[:, 0] - peak
    return jnp.where(noise > 0, 10 * jnp.log10(peak / noise), 110).clip(-90, 110)


def _harmonics(magnitudes: jax.Array, pitch: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """[F, 100] each: the harmonics' frequencies, their heights (0 if missing) and their levels in dB."""
    size = magnitudes.shape[1]
    bins = np.arange(size, dtype=np.int16)
    peaks = _local_maxima(magnitudes)
    orders = np.arange(1, _HARMONICS + 1, dtype=np.float32)
    lowest, wanted, highest = (
        jnp.floor((orders + offset) * pitch[:, None] / _BIN_HERTZ + 0.5).astype(jnp.int32)
        for offset in (-0.5, 0, 0.5)
    )

    def at(values: jax.Array, places: jax.Array) -> jax.Array:
        return jnp.take_along_axis(values, places, 1, mode="clip")

    wanted = jnp.minimum(wanted, size - 1)
    below = at(fill_forward(jnp.where(peaks, bins, 0), axis=1), wanted)
    above = at(fill_forward(jnp.where(peaks, bins, 0)[:, ::-1], axis=1), size - 1 - wanted)
    has_below = (below > 0) & (below >= lowest)
    has_above = (above > 0) & (above <= highest)
    place = jnp.where(has_above & (~has_below | (above - wanted <= wanted - below)), above, below)
    place = jnp.where(has_below | has_above, place, 0).astype(jnp.int32)
    erased = (place > 0) & (place == jnp.pad(place[:, :-1], ((0, 0), (1, 0))))

    before, heights, after = (at(magnitudes, place + offset) for offset in (-1, 0, 1))
    shift, refined = spectra.vertex(before, heights, after)
    heights = jnp.where((place > 0) & ~erased, heights, 0)
    levels = jnp.maximum(20 * jnp.log10(ratio(jnp.where(place > 0, refined, 0), heights[:, :1])), -200)
    levels = jnp.where(erased | (heights[:, :1] == 0), _NO_LEVEL, levels)
    return (place + shift) * _BIN_HERTZ, heights, jnp.where(orders == 1, 0, levels)


def _local_maxima(values: jax.Array) -> jax.Array:
    inner = values[:, 1:-1]
    return jnp.pad((inner > values[:, :-2]) & (inner > values[:, 2:]), ((0, 0), (1, 1)))
