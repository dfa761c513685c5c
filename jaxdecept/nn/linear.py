"""Matrix products in the forms that XLA runs fastest, and a dense layer that uses them."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

PRODUCT = "product"  # names, for `jax.checkpoint`, the results that are costly to compute again

_Pair = tuple[jax.Array, jax.Array]


def _product(axes: str, rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """Rows [R, I] by a kernel whose `axes` are "io" or "oi"."""
    return jnp.einsum(f"ri,{axes}->ro", rows, kernel)


def stored_transpose(x: jax.Array) -> jax.Array:
    """`x.T` in a pass of its own. Folded into a product, it would bar that from XLA's fastest kernels."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(x).T)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _cpu_product(axes: str, rows: jax.Array, kernel: jax.Array) -> jax.Array:
    return _product(axes, rows, kernel)


@_cpu_product.defjvp
def _cpu_product_jvp(axes: str, primals: _Pair, tangents: _Pair) -> _Pair:
    """JAX transposes this into the kernel's gradient, whose left operand is then stored row by row."""
    (rows, kernel), (d_rows, d_kernel) = primals, tangents
    if axes == "io":
        by_kernel = jnp.einsum("ir,io->ro", stored_transpose(rows), d_kernel)
    else:
        by_kernel = stored_transpose(jnp.einsum("oi,ri->or", d_kernel, rows))
    return _cpu_product(axes, rows, kernel), _product(axes, d_rows, kernel) + by_kernel


def _wide_product(spec: str, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.einsum(spec, x, y, preferred_element_type=jnp.float32)


# XLA uses a CPU's bfloat16 instructions only for bfloat16 operands with a float32 result. Autodiff would
# send that result's float32 cotangent into the backward products, which would then run in float32.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cpu_half_product(axes: str, rows: jax.Array, kernel: jax.Array) -> jax.Array:
    return _half_forward(axes, rows, kernel)[0]


def _half_forward(axes: str, rows: jax.Array, kernel: jax.Array) -> tuple[jax.Array, _Pair]:
    halves = rows.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _wide_product(f"ri,{axes}->ro", *halves), halves


def _half_transpose(x: jax.Array) -> jax.Array:
    """`x.T` by way of three axes. XLA widens to float32 a product that reads a plain transpose."""
    rows, columns = x.shape
    return x.reshape(rows, math.gcd(columns, 2), -1).transpose(1, 2, 0).reshape(columns, rows)


def _half_backward(axes: str, halves: _Pair, grad: jax.Array) -> _Pair:
    rows, kernel = halves
    grad = grad.astype(jnp.bfloat16)
    left, right = (rows, grad) if axes == "io" else (grad, rows)
    by_kernel = _wide_product("lr,rk->lk", _half_transpose(left), right)
    return _wide_product(f"ro,{axes}->ri", grad, kernel), by_kernel


_cpu_half_product.defvjp(_half_forward, _half_backward)


class Linear(nn.Module):
    """[..., I] -> [..., features]. With `transposed`, the kernel is stored as [features, I].

    In bfloat16 on a CPU it has reverse-mode derivatives only.
    """

    features: int
    dtype: DTypeLike = jnp.float32
    transposed: bool = False
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        axes, shape = "io", (x.shape[-1], self.features)
        if self.transposed:
            axes, shape = "oi", shape[::-1]
        kernel = self.param("kernel", nn.initializers.normal(0.02), shape)

        def on_cpu(rows: jax.Array, kernel: jax.Array) -> jax.Array:
            if jnp.dtype(self.dtype) == jnp.bfloat16:
                return _cpu_half_product(axes, rows.astype(jnp.float32), kernel.astype(jnp.float32))
            return _cpu_product(axes, rows.astype(self.dtype), kernel.astype(self.dtype)).astype(jnp.float32)

        def elsewhere(rows: jax.Array, kernel: jax.Array) -> jax.Array:
            return _product(axes, rows.astype(self.dtype), kernel.astype(self.dtype)).astype(jnp.float32)

        rows = x.reshape(-1, x.shape[-1])
        product = jax.lax.platform_dependent(rows, jnp.asarray(kernel), cpu=on_cpu, default=elsewhere)
        if self.use_bias:
            product += self.param("bias", nn.initializers.zeros, (self.features,))
        result = checkpoint_name(product.astype(self.dtype), PRODUCT)
        return result.reshape(*x.shape[:-1], self.features)
