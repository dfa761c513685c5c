"""The hardware, its matrix-product rate and the packages' versions, as JSON on standard output."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp
import joblib

from jaxdecept import devices
from jaxdecept.bench.timing import measure

_PACKAGES = (
    "jaxdecept jax flax torch transformers onnxruntime onnxruntime-gpu opensmile python_speech_features"
)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def _matrix_product_rate() -> float:
    size = 8192 if devices.on_accelerator() else 2048
    x = jax.random.normal(jax.random.key(0), (size, size), devices.compute_dtype("auto"))
    product = jax.jit(jnp.matmul)
    return 2 * size**3 / min(measure(lambda: product(x, x).block_until_ready()).seconds)


if __name__ == "__main__":
    facts = {
        "processor": _processor(),
        "cores": joblib.cpu_count(),
        "devices": devices.describe(),
        "accelerator": devices.on_accelerator(),
        "precision": jnp.dtype(devices.compute_dtype("auto")).name,
        "flops_per_second": _matrix_product_rate(),
        "versions": {
            name: d.version for name in _PACKAGES.split() for d in metadata.distributions(name=name)
        },
    }
    print(json.dumps(facts))
