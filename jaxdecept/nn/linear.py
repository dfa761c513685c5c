"""A dense layer whose bfloat16 products reach a CPU's bfloat16 instructions."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

PRODUCT = "product"  # names, for `jax.checkpoint`, the results that are costly to compute again

_Pair = tuple[jax.Array, jax.Array]


def _wide_product(spec: str, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.einsum(spec, x, y, preferred_element_type=jnp.float32)


# XLA uses those instructions only for bfloat16 operands with a float32 result. Autodiff would send that
# result's float32 cotangent into the backward products, which would then run in float32.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _half_product(axes: str, x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _forward(axes, x, kernel)[0]


def _forward(axes: str, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, _Pair]:
    halves = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _wide_product(f"...i,{axes}->...o", *halves), halves


def _backward(axes: str, halves: _Pair, grad: jax.Array) -> _Pair:
    (x, kernel), grad = halves, grad.astype(jnp.bfloat16)
    return _wide_product(f"...o,{axes}->...i", grad, kernel), _wide_product(f"...i,...o->{axes}", x, grad)


_half_product.defvjp(_forward, _backward)


class Linear(nn.Module):
    """[..., I] -> [..., features]. With `transposed`, the kernel is stored as [features, I].

    In bfloat16 on a CPU it has reverse-mode derivatives only.
    """

    features: int
    dtype: DTypeLike = jnp.float32
    transposed: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        axes, shape = "io", (x.shape[-1], self.features)
        if self.transposed:
            axes, shape = "oi", shape[::-1]
        kernel = jnp.asarray(self.param("kernel", nn.initializers.normal(0.02), shape))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if jnp.dtype(self.dtype) == jnp.bfloat16 and jax.default_backend() == "cpu":
            product = _half_product(axes, x.astype(jnp.float32), kernel.astype(jnp.float32))
        else:
            product = jnp.einsum(f"...i,{axes}->...o", x.astype(self.dtype), kernel.astype(self.dtype))
        return checkpoint_name((product + bias).astype(self.dtype), PRODUCT)
