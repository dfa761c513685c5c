"""Multi-head self-attention within the sequences of packed lanes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxdecept.nn.dropout import dropout


def sequence_starts(segments: jax.Array) -> jax.Array:
    """For each token, the index at which its run of equal ids begins. [B, T] -> [B, T]."""
    index = jnp.arange(segments.shape[-1])
    begins = segments != jnp.roll(segments, 1, axis=-1)
    return jax.lax.cummax(jnp.where(begins, index, 0), axis=segments.ndim - 1)


class SelfAttention(nn.Module):
    heads: int
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, segments: jax.Array, *, train: bool = False) -> jax.Array:
        lanes, length, width = x.shape
        qkv = nn.Dense(3 * width, dtype=self.dtype, name="qkv")(x.reshape(-1, width))
        q, k, v = qkv.reshape(lanes, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        starts = sequence_starts(segments)
        scores = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k).astype(jnp.float32)
        weights = jax.nn.softmax(jnp.where(starts[:, None, :, None] == starts[:, None, None], scores, -1e30))
        if train and self.dropout:
            weights = dropout(self.make_rng("dropout"), weights, self.dropout)
        mixed = jnp.einsum("bhqk,bhkd->bqhd", weights.astype(self.dtype), v)
        return nn.Dense(width, dtype=self.dtype, name="output")(mixed.reshape(-1, width)).reshape(x.shape)
