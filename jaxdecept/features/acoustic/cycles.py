"""Jitter, shimmer and the harmonics-to-noise ratio, from the waveform's single cycles.

Each cycle starts where the last one ended, but runs of voiced frames are independent. So several lanes each
work through a run, one cycle in each step, and a lane that is done takes the next run.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic.blocks import for_device
from jaxdecept.features.acoustic.contours import ratio, without_zeros
from jaxdecept.features.acoustic.descriptors import FRAMING
from jaxdecept.features.acoustic.exact import correlation_peak
from jaxdecept.features.acoustic.framing import windows
from jaxdecept.features.acoustic.loops import first_maximum, loop, reduce_rows, running_sum
from jaxdecept.features.acoustic.spectra import row_sums

_UNVOICED = (0.0, 0.0, 0.0, -100.0)
_ACCEPTED_ABOVE = 0.5
_BEYOND = 2**16  # any level
_CHUNK = 32  # samples that one step of the correlation takes

Tree = TypeVar("Tree")
Reader = Callable[[jax.Array, int], jax.Array]  # [lanes] positions and a length -> [lanes, length] samples


class Search(NamedTuple):
    """Cycles are sought within `margin` of the period of a pitch, which is `lowest` Hz or more."""

    lowest: float
    margin: float

    @property
    def longest(self) -> int:
        """Room for the longest cycle."""
        return _whole_chunks((1 + self.margin) * SAMPLE_RATE / self.lowest + 2)

    @property
    def lags(self) -> int:
        """Room for all the lengths that are tried for one cycle."""
        return _whole_chunks(2 * self.margin * SAMPLE_RATE / self.lowest + 3, _CHUNK // 2)


class _Run(NamedTuple):
    """What a lane remembers through a run. All start at zero."""

    begin: jax.Array  # of this frame's first cycle, in samples from the start of the frame: 0 or less
    period: jax.Array
    change: jax.Array  # between the last two periods
    outputs: jax.Array  # [lanes, 3]


class _Frame(NamedTuple):
    """What a lane gathers within a frame. All start at zero."""

    cursor: jax.Array  # in samples from `begin`
    resume: jax.Array  # the cursor from which the next frame goes on
    lag: jax.Array  # of the last step's cycle, or 0 if it found none
    cycles: jax.Array
    weakest: jax.Array  # the lowest correlation of those cycles
    sums: (
        jax.Array
    )  # [lanes, 8]: periods, their changes, and those changes' changes, each with a count; shimmer
    pieces: jax.Array  # [lanes, Q]: the sum of the cycles, each less the samples at `begin`
    compared: jax.Array  # the same, of the samples that the noise is measured on
    uses: jax.Array  # [lanes, Q]: how many those are
    squares: jax.Array  # the sum of their squares


# Each lane's frame (-1 if idle), the runs taken so far, the lanes' memories, and all frames' results.
_State = tuple[jax.Array, jax.Array, _Run, _Frame, jax.Array]


def perturbations(levels: jax.Array, pitch: jax.Array, search: Search, is13: jax.Array | bool) -> jax.Array:
    """Local jitter, its change, local shimmer, and the harmonics-to-noise ratio in dB.

    Args:
        levels: [B, block_samples(T)] 16-bit samples.
        pitch: [T, B] in Hz. It is 0 in unvoiced frames, and in the last one.
        search: The periods to try.
        is13: Whether periods are accepted by IS13's rule, and not for a correlation above one half.

    Returns:
        [T, B, 4].
    """
    width, clips = pitch.shape
    pitch = pitch.T.ravel()
    samples = levels.ravel()
    queue, runs = _runs(pitch)
    # A CPU pays for each lane, also for those that idle while one works through a long run.
    lanes = min(for_device(cpu=2, accelerator=2048), len(pitch) // 8 + 1)
    fresh_run, fresh_frame = _zeros(lanes, search)

    def step(state: _State) -> _State:
        frames, taken, run, frame, results = state
        idle = frames < 0
        turn = taken + jnp.cumsum(idle) - 1
        frames = jnp.where(idle, jnp.where(turn < runs, queue[turn], -1), frames)
        clip, time = jnp.divmod(jnp.maximum(frames, 0), width)
        origin = clip * levels.shape[1] + time * FRAMING.step + run.begin

        def read(positions: jax.Array, length: int) -> jax.Array:
            starts = (origin + positions).ravel()
            return windows(samples, starts, length).reshape(*positions.shape, length).astype(jnp.int32)

        period = SAMPLE_RATE / jnp.where(frames < 0, 1000, pitch[frames])
        run, frame, done, outputs = _take_cycle(read, period, run, frame, search, is13)
        results = results.at[jnp.where(done & (frames >= 0), frames, len(pitch))].set(outputs, mode="drop")
        ended = (frames < 0) | (done & (pitch[frames + 1] == 0))
        frames = jnp.where(ended, -1, frames + done)
        run = _select(ended, fresh_run, run)
        return frames, taken + idle.sum(), run, _select(done | ended, fresh_frame, frame), results

    results = jnp.tile(jnp.array(_UNVOICED, jnp.float32), (len(pitch), 1))
    start = (jnp.full(lanes, -1), jnp.int32(0), fresh_run, fresh_frame, results)
    *_, results = jax.lax.while_loop(lambda state: (state[0].max() >= 0) | (state[1] < runs), step, start)
    return results.reshape(clips, width, -1).swapaxes(0, 1)


def _runs(pitch: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where each voiced run starts, and their count. The longest come first, so that lanes end together."""
    voiced = pitch > 0
    numbers = jnp.arange(1, len(pitch) + 1)
    changes, count = without_zeros(
        jnp.where(jnp.diff(voiced, prepend=False), numbers, 0), jnp.asarray(len(pitch))
    )
    starts, ends = changes[: len(pitch) // 2 * 2].reshape(-1, 2).T
    return starts[jnp.argsort(starts - ends, stable=False)] - 1, count // 2


def _take_cycle(
    read: Reader, expected: jax.Array, run: _Run, frame: _Frame, search: Search, is13: jax.Array | bool
) -> tuple[_Run, _Frame, jax.Array, jax.Array]:
    """One step of each lane: the new states, whether the frame is done, and if so its [lanes, 4] outputs."""
    shortest = jnp.floor((1 - search.margin) * expected).astype(jnp.int32)
    longest = jnp.ceil((1 + search.margin) * expected).astype(jnp.int32)
    usual = jnp.floor(expected + 0.5).astype(jnp.int32)
    this = read(frame.cursor, search.longest)

    def best_lag(room: Search) -> jax.Array:
        correlations = _correlations(
            this[:, : room.longest], lambda at, size: read(frame.cursor + at, size), shortest, longest, room
        )
        return _best_lag(correlations, shortest, longest)

    # Most voices stay an octave above the lowest pitch, and then half the room gives the same lags.
    higher = search._replace(lowest=2 * search.lowest)
    all_higher = expected.max() <= SAMPLE_RATE / higher.lowest
    lag = jax.lax.cond(all_higher, lambda: best_lag(higher), lambda: best_lag(search))
    found = lag > 0
    stride = jnp.where(found, lag, usual)
    cursor = frame.cursor + stride
    following = read(cursor, search.longest)

    amplitudes, loudest = _amplitudes(this, following, lag)
    neighbours = np.arange(-1, 2)[:, None]
    peak = correlation_peak(this, read(cursor + neighbours, search.longest), lag + neighbours, loudest)
    # IS13's threshold is the frame's weakest peak so far, this one included, but rounded to float32.
    weakest = jnp.where(frame.cycles > 0, frame.weakest, jnp.inf)
    accepted = jnp.where(is13, (peak.height > weakest) | (peak.excess > 0), peak.height > _ACCEPTED_ABOVE)
    weakest = jnp.where(found, jnp.minimum(weakest, peak.height), weakest)
    run, sums = _add_period(run, frame.sums, found & accepted, lag + peak.shift, amplitudes)

    room = FRAMING.step - run.begin
    done = cursor >= room - 2 * longest - 1
    frame, harmonicity = _add_pieces(read, frame, following, lag, stride, usual)
    resume = jnp.where(cursor < room - 1, cursor, frame.resume)
    frame = frame._replace(cursor=cursor, resume=resume, lag=lag, weakest=weakest, sums=sums)

    periods, count, changes, change_count, bends, bend_count, difference, amplitude = sums.T
    mean = ratio(periods, count)
    measured = jnp.stack(
        [ratio(changes, change_count * mean), ratio(bends, bend_count * mean), ratio(difference, amplitude)],
        1,
    ).clip(max=1)
    known = jnp.stack([change_count, bend_count, count], 1) > 0
    outputs = jnp.column_stack([jnp.where(count[:, None] > 0, measured, run.outputs), harmonicity])
    after = run._replace(begin=resume - room, outputs=jnp.where(known, measured, run.outputs))
    return _select(done, after, run), frame, done, outputs


def _correlations(
    this: jax.Array, read: Reader, shortest: jax.Array, longest: jax.Array, search: Search
) -> jax.Array:
    """[lanes, lags]: for each length from `shortest` on, the correlation of so many samples with the next."""
    lags = shortest[:, None] + jnp.arange(search.lags)
    common = jnp.arange(search.longest) < shortest[:, None]
    following = read(shortest, search.longest + search.lags)
    pieces = [jnp.where(common, piece[:, : search.longest], 0) for piece in (this, following)]
    totals = reduce_rows(jnp.add, pieces)
    offset = (totals[0] // shortest)[:, None]  # without it, a constant in the signal would drown the rest
    first = (this - offset).astype(jnp.float32)
    second = (following - offset).astype(jnp.float32)
    third = (read(2 * shortest, 2 * search.lags) - offset).astype(jnp.float32)

    def add_products(total: jax.Array, chunk: jax.Array) -> jax.Array:
        start = chunk * _CHUNK
        left = jax.lax.dynamic_slice_in_dim(first, start, _CHUNK, axis=1)
        right = jax.lax.dynamic_slice_in_dim(second, start, _CHUNK + search.lags, axis=1)
        remaining = lags - start.astype(jnp.int32)
        for at in range(_CHUNK):
            total += jnp.where(at < remaining, left[:, at, None] * right[:, at : at + search.lags], 0)
        return total

    products = loop(add_products, jnp.zeros(lags.shape, jnp.float32), (longest + _CHUNK - 1) // _CHUNK)

    squares = [jnp.where(common, piece - offset, 0).astype(jnp.uint32) ** 2 for piece in pieces]
    parts = reduce_rows(
        jnp.add, [part for square in squares for part in (square >> 16, square & (2**16 - 1))]
    )
    first_energy, second_energy = (2.0**16 * upper + lower for upper, lower in (parts[:2], parts[2:]))
    first_sum, second_sum = (total - shortest * offset[:, 0] for total in totals)

    # With each longer lag, the second piece hands one sample to the first, and gains two.
    handed = second[:, : search.lags]
    even = third[:, ::2]
    odd = third[:, 1::2]
    gains = [handed, even + odd - handed, handed**2, even**2 + odd**2 - handed**2]
    gained = running_sum(jnp.stack(gains), axis=2)
    starts = [first_sum, second_sum, first_energy, second_energy]
    first_sum, second_sum, first_energy, second_energy = (
        start[:, None] + total - gain for start, total, gain in zip(starts, gained, gains, strict=True)
    )
    first_spread = first_energy - first_sum**2 / lags
    second_spread = second_energy - second_sum**2 / lags
    spreads = jnp.maximum(first_spread, 0) * jnp.maximum(second_spread, 0)
    return ratio(products - first_sum * second_sum / lags, jnp.sqrt(spreads))


def _best_lag(correlations: jax.Array, shortest: jax.Array, longest: jax.Array) -> jax.Array:
    """The lag of the highest local maximum, or 0 without one."""
    inner = correlations[:, 1:-1]
    allowed = jnp.arange(inner.shape[1]) < (longest - shortest - 2)[:, None]
    peaks = jnp.where(allowed & (inner > correlations[:, :-2]) & (inner > correlations[:, 2:]), inner, -2)
    height, place = first_maximum(peaks)
    return jnp.where(height > -2, shortest + place + 1, 0)


def _amplitudes(this: jax.Array, following: jax.Array, lag: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    """From lowest to highest in each of two cycles, without their ends; and the largest magnitude nearby."""
    offsets = jnp.arange(this.shape[1])
    inside = (offsets > 0) & (offsets < lag[:, None] - 1)
    terms = [jnp.where(inside, sign * cycle, -_BEYOND) for cycle in (this, following) for sign in (1, -1)]
    terms.append(jnp.where(offsets <= lag[:, None], jnp.maximum(jnp.abs(this), jnp.abs(following)), 0))
    high, low, next_high, next_low, loudest = reduce_rows(jnp.maximum, terms, -_BEYOND)
    return [(high + low).astype(jnp.float32), (next_high + next_low).astype(jnp.float32)], loudest


def _add_period(
    run: _Run, sums: jax.Array, accepted: jax.Array, period: jax.Array, amplitudes: list[jax.Array]
) -> tuple[_Run, jax.Array]:
    has_change = run.period > 0
    change = jnp.where(has_change, jnp.abs(period - run.period), 0)
    has_bend = run.change > 0
    bend = jnp.where(has_bend, jnp.abs(change - run.change), 0)
    this, following = amplitudes
    terms = [period, jnp.ones_like(period), change, has_change, bend, has_bend]
    terms += [jnp.abs(this - following), (this + following) / 2]
    added = (run._replace(period=period, change=change), sums + jnp.stack(terms, axis=1))
    return _select(accepted, added, (run, sums))


def _add_pieces(
    read: Reader, frame: _Frame, following: jax.Array, lag: jax.Array, stride: jax.Array, usual: jax.Array
) -> tuple[_Frame, jax.Array]:
    """Add a cycle to the frame's mean one. Also gives the harmonics-to-noise ratio, should the frame end."""
    size = frame.pieces.shape[1]
    offsets = jnp.arange(size)
    found = lag > 0

    def between(first: jax.Array | int, end: jax.Array) -> jax.Array:
        return ((offsets >= jnp.reshape(first, (-1, 1))) & (offsets < end[:, None])).astype(jnp.float32)

    # Differences from the frame's first samples keep the noise of a very regular voice above rounding.
    base = read(jnp.zeros_like(lag), size)
    # A cycle is compared up to the next one's start. So a step that finds none lengthens the cycle before it.
    piece = (read(frame.cursor - jnp.where(found, 0, frame.lag), size) - base).astype(jnp.float32)
    end = jnp.minimum(stride, usual) - 2
    used = between(jnp.where(found, 2, frame.lag - 2), jnp.where(found | (frame.lag > 0), end, 0))
    frame = frame._replace(
        cycles=frame.cycles + found,
        pieces=frame.pieces + jnp.where(found[:, None], piece, 0),
        compared=frame.compared + used * piece,
        uses=frame.uses + used,
        squares=frame.squares + row_sums(used * piece**2),
    )

    last = (following[:, :size] - base).astype(jnp.float32)
    used = between(2, end)
    mean = (frame.pieces + last) * (1 / (frame.cycles + 1))[:, None]
    errors = mean * (frame.uses * mean - 2 * frame.compared) + used * (last - mean) ** 2
    noise = ratio(frame.squares + row_sums(errors), row_sums(frame.uses + used))
    harmonic = row_sums(between(3, usual - 2) * (mean + base) ** 2) / (usual - 4)
    return frame, jnp.where(noise > 0, jnp.maximum(10 * jnp.log10(harmonic / noise), _UNVOICED[-1]), 0)


def _zeros(lanes: int, search: Search) -> tuple[_Run, _Frame]:
    whole = jnp.zeros(lanes, np.int32)
    real = jnp.zeros(lanes, np.float32)
    piece = jnp.zeros((lanes, _whole_chunks(SAMPLE_RATE / search.lowest)), np.float32)
    run = _Run(whole, real, real, jnp.zeros((lanes, 3), np.float32))
    frame = _Frame(
        whole, whole, whole, whole, real, jnp.zeros((lanes, 8), np.float32), piece, piece, piece, real
    )
    return run, frame


def _select(lanes: jax.Array, chosen: Tree, others: Tree) -> Tree:
    def select(this: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(lanes, range(1, other.ndim)), this, other)

    return jax.tree.map(select, chosen, others)


def _whole_chunks(samples: float, chunk: int = _CHUNK) -> int:
    return math.ceil(samples / chunk) * chunk
