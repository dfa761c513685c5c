"""Contours are measures over time, as [frames, clips, contours]: their smoothing, deltas and sums."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxdecept.features.acoustic.blocks import for_device
from jaxdecept.features.acoustic.loops import loop, running_sum

FRAME_SECONDS = 0.01

Terms = Callable[[jax.Array], Sequence[jax.Array]]  # times [K, 1] -> some arrays [..., K, L]


class Contours:
    """The first `counts` frames of [T, B, C] values. `counts` is [B, C], or broadcasts to that.

    Clips and contours are joined into one axis of L lanes, so that each step of a loop is one long vector.
    """

    def __init__(self, values: jax.Array, counts: jax.Array) -> None:
        self.shape = values.shape[1:]
        self.values = values.reshape(len(values), -1)
        self.counts = jnp.broadcast_to(counts, self.shape).ravel().astype(jnp.float32)

    def at(self, time: jax.Array, back: int = 0) -> jax.Array:
        """The values `back` frames before a time, or [K, 1] times. The first frame also precedes itself."""
        frames = jnp.maximum(time, back) - back
        return jnp.take(self.values, frames[:, 0] if frames.ndim else frames, axis=0, mode="clip")

    def totals(self, terms: Terms, *, unroll: int = 1) -> list[jax.Array]:
        """[L] for each of the terms: its sum over the frames. A CPU adds `unroll` frames in one step."""
        return self._reduce(terms, jnp.add, jnp.sum, 0, unroll)

    def averages(self, terms: Terms) -> list[jax.Array]:
        """[L] for each of the terms: its mean over the frames, or 0 without any."""
        return [ratio(total, self.counts) for total in self.totals(terms)]

    def maxima(self, terms: Terms) -> list[jax.Array]:
        """[L] for each of the terms: its greatest value over the frames, or 0 without any."""
        greatest = self._reduce(terms, jnp.maximum, jnp.max, -jnp.inf)
        return [jnp.where(self.counts > 0, value, 0) for value in greatest]

    def by_clip(self, statistics: dict[str, jax.Array]) -> dict[str, jax.Array]:
        """Each [L] statistic as [B, C]."""
        return {name: value.reshape(self.shape) for name, value in statistics.items()}

    @functools.cached_property
    def limits(self) -> tuple[jax.Array, jax.Array]:
        """The lowest and the highest value."""
        negated, highest = self.maxima(lambda time: (-self.at(time), self.at(time)))
        return 0 - negated, highest

    @functools.cached_property
    def spread(self) -> jax.Array:
        return self.limits[1] - self.limits[0]

    @functools.cached_property
    def mean(self) -> jax.Array:
        origin = jnp.clip(0, *self.limits)  # from here, sums stay small, and a flat contour's is exactly 0
        return origin + self.averages(lambda time: [self.at(time) - origin])[0]

    @functools.cached_property
    def centred_averages(self) -> list[jax.Array]:
        """Means of the second to fourth powers, and of the products with a centred line and parabola.

        The contour is taken from its mean and in units of its range, so that no power underflows.
        """
        mean = self.mean
        scale = ratio(1, self.spread)

        def terms(time: jax.Array) -> list[jax.Array]:
            centred = (self.at(time) - mean) * scale
            line = time - (self.counts - 1) / 2
            parabola = line**2 - (self.counts**2 - 1) / 12
            return [centred**2, centred**3, centred**4, centred * line, centred * parabola]

        return self.averages(terms)

    def _reduce(
        self,
        terms: Terms,
        combine: Callable[[jax.Array, jax.Array], jax.Array],
        reduce: Callable[..., jax.Array],
        empty: float,
        unroll: int = 1,
    ) -> list[jax.Array]:
        width = len(self.values)
        # A CPU is quickest frame by frame, but very long sums are more exact in parts.
        chunk = for_device(cpu=1 + width // 8192, accelerator=width)
        offsets = jnp.arange(chunk, dtype=jnp.uint32)[:, None]

        def add_chunk(results: list[jax.Array], number: jax.Array | int) -> list[jax.Array]:
            time = number * chunk + offsets
            parts = [reduce(jnp.where(time < self.counts, term, empty), axis=-2) for term in terms(time)]
            return list(map(combine, results, parts))

        def step(results: list[jax.Array], number: jax.Array) -> list[jax.Array]:
            for place in range(unroll):
                results = add_chunk(results, number * unroll + place)
            return results

        shapes = [(*term.shape[:-2], len(self.counts)) for term in jax.eval_shape(terms, offsets)]
        start = [jnp.full(shape, empty, jnp.float32) for shape in shapes]
        if chunk == width:
            return add_chunk(start, 0)
        return loop(step, start, jnp.ceil(self.counts / (chunk * unroll)))


def smoothed(values: jax.Array, counts: jax.Array) -> jax.Array:
    """The mean of each frame and its two neighbours, and zeros from frame `counts` on."""
    before, after = _neighbours(values, counts)
    return jnp.where(times(values) < counts, divided(values + before + after, 3), 0)


def smoothed_without_zeros(values: jax.Array, counts: jax.Array) -> jax.Array:
    """As `smoothed`, but a zero stays zero, and does not enter its neighbours' means."""
    before, after = _neighbours(values, counts)
    terms = 1.0 + (before != 0) + (after != 0)
    return jnp.where((times(values) < counts) & (values != 0), (values + before + after) / terms, 0)


def deltas(smooth: jax.Array) -> jax.Array:
    """The slope of a line through each five frames."""
    near = shifted(smooth, 1) - shifted(smooth, -1)
    far = shifted(smooth, 2) - shifted(smooth, -2)
    return divided(near + 2 * far, 10)


def deltas_without_zeros(smooth: jax.Array) -> jax.Array:
    """As `deltas`, leaving out each difference that has a zero in it.

    openSMILE never resets the denominator: it grows with each difference used, over all frames and contours.
    """
    slopes = jnp.zeros_like(smooth)
    weights = jnp.zeros(smooth.shape, jnp.int32)
    for reach in (1, 2):
        after = shifted(smooth, reach)
        before = shifted(smooth, -reach)
        used = (after != 0) & (before != 0)
        slopes += jnp.where(used, reach * (after - before), 0)
        weights += jnp.where(used, reach**2, 0)
    of_frame = weights.sum(axis=-1, keepdims=True)
    return slopes / (10 + running_sum(of_frame) - of_frame + jnp.cumsum(weights, axis=-1))


def without_zeros(values: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The values before frame `counts` that are not zero, moved up to close the gaps, and their counts."""
    kept = (values != 0) & (times(values) < counts)
    ranks = running_sum(kept.astype(jnp.int32))
    places = jnp.where(kept, ranks - 1, len(values))
    return jnp.put_along_axis(jnp.zeros_like(values), places, values, 0, inplace=False, mode="drop"), ranks[
        -1
    ]


def times(values: jax.Array) -> jax.Array:
    """[T, 1, ...]: the number of each frame."""
    return jnp.expand_dims(jnp.arange(len(values)), range(1, values.ndim))


def shifted(values: jax.Array, offset: int) -> jax.Array:
    """The frame `offset` later: the first frame before the start, and zeros after the end."""
    others = [(0, 0, 0)] * (values.ndim - 1)
    moved = jax.lax.pad(values, jnp.zeros((), values.dtype), [(-offset, offset, 0), *others])
    if offset > 0:
        return moved
    return jnp.where(times(values) < -offset, values[:1], moved)


def divided(values: jax.Array, divisor: int) -> jax.Array:
    """A true division. XLA would multiply by the reciprocal, which breaks ties unlike openSMILE."""
    return values / jax.lax.optimization_barrier(jnp.full_like(values, divisor))


def ratio(top: ArrayLike, bottom: jax.Array) -> jax.Array:
    """The quotient, or 0 where `bottom` is 0."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))


def _neighbours(values: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The last frame is its own successor, except that openSMILE puts zeros after a clip of one frame."""
    after_last = jnp.where(counts > 1, values, 0)
    return shifted(values, -1), jnp.where(times(values) == counts - 1, after_last, shifted(values, 1))
