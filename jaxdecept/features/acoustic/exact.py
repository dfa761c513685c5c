"""Arithmetic whose rounding matters, from float32 and int32 alone.

A cycle's peak correlation is computed to about twice the precision of float32.
IS13 accepts about half of its periods by whether this number, in float64, is rounded up or down to float32.
And in every set, a cycle that two frames measure must give one period, for a jitter of exactly 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.features.acoustic.contours import ratio
from jaxdecept.features.acoustic.framing import FULL_SCALE
from jaxdecept.features.acoustic.loops import reduce_rows

_ERROR_SCALE = 2.0**40  # a product's rounding error is below 2**-23 of it, so hundreds still fit an int32


@dataclass(frozen=True)
class _Pair:
    """The sum of a float32 and what rounding took from it (Dekker, 1971)."""

    high: jax.Array
    low: jax.Array

    def __getitem__(self, index: int | slice | np.ndarray) -> "_Pair":
        return _Pair(self.high[index], self.low[index])

    def __add__(self, other: "_Pair") -> "_Pair":
        total = _sum(self.high, other.high)
        return _sum(total.high, total.low + self.low + other.low)

    def __sub__(self, other: "_Pair") -> "_Pair":
        return self + _Pair(-other.high, -other.low)

    def __mul__(self, other: "_Pair") -> "_Pair":
        # Products of halves are exact, so it does not matter whether the compiler fuses them with the sums.
        upper, lower = _halves(self.high)
        other_upper, other_lower = _halves(other.high)
        middle = _sum(upper * other_lower, lower * other_upper)
        total = _sum(upper * other_upper, middle.high)
        small = lower * other_lower + self.high * other.low + self.low * other.high
        return _sum(total.high, total.low + middle.low + small)

    def __truediv__(self, other: "_Pair") -> "_Pair":
        estimate = ratio(self.high, other.high)
        return _sum(estimate, ratio((self - other * _pair(estimate)).high, other.high))

    def sqrt(self) -> "_Pair":
        estimate = jnp.sqrt(jnp.maximum(self.high, 0))
        return _sum(estimate, ratio((self - _pair(estimate) * _pair(estimate)).high, 2 * estimate))


class Peak(NamedTuple):
    shift: jax.Array  # from the lag, in samples
    height: jax.Array  # the nearest float32
    excess: jax.Array  # of the true height over that


def correlation_peak(first: jax.Array, second: jax.Array, lags: jax.Array, loudest: jax.Array) -> Peak:
    """The top of the parabola through the correlations at a lag and its two neighbours.

    Args:
        first: [L, N] int32 levels from the start of a cycle, with N below 512.
        second: [3, L, N] levels from each of the lags on.
        lags: [3, L].
        loudest: [L], about the largest magnitude among the levels that count.
    """
    inside = jnp.arange(first.shape[1]) < lags[..., None]
    first = jnp.where(inside, first, 0)
    second = jnp.where(inside, second, 0)
    unit = jnp.maximum(loudest, 1).astype(jnp.float32)
    first_error = _rounding_error(first)
    second_error = _rounding_error(second)

    # Each sum has three parts, all summed as integers: two that are exact, and what the rounding errors add.
    whole = [first, second, first * second, first * first, second * second]
    errors = [first_error * unit[:, None], second_error * unit[:, None]]
    errors += [
        first * second_error + second * first_error,
        2 * first * first_error,
        2 * second * second_error,
    ]
    scale = _ERROR_SCALE / unit**2
    terms = [term >> 15 for term in whole] + [term & (2**15 - 1) for term in whole]
    terms += [(term * scale[:, None]).astype(jnp.int32) for term in errors]
    upper, lower, small = jnp.split(jnp.stack(reduce_rows(jnp.add, terms)).astype(jnp.float32), 3)
    small /= jnp.where(np.arange(5)[:, None, None] < 2, scale * unit, scale)
    sums = _sum(upper * 2**15, lower) + _pair(small)

    # The covariance and the two variances, each times the square of the count.
    moments = (
        _pair(lags.astype(jnp.float32)) * sums[2:] - sums[np.array([0, 0, 1])] * sums[np.array([1, 0, 1])]
    )
    correlations = moments[0] / (moments[1] * moments[2]).sqrt()
    before, middle, after = (correlations[at] for at in range(3))
    slope = after - before
    bend = (middle - before) + (middle - after)
    peak = middle + slope * slope / _Pair(8 * bend.high, 8 * bend.low)
    return Peak(ratio(slope.high, 2 * bend.high).clip(-0.5, 0.5), peak.high, peak.low)


def as_samples(levels: jax.Array) -> jax.Array:
    """Float32 levels over 32767, as openSMILE has them. A division would be less exact on an accelerator."""
    return (levels + levels * (1 / FULL_SCALE)) / (FULL_SCALE + 1)


def _rounding_error(levels: jax.Array) -> jax.Array:
    """What the rounding of `as_samples` adds, in levels."""
    whole = levels.astype(jnp.float32)
    excess = whole * (1 / FULL_SCALE)
    return ((whole + excess) - whole) - excess


def product(first: ArrayLike, second: ArrayLike) -> jax.Array:
    """A product that is rounded by itself, where the compiler would fuse it into the next sum."""
    result = jnp.multiply(first, second)
    return jnp.where(jnp.isnan(result), jnp.nan, result)


def reciprocal(values: jax.Array) -> jax.Array:
    """Rounded to the nearest float32 on any device, and 0 for 0."""
    return (_pair(jnp.ones_like(values)) / _pair(values)).high


def _pair(value: jax.Array) -> _Pair:
    return _Pair(value, jnp.zeros_like(value))


def _sum(first: jax.Array, second: jax.Array) -> _Pair:
    total = first + second
    part = total - first
    return _Pair(total, (first - (total - part)) + (second - part))


def _halves(value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two parts of twelve bits each."""
    upper = jax.lax.bitcast_convert_type(
        jax.lax.bitcast_convert_type(value, jnp.int32) & -(2**12), jnp.float32
    )
    return upper, value - upper
