"""Standardising by fixed statistics, and by those of the batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Standardize(nn.Module):
    """Applies the `mean` and `deviation` in the "scaler" collection to the last axis."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mean = self.variable("scaler", "mean", jnp.zeros, x.shape[-1])
        deviation = self.variable("scaler", "deviation", jnp.ones, x.shape[-1])
        return (x - mean.value) / deviation.value


class MaskedBatchNorm(nn.Module):
    """Batch norm of x [B, D] over the `real` [B] rows of all devices on `axis_name`.

    Flax's own averages the devices' means, which is wrong when they hold unequal numbers of real rows.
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
