"""The rows that time warm calls, with each side in a `worker` process."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.options import Options
from benchmarks.processes import run_python
from benchmarks.rows import ONNX, Row, Side

Result = dict[str, Any]


def time_sides(row: Row, scratch: Path, options: Options) -> Iterator[Result]:
    """jaxdecept's result, and then each peer's. The peers need its inputs, so they do not run without it."""
    folder = scratch / row.name
    folder.mkdir()
    ours = _time_side(row, row.ours, folder, options, 0.0)
    yield ours
    if "error" in ours:
        return
    fastest = 0.0
    for side in row.peers:
        if not any(name in side.function or name == side.role for name in options.without):
            result = _time_side(row, side, folder, options, fastest)
            if result["role"] == "peer":
                fastest = max(fastest, result.get("per_second", 0.0))
            yield result


def _time_side(row: Row, side: Side, folder: Path, options: Options, fastest_peer: float) -> Result:
    machine = options.machine
    order = {
        "function": side.function,
        "folder": str(folder),
        "job": row.job or row.name,
        "scale": options.scale,
        "tiny": options.smoke,
        "options": {
            "repeats": 1 if options.smoke else 3,
            "precision": machine["precision"],
            "role": side.role,
            "fastest_peer": fastest_peer,
        },
    }
    # A CPU has one device, unless each core is made to stand for one.
    simulated = row.name == "scaling" and not machine["accelerator"]
    environment = {
        "JAX_NUM_CPU_DEVICES": str(machine["cores"] if simulated else 1),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),  # empty, so that a first call compiles
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a cold start shares the GPU with its parent
    }
    run = run_python(
        ["-m", "benchmarks.worker", json.dumps(order)], environment, options.seconds_for_a_side()
    )
    result = {"title": side.title, "role": side.role, "process_seconds": run.seconds}
    if side == ONNX and machine["accelerator"]:
        result["role"] = "float32"  # the others use bfloat16 there
    if run.error:
        return result | {"error": run.error}
    return result | json.loads((folder / "result.json").read_bytes())
