"""Time jaxdecept and its peers side by side, and write results.json, table.md and chart.png."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.rows import ONNX, ROWS, Row, Side

_SMOKE_SCALE = 0.01


def _python(module: str, *arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    root = Path(__file__).parents[1]
    return subprocess.run(command, capture_output=True, text=True, cwd=root, env=os.environ | environment)


def _time_side(
    row: Row, side: Side, folder: Path, args: argparse.Namespace, machine: dict[str, Any]
) -> dict[str, Any]:
    options = {
        "repeats": 1 if args.smoke else 3,
        "precision": machine["precision"],
        "must_agree": side.role != "int8",
    }
    order: dict[str, Any] = {
        "function": side.function,
        "folder": str(folder),
        "job": row.job or row.name,
        "options": options,
    }
    order |= {"scale": _SMOKE_SCALE if args.smoke else args.scale, "tiny": args.smoke}
    # A CPU has one device, unless each core is made to stand for one.
    simulated = row.name == "scaling" and not machine["accelerator"]
    environment = {
        "JAX_NUM_CPU_DEVICES": str(machine["cores"] if simulated else 1),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),  # empty, so that a first call compiles
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a cold start shares the GPU with its parent
    }
    started = time.monotonic()
    done = _python("worker", json.dumps(order), **environment)
    role = (
        "float32" if side == ONNX and machine["accelerator"] else side.role
    )  # the others use bfloat16 there
    result = {"title": side.title, "role": role, "process_seconds": time.monotonic() - started}
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return result | {"error": (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]}
    return result | json.loads((folder / "result.json").read_bytes())


def _time_row(row: Row, scratch: Path, args: argparse.Namespace, machine: dict[str, Any]) -> dict[str, Any]:
    folder, sides = scratch / row.name, []
    folder.mkdir()
    for side in row.ours, *(peer for peer in row.peers if not any(x in peer.function for x in args.without)):
        sides.append(result := _time_side(row, side, folder, args, machine))
        outcome = (
            result.get("error") or f"{result['per_second']:,.2f}/s ±{result['spread']:.0%} {result['way']}"
        )
        print(f"{row.name:<20} {side.title:<24} {outcome} ({result['process_seconds']:.0f} s)", flush=True)
        if "error" in sides[0]:
            return {"name": row.name, "title": row.title, "sides": sides}
    facts = json.loads((folder / "facts.json").read_bytes())
    shutil.rmtree(folder)
    return {"name": row.name, "title": row.title, "sides": sides} | {
        k: facts[k] for k in ("count", "unit", "flops")
    }


def main() -> int:
    parser, names = (
        argparse.ArgumentParser("python -m benchmarks", description=__doc__),
        [row.name for row in ROWS],
    )
    parser.add_argument(
        "--rows", nargs="+", choices=names, default=names, metavar="ROW", help=", ".join(names)
    )
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="PEER", help="such as compiled, onnx or flax"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each workload")
    parser.add_argument(
        "--smoke", action="store_true", help="tiny models and inputs: checks that the suite runs"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    args = parser.parse_args()

    probe = _python("machine")
    if probe.returncode:
        sys.exit(probe.stderr)
    results: dict[str, Any] = {"machine": json.loads(probe.stdout), "smoke": args.smoke, "rows": []}
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for row in (row for row in ROWS if row.name in args.rows):
            results["rows"].append(_time_row(row, Path(scratch), args, results["machine"]))
            (args.out / "results.json").write_text(json.dumps(results, indent=2))
    (args.out / "table.md").write_text(table := report.table(results), encoding="utf-8")
    print(f"\n{table}")
    report.chart(results, args.out / "chart.png")
    return any("error" in side for row in results["rows"] for side in row["sides"])


if __name__ == "__main__":
    sys.exit(main())
