"""Functionals that follow a contour from frame to frame: its peaks, its segments and its runs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdecept.features.acoustic.contours import FRAME_SECONDS, Contours, ratio
from jaxdecept.features.acoustic.functionals import Statistics
from jaxdecept.features.acoustic.loops import loop, scan

_PEAK_SHARE = 0.1  # of the range, by which a peak must stand out
_NONE, _MINIMUM, _MAXIMUM, _REPLACING = range(4)  # the last is a maximum that drops the one before it


class _Tally(NamedTuple):
    """Sums over some numbers in each lane."""

    size: jax.Array
    total: jax.Array
    squares: jax.Array
    lowest: jax.Array
    highest: jax.Array

    @classmethod
    def empty(cls, x: Contours) -> "_Tally":
        zeros = jnp.zeros_like(x.counts)
        return cls(zeros, zeros, zeros, zeros + jnp.inf, zeros - jnp.inf)

    def add(self, lanes: jax.Array, value: jax.Array) -> "_Tally":
        return _Tally(
            self.size + lanes,
            self.total + jnp.where(lanes, value, 0),
            self.squares + jnp.where(lanes, value**2, 0),
            jnp.where(lanes & (value < self.lowest), value, self.lowest),
            jnp.where(lanes & (value > self.highest), value, self.highest),
        )

    @property
    def mean(self) -> jax.Array:
        return ratio(self.total, self.size)

    @property
    def range(self) -> jax.Array:
        return jnp.where(self.size > 0, self.highest - self.lowest, 0)

    def deviation(self, centre: jax.Array, count: jax.Array) -> jax.Array:
        """The root of the squared distances from `centre`, over `count`."""
        own = jnp.where(self.size > 1, jnp.maximum(self.squares - self.total * self.mean, 0), 0)
        return jnp.sqrt(ratio(own + self.size * (self.mean - centre) ** 2, count))


class _Point(NamedTuple):
    kind: jax.Array
    time: jax.Array
    value: jax.Array


class _Peaks(NamedTuple):
    last_maximum: jax.Array
    pending: _Point  # the most extreme of the present run of one kind
    kept: _Point  # that of the run before it
    maxima: _Tally
    minima: _Tally
    times: _Tally  # of the maxima
    climbs: _Tally  # frames to each maximum but the first, from the minimum before it
    rising: _Tally
    falling: _Tally


def peaks(x: Contours) -> Statistics:
    """Statistics of the prominent maxima and minima, and of the slopes per second between them."""
    found = _alternating_extremes(x)
    last = found.kept
    end = jnp.take_along_axis(x.values, (x.counts[None] - 1).astype(jnp.int32), 0, mode="clip")[0]
    # The slope to the end enters the mean with its sign, and is left out of the deviation, as in openSMILE.
    closing = ratio(end - last.value, (x.counts - 1 - last.time) * FRAME_SECONDS)
    overall = ratio(end - x.values[0], x.counts)
    statistics = {}
    for name, tally, closes, sign in [
        ("Rising", found.rising, _MINIMUM, 1),
        ("Falling", found.falling, _MAXIMUM, -1),
    ]:
        count = tally.size + (last.kind == closes)
        mean = ratio(tally.total + jnp.where(last.kind == closes, closing, 0), count)
        statistics[f"mean{name}Slope"] = jnp.where(
            last.kind == _NONE, jnp.where(sign * overall > 0, overall, 0), mean
        )
        statistics[f"stddev{name}Slope"] = tally.deviation(mean, count)

    spacing = ratio(found.times.range, found.climbs.size)
    return x.by_clip(
        statistics
        | {
            "peaksPerSec": ratio(found.maxima.size, x.counts * FRAME_SECONDS),
            "meanPeakDist": spacing * FRAME_SECONDS,
            "peakDistStddev": found.climbs.deviation(spacing, found.climbs.size) * FRAME_SECONDS,
            "peakRangeAbs": found.maxima.range,
            "peakRangeRel": ratio(found.maxima.range, x.spread),
            "peakMeanAbs": found.maxima.mean,
            "peakMeanMeanDist": found.maxima.mean - x.mean,
            "minRangeRel": ratio(found.minima.range, x.spread),
        }
    )


def segments(x: Contours) -> Statistics:
    """The times between crossings of the levels at one and three quarters of the range."""
    levels = [x.limits[0] + share * x.spread for share in (0.25, 0.75)]
    gap = jnp.maximum(x.counts // 100 - 1, 2)

    def step(
        state: tuple[jax.Array, jax.Array, _Tally], time: jax.Array
    ) -> tuple[jax.Array, jax.Array, _Tally]:
        before, boundary, lengths = state
        recent = sum(jnp.where(time >= back, x.at(time, back), 0) for back in (2, 1, 0))
        now = recent / jnp.minimum(time + 1, 3)
        low, high = (((now > at) & (before <= at)) | ((now < at) & (before >= at)) for at in levels)
        ends = (low | high) & (time - boundary > gap) & (time < x.counts) & (lengths.size < 100)
        ends &= x.spread > 0
        return now, jnp.where(ends, time, boundary), lengths.add(ends, time - boundary)

    *_, lengths = loop(step, (jnp.zeros_like(gap), -(gap // 2), _Tally.empty(x)), x.counts)
    return _length_statistics(x, lengths)


def runs(x: Contours, most: int) -> Statistics:
    """The lengths of the first `most` runs of three or more values that are not zero.

    A single zero does not end a run. A run's length goes from its first frame to its last.
    """

    def step(state: tuple[_Tally, _Tally], time: jax.Array) -> tuple[_Tally, _Tally]:
        run, lengths = state
        run = run.add((x.at(time) != 0) & (time < x.counts), time.astype(jnp.float32))
        over = (time - run.highest >= 2) | (time == x.counts - 1)
        lengths = lengths.add(over & (run.size >= 3) & (lengths.size < most), run.range)
        return jax.tree.map(lambda empty, kept: jnp.where(over, empty, kept), _Tally.empty(x), run), lengths

    return _length_statistics(x, loop(step, (_Tally.empty(x), _Tally.empty(x)), x.counts)[1])


def _length_statistics(x: Contours, lengths: _Tally) -> Statistics:
    return x.by_clip(
        {
            "segmentsPerSec": ratio(lengths.size, x.counts * FRAME_SECONDS),
            "meanSegLen": lengths.mean * FRAME_SECONDS,
            "maxSegLen": jnp.where(lengths.size > 0, lengths.highest, 0) * FRAME_SECONDS,
            "minSegLen": jnp.where(lengths.size > 0, lengths.lowest, 0) * FRAME_SECONDS,
            "segLenStddev": lengths.deviation(lengths.mean, lengths.size) * FRAME_SECONDS,
        }
    )


def _alternating_extremes(x: Contours) -> _Peaks:
    """Drop the shallow minima, keep the most extreme of each run of one kind, and tally those."""
    backwards = _surviving_extremes(x)
    threshold = _PEAK_SHARE * x.spread
    last_time = x.counts.max().astype(jnp.uint32) - 1

    def step(state: _Peaks, time: jax.Array) -> _Peaks:
        value = x.at(time)
        kind = backwards[last_time - time]
        kind = jnp.where((kind == _MINIMUM) & (state.last_maximum - value < threshold), _NONE, kind)
        pending = state.pending
        turns = (kind != _NONE) & (kind != pending.kind)
        exceeds = jnp.where(
            kind == _MAXIMUM, value > pending.value, (kind == _MINIMUM) & (value < pending.value)
        )
        ended = jnp.where(turns | (time == x.counts - 1), pending.kind, _NONE)
        top = ended == _MAXIMUM
        bottom = ended == _MINIMUM
        frames = pending.time - state.kept.time
        slope = (pending.value - state.kept.value) / (frames * FRAME_SECONDS)
        return _Peaks(
            jnp.where(kind == _MAXIMUM, value, state.last_maximum),
            _point_where(turns | exceeds, _Point(kind, time, value), pending),
            _point_where(top | bottom, pending, state.kept),
            state.maxima.add(top, pending.value),
            state.minima.add(bottom, pending.value),
            state.times.add(top, pending.time),
            state.climbs.add(top & (state.maxima.size > 0), frames),
            state.rising.add(top, slope),
            state.falling.add(bottom, -slope),
        )

    start = _Point(jnp.full_like(backwards[0], _NONE), jnp.zeros_like(x.counts), x.values[0])
    return loop(step, _Peaks(x.values[0], start, start, *(_Tally.empty(x) for _ in range(6))), x.counts)


def _surviving_extremes(x: Contours) -> jax.Array:
    """[T, L]: each frame's kind, backwards from the longest contour's end. Slight maxima are dropped."""
    threshold = _PEAK_SHARE * x.spread

    def classify(state: tuple[jax.Array, ...], time: jax.Array) -> tuple[tuple[jax.Array, ...], jax.Array]:
        previous, low, high, dipped = state
        before, value, after = (x.at(time + 1, back) for back in (2, 1, 0))
        inside = (time >= 2) & (time < x.counts - 2)
        maximum = inside & (value > before) & (value > after)
        minimum = inside & (value < before) & (value < after)
        far = jnp.abs(value - previous) >= threshold
        near = maximum & ~far & (value - low >= threshold)
        replaces = near & (value > 1.05 * high)
        stays = (maximum & far) | replaces | (near & dipped)
        kind = jnp.where(
            stays, jnp.where(replaces, _REPLACING, _MAXIMUM), jnp.where(minimum, _MINIMUM, _NONE)
        )
        return (
            jnp.where(maximum | minimum, value, previous),
            jnp.where(minimum & far, value, low),
            jnp.where(stays, value, high),
            (minimum & far) | (dipped & ~stays),
        ), kind.astype(jnp.int8)

    first = x.values[0]
    start: tuple[jax.Array, ...] = first, first, first, jnp.zeros(first.shape, bool)
    _, kinds = scan(classify, start, x.counts, len(x.values))
    last_time = x.counts.max().astype(jnp.uint32) - 1

    def drop_replaced(replaced: jax.Array, done: jax.Array) -> tuple[jax.Array, jax.Array]:
        kind = kinds[last_time - done]
        maximum = kind >= _MAXIMUM
        kept = jnp.where(maximum & replaced, _NONE, jnp.minimum(kind, _MAXIMUM))
        return jnp.where(maximum, kind == _REPLACING, replaced), kept

    return scan(drop_replaced, jnp.zeros(first.shape, bool), x.counts, len(x.values))[1]


def _point_where(lanes: jax.Array, chosen: _Point, other: _Point) -> _Point:
    return _Point(*(jnp.where(lanes, this, that) for this, that in zip(chosen, other, strict=True)))
