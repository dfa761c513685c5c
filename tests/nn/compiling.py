"""Most programs of these tests run once, on tiny arrays, so that their time is that of compiling."""

import functools

import jax


@functools.cache
def quickest_options():
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # this XLA lacks one of them
        return None
    return options


def jit(function, **settings):
    """`jax.jit` without optimisation, for an outermost call. It gives NumPy arrays, which compile nothing."""
    compiled = jax.jit(function, compiler_options=quickest_options(), **settings)
    return lambda *arguments: jax.device_get(compiled(*arguments))
