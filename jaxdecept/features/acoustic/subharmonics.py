"""The pitch of ComParE and GeMAPS: candidates by subharmonic summation, and the best path through them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.contours import ratio, times
from jaxdecept.features.acoustic.descriptors import FRAMING
from jaxdecept.features.acoustic.framing import FULL_SCALE
from jaxdecept.features.acoustic.loops import scan

WINDOW = FRAMING.window + FRAMING.lookahead
SLOTS = 6
MEASURES = 2 * SLOTS + 1

_POINTS = FRAMING.fft_size // 2 + 1  # of the spectrum, on the linear axis and on the logarithmic one
_LOWEST_POINT = 25.0  # Hz
_OCTAVES = float(np.log2(SAMPLE_RATE / 2 / _LOWEST_POINT))
_POINTS_PER_OCTAVE = _POINTS / _OCTAVES  # openSMILE counts the points here, and not their intervals
_HARMONICS = 15
_FAINTEST_RMS = 0.001
_VOICED_FROM = 0.7
_STATE_BITS = 3


class PitchRange(NamedTuple):
    lowest: float  # Hz
    highest: float
    pending: int
    """A frame's pitch is settled once the path is this many frames long, counted from that frame."""


class Pitch(NamedTuple):
    hertz: jax.Array  # [T, B], 0 where unvoiced
    voicing: jax.Array  # [T, B]
    settled: jax.Array  # [B] frames that were settled before the clip ended: all that functionals read


def long_window() -> np.ndarray:
    """The Gaussian window of a 60 ms frame, for 16-bit levels."""
    return np.exp(-0.5 * (np.linspace(-1, 1, WINDOW) / 0.4) ** 2) / FULL_SCALE


def candidates(levels: jax.Array, limits: PitchRange) -> jax.Array:
    """A block -> [F, 13]: six frequencies (0 in an empty slot), their voicing, and the frame's RMS."""
    frames = FRAMING.split(levels, long_window())
    scores = _subharmonic_sums(_near_peaks(jnp.sqrt(spectra.power_spectrum(frames))))
    inner = scores[:, 1:-1]
    heights, places = jax.lax.top_k(
        jnp.where((inner > scores[:, :-2]) & (inner > scores[:, 2:]), inner, 0), SLOTS
    )
    before, after = (jnp.take_along_axis(scores, places + offset, 1, mode="clip") for offset in (0, 2))
    shift, refined = spectra.vertex(before, heights, after)
    hertz = _LOWEST_POINT * jnp.exp2((places + 1 + shift) * (_OCTAVES / (_POINTS - 1)))
    voicing = jnp.maximum(1 - ratio(scores.mean(axis=1, keepdims=True), refined), 0)

    # The candidates within the limits move up, and the best of them changes places with the first.
    kept = (heights > 0) & (hertz >= limits.lowest) & (hertz <= limits.highest)
    rank = jnp.cumsum(kept, axis=1) - 1
    best = jnp.arange(SLOTS) == jnp.argmax(jnp.where(kept, refined, 0), axis=1, keepdims=True)
    slot = jnp.where(best, 0, jnp.where(rank == 0, jnp.sum(best * rank, axis=1, keepdims=True), rank))
    moves = kept[:, :, None] & (slot[:, :, None] == jnp.arange(SLOTS))
    in_slots = [jnp.where(moves, values[:, :, None], 0).sum(axis=1) for values in (hertz, voicing)]
    return jnp.column_stack([*in_slots, jnp.sqrt(jnp.sum(frames**2, axis=1) / WINDOW)])


def track(measures: jax.Array, counts: jax.Array, limits: PitchRange) -> Pitch:
    """Choose among [T, B, 13] `candidates`, of which clip b has counts[b], by the Viterbi algorithm."""
    hertz = measures[..., :SLOTS]
    voicing = measures[..., SLOTS : 2 * SLOTS]
    pointers, cheapest = _forward(hertz.swapaxes(1, 2), voicing.swapaxes(1, 2), counts)

    # Each frame is decided from the paths that end `pending - 1` frames later, so all frames go back at once.
    time = times(pointers)
    last = counts - 1
    lag = limits.pending - 1
    pointers = jnp.pad(pointers, ((0, lag), (0, 0)))

    def step_back(done: jax.Array, states: jax.Array) -> jax.Array:
        ahead = lag - done
        earlier = jax.lax.dynamic_slice_in_dim(pointers, ahead, len(time)) >> (_STATE_BITS * states)
        return jnp.where(time + ahead <= last, earlier & (2**_STATE_BITS - 1), states)

    ends = jnp.broadcast_to(jnp.arange(SLOTS + 1)[:, None, None], (SLOTS + 1, *cheapest.shape))
    states = jax.lax.fori_loop(0, lag, step_back, ends)
    end = jnp.take_along_axis(cheapest, jnp.minimum(time + lag, last), 0, mode="clip")
    state = jnp.where(ends == end, states, 0).sum(axis=0)
    agreed = (states == state).all(axis=0)
    settled = jnp.maximum(jnp.where(agreed, time + 1, 0).max(axis=0), counts - lag)
    settled = jnp.where(settled > 0, settled, counts)  # with none, the functionals wait for the end

    chosen = state[..., None] == jnp.arange(SLOTS)
    heard = (measures[..., -1] > _FAINTEST_RMS) & (time < counts)
    voicing = jnp.where(state == SLOTS, voicing[..., 0], jnp.where(chosen, voicing, 0).sum(axis=-1))
    hertz = jnp.where(chosen, hertz, 0).sum(axis=-1)
    return Pitch(jnp.where(heard, hertz, 0), jnp.where(heard, voicing, 0), settled)


def _near_peaks(magnitudes: jax.Array) -> jax.Array:
    """[F, 513] with zeros wherever a bin between two peaks is more than two bins from both."""
    padded = jnp.pad(magnitudes, ((0, 0), (3, 3)), constant_values=-1)
    middle = padded[:, 1:-1]
    peaks = (middle > padded[:, :-2]) & (middle >= padded[:, 2:])
    near = functools.reduce(jnp.logical_or, (peaks[:, offset : offset + _POINTS] for offset in range(5)))
    bins = np.arange(_POINTS, dtype=np.int32)
    first = jnp.where(peaks[:, 2:-2], bins, _POINTS).min(axis=1, keepdims=True)
    last = jnp.where(peaks[:, 2:-2], bins, 0).max(axis=1, keepdims=True)
    return jnp.where(near | (bins < first) | (bins > last), magnitudes, 0)


def _subharmonic_sums(magnitudes: jax.Array) -> jax.Array:
    """[F, 513] on the logarithmic axis: for each frequency, the weighted spectrum at its multiples."""
    parts = [spectra.project(magnitudes[:, bins], table) for bins, table in _resampling_tables()]
    spectrum = jnp.maximum(jnp.concatenate(parts, axis=1), 0)
    offsets = np.floor(_POINTS_PER_OCTAVE * np.log2(np.arange(1, _HARMONICS + 1))).astype(int)
    padded = jnp.pad(spectrum, ((0, 0), (0, offsets[-1])))
    terms = (0.85**order / _HARMONICS * padded[:, at : at + _POINTS] for order, at in enumerate(offsets))
    return functools.reduce(jnp.add, terms)


@functools.cache
def _resampling_tables() -> list[tuple[slice, np.ndarray]]:
    """Smoothing, a spline onto the logarithmic axis and a weighting, as the parts of a matrix that count."""
    from scipy.interpolate import CubicSpline

    smoothing = 0.5 * np.eye(_POINTS) + 0.25 * (np.eye(_POINTS, k=1) + np.eye(_POINTS, k=-1))
    smoothing[-1] = np.eye(_POINTS)[-1]
    hertz = np.maximum(np.arange(_POINTS), 0.5) * SAMPLE_RATE / FRAMING.fft_size
    spline = CubicSpline(np.log2(hertz / _LOWEST_POINT), smoothing, bc_type="natural")
    weights = 0.5 + np.arctan(3 * ((np.arange(_POINTS) + 2) / _POINTS_PER_OCTAVE - np.log2(1.3))) / np.pi
    matrix = spline(np.linspace(0, _OCTAVES, _POINTS)).T * weights
    matrix[np.abs(matrix) < 1e-10] = 0
    tables = []
    for part in np.split(matrix, [256, 384, 449], axis=1):
        bins = np.flatnonzero(part.any(axis=1))
        tables.append((slice(bins[0], bins[-1] + 1), part[bins[0] : bins[-1] + 1]))
    return tables


def _forward(hertz: jax.Array, voicing: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[T, 6, B] -> each frame's predecessors of states, as the bits of one number, and its cheapest state.

    The states are the six slots and then "unvoiced".
    """
    height = jnp.select(
        [hertz == 0, hertz < 100, hertz < 600], [2, 1 - hertz / 100, (hertz - 350) / 250], 1.2
    )
    weak = voicing < _VOICED_FROM
    of_slots = jnp.where(weak, 8, 0) - 2 * jnp.log(voicing.clip(0.01, 1)) + jnp.maximum(height, 0)
    own_costs = jnp.concatenate([of_slots, jnp.where(weak.all(axis=1, keepdims=True), 0, 8)], axis=1)
    logs = jnp.pad(jnp.log(jnp.maximum(hertz, 1)), ((0, 0), (0, 1), (0, 0)))
    source = np.arange(SLOTS + 1)[:, None, None]
    target = np.arange(SLOTS + 1)[:, None]

    def step(costs: jax.Array, time: jax.Array) -> tuple[jax.Array, jax.Array]:
        now = logs[time]
        before = logs[jnp.maximum(time, 1) - 1][:, None]
        jumps = now - before  # [source, target, B]
        # openSMILE compares a jump with the one from the slot before, and not with the path's last jump.
        first = jnp.where((time == 1) & (target == 0), 1, 0)
        compared = jnp.where(source == 0, first, now - jnp.roll(before, 1, axis=0))
        moves = jnp.where((now == 0) | (before == 0), 999, 10 * (jnp.abs(jumps) + jnp.abs(jumps - compared)))
        moves = jnp.where((source == SLOTS) | (target == SLOTS), np.where(source == target, 1, 10), moves)
        paths = costs[:, None] + moves
        costs = jnp.where(time == 0, 0, paths.min(axis=0)) + own_costs[time]
        pointers = jnp.sum(paths.argmin(axis=0) << (_STATE_BITS * target), axis=0)
        return costs - costs.min(axis=0), jnp.stack([pointers, costs.argmin(axis=0)])

    _, outputs = scan(step, jnp.zeros_like(own_costs[0]), counts, len(hertz))
    return outputs[:, 0], outputs[:, 1]
