"""The twelve statistics that IS09 takes of each contour."""

import jax
import jax.numpy as jnp

STATISTICS = (
    *("max", "min", "range", "maxPos", "minPos", "amean"),
    *("linregc1", "linregc2", "linregerrQ", "stddev", "skewness", "kurtosis"),
)


def describe(contours: jax.Array, counts: jax.Array) -> jax.Array:
    """[B, T, C] contours of counts[b] >= 1 frames -> [B, C, 12], in the order of `STATISTICS`."""
    time = jnp.arange(contours.shape[1], dtype=jnp.float32)[None, :, None]
    count = counts.astype(jnp.float32)[:, None]
    real = time < count[:, None]

    def average(values: jax.Array) -> jax.Array:
        return jnp.where(real, values, 0).sum(axis=1) / count

    def first_at(extreme: jax.Array) -> jax.Array:
        return jnp.where(contours == extreme[:, None], time, jnp.inf).min(axis=1)

    contours = jnp.where(real, contours, contours[:, :1])  # the first frame changes no extreme or position
    highest, lowest = contours.max(axis=1), contours.min(axis=1)
    spread = highest - lowest
    # From its minimum and in units of its range, a flat contour is exactly 0 and no power underflows.
    mean = lowest + average(contours - lowest[:, None])
    centred = (contours - mean[:, None]) * _ratio(jnp.ones_like(spread), spread)[:, None]
    variance, third, fourth = (average(centred**power) for power in (2, 3, 4))

    middle = (count - 1) / 2
    covariance = average(centred * (time - middle[:, None]))
    slope = _ratio(covariance, (count**2 - 1) / 12)
    line_error = jnp.maximum(variance - slope * covariance, 0)
    deviation = jnp.sqrt(variance)
    return jnp.stack(
        [
            *(highest, lowest, spread, first_at(highest), first_at(lowest), mean),
            *(slope * spread, mean - slope * spread * middle, line_error * spread**2, deviation * spread),
            *(_ratio(third, variance * deviation), _ratio(fourth, variance**2)),
        ],
        axis=-1,
    )


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))
