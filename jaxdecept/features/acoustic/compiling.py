"""How the feature kernels are sized and compiled for the device at hand."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxdecept.devices import cpu_options, on_accelerator

_CPU_OPTIONS: dict[str, Any] = {
    # Every core already has a block of its own, so sharing out each small loop as well only costs wake-ups.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_backend_optimization_level": 1,  # these loops run as fast, and compile much sooner
}


def block_frames() -> int:
    """Frames in a block: few enough for a CPU's cache, or enough to fill an accelerator."""
    return 4096 if on_accelerator() else 256


@functools.cache
def compiled(function: Callable[..., jax.Array], *static_argnums: int) -> Callable[..., jax.Array]:
    """`jax.jit` for calls from the host. JAX allows no options on a `jit` inside another."""
    return jax.jit(function, static_argnums=static_argnums, compiler_options=cpu_options(**_CPU_OPTIONS))
