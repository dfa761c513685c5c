"""IS09's voicing from the autocorrelation, pitch from the cepstrum, and the tracker that makes F0 of them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic.loops import scan
from jaxdecept.features.acoustic.spectra import project

_FIRST_PAIR = 16  # lags 32 and 33: pitch is sought below 500 Hz
_VOICED_FROM = 0.55
_PEAK_SHARE = 0.6
_WIDEST_JUMP = 0.4
_FOLLOW_RATE = 0.3


def periodicity(power: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """[F, 257] power spectra -> each frame's sum of squares, voicing, and pitch in Hz (0 where unvoiced)."""
    even, odd = map(jnp.abs, _to_lags(power))
    energy = even[:, 0]
    voicing = _highest_rise(even, odd) / jnp.where(energy > 0, energy, 1)
    period = _first_peak(*_to_lags(jnp.log1p(power)))
    return energy, voicing, jnp.where(voicing >= _VOICED_FROM, SAMPLE_RATE / period, 0)


def track_pitch(pitch: jax.Array, counts: jax.Array) -> jax.Array:
    """[T, B] pitch -> F0, one frame late, without jumps or lone voiced frames, averaged over two frames."""
    voiced = pitch > 0
    _, steady = scan(
        lambda mean, time: _resist_jump(mean, pitch[time]), jnp.zeros_like(pitch[0]), counts, len(pitch)
    )
    last = jnp.where(voiced | _delay(_delay(voiced)), _delay(steady), 0)
    before = _delay(last)
    return jnp.where((last > 0) & (before > 0), (last + before) / 2, last)


def _to_lags(spectrum: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse transform of real, even spectra [F, 257], as even lags [F, 128] and odd lags [F, 128].

    Bins k and 256 - k enter even lags as their sum and odd lags as their difference, which halves the work.
    """
    last = spectrum.shape[1] - 1
    bins = np.arange(last // 2 + 1)
    weights = np.where(bins % bins[-1] == 0, 0.5, 1) / last
    cosines = weights[:, None] * np.cos(np.pi * np.outer(bins, np.arange(last)) / last)
    low, high = spectrum[:, : len(bins)], jnp.flip(spectrum[:, -len(bins) :], axis=1)
    return project(low + high, cosines[:, 0::2]), project(low - high, cosines[:, 1::2])


def _highest_rise(even: jax.Array, odd: jax.Array) -> jax.Array:
    """The highest point from lag 31 on that lies above the one before it, or is the last."""
    before, at_odd, at_even = (
        even[:, _FIRST_PAIR - 1 : -1],
        odd[:, _FIRST_PAIR - 1 : -1],
        even[:, _FIRST_PAIR:],
    )
    rising = jnp.maximum(jnp.where(at_odd > before, at_odd, 0), jnp.where(at_even > at_odd, at_even, 0))
    return jnp.maximum(rising.max(axis=1), odd[:, -1])


def _first_peak(even: jax.Array, odd: jax.Array) -> jax.Array:
    """The lag of the first tall local peak after lag 32, or infinity."""
    level = (jnp.abs(even) + jnp.abs(odd)).mean(axis=1) / 2
    even, odd = even[:, _FIRST_PAIR:], odd[:, _FIRST_PAIR:]
    tall = _PEAK_SHARE * (jnp.maximum(even, odd).max(axis=1) + level)[:, None]

    def lags_of_peaks(left: jax.Array, middle: jax.Array, right: jax.Array, first_lag: int) -> jax.Array:
        lags = first_lag + 2 * np.arange(middle.shape[1], dtype=np.float32)
        return jnp.where((middle > tall) & (middle > left) & (middle > right), lags, jnp.inf)

    at_odd = lags_of_peaks(even[:, :-1], odd[:, :-1], even[:, 1:], 2 * _FIRST_PAIR + 1)
    at_even = lags_of_peaks(odd[:, :-1], even[:, 1:], odd[:, 1:], 2 * _FIRST_PAIR + 2)
    return jnp.minimum(at_odd, at_even).min(axis=1)


def _resist_jump(mean: jax.Array, pitch: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A pitch far from the running mean gives way to that mean, and moves it a third as much."""
    mean = jnp.where(mean == 0, pitch, mean)
    near = (pitch > (1 - _WIDEST_JUMP) * mean) & (pitch < (1 + _WIDEST_JUMP) * mean)
    rate = jnp.where(near, _FOLLOW_RATE, _FOLLOW_RATE / 3)
    voiced = pitch > 0
    return jnp.where(voiced, (1 - rate) * mean + rate * pitch, mean), jnp.where(voiced & ~near, mean, pitch)


def _delay(contour: jax.Array) -> jax.Array:
    return jnp.pad(contour[:-1], ((1, 0), (0, 0)))
