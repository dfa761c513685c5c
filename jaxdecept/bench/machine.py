"""The hardware and the packages' versions that a timing belongs to."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import joblib

from jaxdecept import devices

_PACKAGES = "jaxdecept", "jax", "jaxlib", "flax", "optax", "numpy"
# Linux's flags for the vector extensions that decide the speed of a matrix product.
_EXTENSIONS = {
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "avx512_bf16": "AVX512-BF16",
    "amx_bf16": "AMX",
    "asimd": "Neon",
    "sve": "SVE",
}


def describe(more_packages: Sequence[str] = ()) -> dict[str, Any]:
    """Facts for JSON. Packages that are not installed are left out of `versions`."""
    info = Path("/proc/cpuinfo")
    versions = {"python": platform.python_version()}
    for name in *_PACKAGES, *more_packages:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "processor": processor(info.read_text() if info.exists() else ""),
        "cores": joblib.cpu_count(),
        "system": platform.platform(),
        "devices": devices.describe(),
        "accelerator": devices.on_accelerator(),
        "precision": jnp.dtype(devices.compute_dtype("auto")).name,
        "versions": versions,
    }


def processor(cpuinfo: str) -> str:
    """The CPU's name, from the text of /proc/cpuinfo, with its vector extensions.

    A virtual machine often gives a name without a model number, so the family and model are added to it.
    """
    fields = dict(re.findall(r"^(\w[\w ]*?)\s*: (.*)$", cpuinfo, re.MULTILINE))
    name = fields.get("model name") or platform.processor() or platform.machine()
    details = []
    if "cpu family" in fields and not re.search(r"\d{3}", name):
        details.append(f"family {fields['cpu family']} model {fields['model']}")
    flags = fields.get("flags", fields.get("Features", "")).split()
    details += [title for flag, title in _EXTENSIONS.items() if flag in flags]
    return f"{name} ({', '.join(details)})" if details else name
