"""Time jaxdecept and its peers side by side, and write results.json, table.md and chart.png."""

import argparse
import json
import math
import shutil
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import report, warm_rows, whole_jobs
from benchmarks.options import Options
from benchmarks.processes import run_python
from benchmarks.rows import ROWS, Row
from benchmarks.whole_jobs import WHOLE_JOBS, WholeJob

_ALL: dict[str, Row | WholeJob] = {row.name: row for row in WHOLE_JOBS} | {row.name: row for row in ROWS}
_SMOKE_SCALE = 0.01
# The most telling come first, since rows that would start after the time limit are left out.
_ACCELERATOR_ROWS = "job-crossval-hybrid", "train-bert", "is13", "train-hybrid", "predict-bert", "wav-hybrid"
_ACCELERATOR_WITHOUT = "compiled", "onnx", "flax", "untuned"
_ACCELERATOR_MINUTES, _ACCELERATOR_SIDE_SECONDS = 9.0, 180.0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=_ALL, metavar="ROW", help=", ".join(_ALL))
    parser.add_argument("--without", nargs="*", metavar="PEER", help="such as compiled, onnx or flax")
    parser.add_argument(
        "--accelerator",
        action="store_true",
        help="for new hardware: check it against the CPU, then time the main rows beside eager PyTorch",
    )
    parser.add_argument("--no-check", action="store_true", help="with --accelerator, only time")
    parser.add_argument("--minutes", type=float, help="stop after this long (with --accelerator: 9)")
    parser.add_argument("--repeats", type=int, default=1, help="how often each whole job is timed")
    parser.add_argument("--all-peers", action="store_true", help="try every variant of the whole jobs' peer")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each workload")
    parser.add_argument(
        "--smoke", action="store_true", help="tiny models and inputs: checks that the suite runs"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    if (args := parser.parse_args()).repeats < 1:
        parser.error("--repeats must be 1 or more")
    if not args.accelerator:
        return args
    parser.set_defaults(rows=_ACCELERATOR_ROWS, without=_ACCELERATOR_WITHOUT, minutes=_ACCELERATOR_MINUTES)
    return parser.parse_args()


def _options(args: argparse.Namespace) -> Options:
    deadline = time.monotonic() + 60 * (args.minutes or math.inf)
    probe = run_python(["-m", "benchmarks.machine"])
    if probe.error:
        sys.exit(probe.error)
    machine = json.loads(probe.output)
    scale = _SMOKE_SCALE if args.smoke else args.scale
    options = Options(
        machine, scale, args.smoke, args.repeats, args.all_peers, tuple(args.without or ()), deadline=deadline
    )
    if not args.accelerator:
        return options
    if not (machine["accelerator"] or args.smoke):
        sys.exit("JAX sees only the CPU. Install jaxdecept's cuda or tpu extra, or leave --accelerator out.")
    return replace(options, side_limit=_ACCELERATOR_SIDE_SECONDS)


def _check(scratch: Path, options: Options) -> dict[str, Any]:
    environment = {"JAXDECEPT_CACHE": str(scratch / "check")}
    run = run_python(
        ["-m", "jaxdecept", "bench", "--check", "--json"], environment, options.seconds_for_a_side()
    )
    checks = [json.loads(line) for line in run.output.splitlines()]
    return {"checks": checks, "seconds": run.seconds, "error": run.error}


def _time_row(row: Row | WholeJob, scratch: Path, options: Options) -> dict[str, Any]:
    folder, sides = scratch / row.name, []
    result: dict[str, Any] = {"name": row.name, "title": row.title, "whole_job": isinstance(row, WholeJob)}
    if isinstance(row, WholeJob):
        timed = whole_jobs.time_sides(row, scratch, options)
    else:
        timed = warm_rows.time_sides(row, scratch, options)
    try:
        for side in timed:
            sides.append(side)
            print(f"{row.name:<20} {side['title']:<32} {report.outcome(side)}", flush=True)
    except Exception as error:  # such as a full disk; the other rows may still work
        traceback.print_exc()
        sides.append({"title": "the suite", "role": "suite", "error": repr(error)})
    if (folder / "facts.json").exists():
        facts = json.loads((folder / "facts.json").read_bytes())
        result |= {key: facts[key] for key in ("count", "unit", "flops")}
    shutil.rmtree(folder, ignore_errors=True)
    return result | {"sides": sides}


def _write(results: dict[str, Any], out: Path) -> None:
    (out / "results.json").write_text(json.dumps(results, indent=2))
    (out / "table.md").write_text(report.table(results), encoding="utf-8")


def main() -> int:
    args = _arguments()
    options = _options(args)
    results: dict[str, Any] = {"machine": options.machine, "smoke": args.smoke, "rows": [], "left_out": []}
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if args.accelerator and not args.no_check:
            results["agreement"] = _check(Path(scratch), options)
            print(*report.agreement_lines(results), sep="\n", flush=True)
            _write(results, args.out)
        for name in dict.fromkeys(args.rows or _ALL):
            if options.seconds_for_a_side() > 0:
                results["rows"].append(_time_row(_ALL[name], Path(scratch), options))
            else:
                results["left_out"].append(name)
            _write(results, args.out)
    print(f"\n{report.table(results)}")
    report.chart(results, args.out / "chart.png")
    return 1 if report.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
