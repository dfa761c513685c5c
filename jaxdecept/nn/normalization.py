"""Standardising by fixed statistics, and by those of the batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp

ROUNDING = 1e-6  # a feature that varies less than this share of its size is a constant


class Standardize(nn.Module):
    """Applies the `mean` and `deviation` in the "scaler" collection to the last axis of x [..., F].

    `init` measures them on its own input, where `real` [...] is true. So initialise on training rows.

    >>> x = jnp.array([[100.0, 7.0], [300.0, 7.0]])
    >>> Standardize().init_with_output({}, x)[0].tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """

    @nn.compact
    def __call__(self, x: jax.Array, real: jax.Array | None = None) -> jax.Array:
        def average(values: jax.Array) -> jax.Array:
            counted = jnp.ones((*x.shape[:-1], 1), bool) if real is None else real[..., None]
            total = jnp.where(counted, values, 0).reshape(-1, x.shape[-1]).sum(0, dtype=jnp.float32)
            return total / jnp.maximum(counted.sum(), 1)

        def measured_mean() -> jax.Array:
            rough = average(x)
            return rough + average(x - rough)  # a long sum in float32 would miss a constant

        def measured_deviation() -> jax.Array:
            spread = jnp.sqrt(average(jnp.square(x - mean.value)))
            return jnp.where(spread > ROUNDING * jnp.maximum(jnp.abs(mean.value), ROUNDING), spread, 1)

        mean = self.variable("scaler", "mean", measured_mean)
        deviation = self.variable("scaler", "deviation", measured_deviation)
        return (x - mean.value) / deviation.value


class MaskedBatchNorm(nn.Module):
    """Batch norm of x [B, D] over the `real` [B] rows of all devices on `axis_name`.

    Flax's own averages the devices' means, which is wrong when they hold unequal numbers of real rows.

    The running statistics keep `momentum` of their value at each step, and `epsilon` adds to the variance.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(
        self, x: jax.Array, real: jax.Array, *, train: bool, axis_name: str | None = None
    ) -> jax.Array:
        width = x.shape[-1]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, width)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, width)
        mean, variance = running_mean.value, running_variance.value
        if train:

            def total(values: jax.Array) -> jax.Array:
                local = jnp.where(real[:, None], values, 0).sum(0, dtype=jnp.float32)
                return jax.lax.psum(local, axis_name) if axis_name else local

            count = total(jnp.ones((1, 1)))
            usable = count > 1  # one row has no spread: it is normalised as in prediction
            mean = jnp.where(usable, total(x) / jnp.maximum(count, 1), mean)
            variance = jnp.where(usable, total(jnp.square(x - mean)) / jnp.maximum(count, 1), variance)
            if not self.is_initializing():
                unbiased = variance * jnp.where(usable, count / jnp.maximum(count - 1, 1), 1)
                running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
                running_variance.value += (1 - self.momentum) * (unbiased - running_variance.value)
        scale = self.param("scale", nn.initializers.ones, width) * jax.lax.rsqrt(variance + self.epsilon)
        return ((x - mean) * scale + self.param("bias", nn.initializers.zeros, width)).astype(x.dtype)
