"""The hardware, its matrix-product rate and the packages' versions, as JSON on standard output."""

import json

import jax
import jax.numpy as jnp

from jaxdecept import devices
from jaxdecept.bench import machine
from jaxdecept.bench.timing import measure

_PEERS = "torch transformers onnxruntime onnxruntime-gpu opensmile python_speech_features optuna"


def _matrix_product_rate() -> float:
    size = 8192 if devices.on_accelerator() else 2048
    x = jax.random.normal(jax.random.key(0), (size, size), devices.compute_dtype("auto"))
    product = jax.jit(jnp.matmul)
    return 2 * size**3 / min(measure(lambda: product(x, x).block_until_ready()).seconds)


if __name__ == "__main__":
    print(json.dumps(machine.describe(_PEERS.split()) | {"flops_per_second": _matrix_product_rate()}))
