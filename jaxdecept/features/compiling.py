"""How the feature kernels are sized and compiled for the device at hand."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_CPU_OPTIONS: dict[str, Any] = {
    # Every core already has a block of its own, so sharing out each small loop as well only costs wake-ups.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # these loops run as fast, and compile much sooner
}


def block_frames() -> int:
    """Frames in a block: few enough for a CPU's cache, or enough to fill an accelerator."""
    return 256 if jax.default_backend() == "cpu" else 4096


@functools.cache
def compiled(function: Callable[..., jax.Array], *static_argnums: int) -> Callable[..., jax.Array]:
    """`jax.jit` for calls from the host. JAX allows no options on a `jit` inside another."""
    return jax.jit(function, static_argnums=static_argnums, compiler_options=_options())


@functools.cache
def _options() -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    try:
        jax.jit(lambda: None).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # XLA may rename its options; they change only the speed
        return None
    return _CPU_OPTIONS
