"""JAX random keys that are cheap to compile, for first weights and for dropout.

On a CPU, each use of JAX's default generator is a loop of its own, and a network has dozens. These keys hash
a counter, which fuses into the arithmetic around it. They suit no cryptography, and no very long streams.
"""

import math

import jax
import jax.extend.random
import jax.numpy as jnp
from jax.typing import ArrayLike


def _mixed(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@jax.jit
def _fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    """A key is two words, each of which goes its own way, so that no step needs a kernel to join them."""
    return _mixed(key + _mixed(data.astype(jnp.uint32) ^ jnp.array([0x9E3779B9, 0x7F4A7C15], jnp.uint32)))


def _seed(seed: jax.Array) -> jax.Array:
    return _fold_in(jnp.zeros(2, jnp.uint32), seed)


def _counter(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _fold_in(~key, _counter(shape)[..., None])


def _random_bits(key: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    if bit_width == 64:
        return jax.lax.bitcast_convert_type(_random_bits(key, 32, (*shape, 2)), jnp.uint64)
    return _mixed(_mixed(_counter(shape) + key[0]) ^ key[1]).astype(f"uint{bit_width}")


_GENERATOR = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="jaxdecept",
    tag="mix",
)


def random_key(seed: ArrayLike) -> jax.Array:
    """A key for `jax.random` and for Flax."""
    return jax.random.key(seed, impl=_GENERATOR)
