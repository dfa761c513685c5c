"""What JAX compiles and lowers."""

import logging

import jax
import numpy as np

from jaxdecept.devices import cpu_options


def compiled_quickly(function):
    """`jax.jit` without optimisation, for a function that runs once."""
    return jax.jit(function, compiler_options=cpu_options("once"))


def compiled_during(work, caplog):
    """The names of the functions that `work()` compiles, or would if no cache on disk had them."""
    caplog.clear()
    with caplog.at_level(logging.DEBUG, logger="jax"):
        work()
    names = [message.split()[1] for message in caplog.messages if message.startswith("Compiling")]
    return [name for name in names if "lambda" not in name]  # the empty one that tries the compiler's options


def assert_lowers(function, monkeypatch):
    """A padded function lowers, with an accelerator's sizes, to float32 work that never calls the host."""
    monkeypatch.setattr("jaxdecept.devices.on_accelerator", lambda: True)
    shapes = jax.ShapeDtypeStruct((3, 16077), np.float32), jax.ShapeDtypeStruct((3,), np.int32)
    traced = jax.jit(lambda *batch: function.__wrapped__(*batch)).trace(*shapes)
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "stablehlo.fft" in text
    assert "callback" not in text
    assert "f64" not in text
    assert text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]")
