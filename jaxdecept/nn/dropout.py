"""Dropout whose mask is a hash that fuses into the surrounding arithmetic."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdecept.nn.adjustable import adjusted_rate


def _scramble(bits: jax.Array, salt: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser, with a `salt` mixed in halfway."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13) ^ salt) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def dropout(key: jax.Array, x: jax.Array, rate: float | jax.Array) -> jax.Array:
    """Zero each element with probability `rate`, and scale the rest to keep the mean.

    The mask is a hash of `key` and the place: drawing it with Threefry costs more than the layers do.
    An element's fate depends on its row and column alone, so padding the last axis changes no other.
    """
    words = jax.random.key_data(key)
    offset = _scramble(words[-1], words[0])
    salt = _scramble(words[0], offset)
    *leading, width = x.shape or (1,)
    rows = jax.lax.iota(jnp.uint32, math.prod(leading)).reshape(*leading, 1)
    starts = rows * jnp.uint32(0x9E3779B1) + offset  # steps of the golden ratio keep the rows far apart
    bits = (starts + jax.lax.iota(jnp.uint32, width)).reshape(x.shape)
    dropped = _scramble(bits, salt) < (jnp.float32(rate) * 2.0**32).astype(jnp.uint32)
    return jnp.where(dropped, 0, x * jnp.asarray(1 / (1 - rate), jnp.result_type(x)))


def is_on(rate: float | jax.Array) -> bool:
    """A rate that is an array may be traced, and so counts as on."""
    return isinstance(rate, jax.Array) or bool(rate > 0)


class Dropout(nn.Module):
    """`dropout` on the module's "dropout" random stream, active only in training.

    Where the variables hold a `rate` for it in the "rates" collection, that replaces the field.
    """

    rate: float | jax.Array

    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        rate = adjusted_rate(self, self.rate)
        if train and is_on(rate):
            return dropout(self.make_rng("dropout"), x, rate)
        return x
