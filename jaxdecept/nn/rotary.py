"""Rotary positions: each pair of a head's channels turns by an angle that grows with the token's position.

Channel `i` is paired with channel `i + d / 2`, where d is the size of a head.
"""

import jax
import jax.numpy as jnp
import numpy as np


def rotation_table(length: int, head_size: int, base: float) -> np.ndarray:
    """[length, 2, d / 2] the cosines and sines for each position.

    The angles are rounded to float32 at the same steps as in transformers, which matters in long texts.
    """
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / head_size
    frequencies = 1 / (base ** exponents.astype(np.float64)).astype(np.float32)
    angles = np.arange(length, dtype=np.float32)[:, None] * frequencies
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def rotate(qkv: jax.Array, rotations: jax.Array) -> jax.Array:
    """Turn the queries and keys of `qkv` [B, T, 3, H, d] by each token's row [B, T, 2, d / 2] of a table."""
    cosines, sines = (part[:, :, None, None, None] for part in jnp.unstack(rotations, axis=2))
    pairs = qkv.reshape(*qkv.shape[:-1], 2, -1)
    signs = np.array([[-1], [1]], np.float32)
    turned = pairs * cosines + jnp.flip(pairs, axis=-2) * signs * sines
    is_value = (np.arange(3) == 2)[:, None, None, None]
    return jnp.where(is_value, pairs, turned.astype(qkv.dtype)).reshape(qkv.shape)
