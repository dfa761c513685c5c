"""One vector per sequence from states [B, T, D], where `segments` [B, T] numbers them 1 to `count`."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def mean_pool(
    states: jax.Array, segments: jax.Array, count: int, *, weights: jax.Array | float = 1.0
) -> jax.Array:
    """[count, D] in float32: each sequence's mean under `weights` [B, T]; zero for an absent sequence.

    `states` are [B, T, D], and `segments` [B, T] number their sequences from 1, with 0 for padding.

    >>> mean_pool(jnp.array([[[1.0], [3.0], [9.0]]]), jnp.array([[1, 1, 0]]), 1).tolist()
    [[2.0]]
    """
    ids = segments.reshape(-1).astype(jnp.int32) - 1
    weights = jnp.where(segments > 0, weights, 0).astype(jnp.float32).reshape(-1, 1)
    sums = jax.ops.segment_sum(states.reshape(-1, states.shape[-1]) * weights, ids, count)
    totals = jax.ops.segment_sum(weights, ids, count)
    return sums / jnp.where(totals > 0, totals, 1)


def max_pool(states: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    """As `mean_pool`, but each sequence's greatest values."""
    ids = segments.reshape(-1).astype(jnp.int32) - 1
    peaks = jax.ops.segment_max(states.reshape(-1, states.shape[-1]).astype(jnp.float32), ids, count)
    return jnp.where(peaks == -jnp.inf, 0, peaks)


class AttentionPool(nn.Module):
    """A mean under a learnt softmax over each sequence's own steps."""

    @nn.compact
    def __call__(self, states: jax.Array, segments: jax.Array, count: int) -> jax.Array:
        scores = nn.Dense(1, use_bias=False, dtype=jnp.float32, name="query")(states)[..., 0]
        segments = segments.astype(jnp.int32)
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(scores).ravel(), segments.ravel(), count + 1)
        return mean_pool(states, segments, count, weights=jnp.exp(scores - peaks[segments]))
