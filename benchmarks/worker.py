"""One side of one row, in a process of its own: idle thread pools slow each other severalfold."""

import dataclasses
import importlib
import json
import math
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case, Way
from jaxdecept.bench.closeness import TOLERANCES, as_matrix, share_close
from jaxdecept.bench.timing import Timing, measure, time_once

_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the units of ru_maxrss
_LEAST_AGREEMENT = 0.9  # openSMILE and JAX may name different frames where a contour ties
_CONTENDING = 0.7  # of the fastest peer's rate; a slower peer sets no ratio, so one timed call is enough
_VERY_LONG_SECONDS = 6.0  # beside such a call, the one-off costs of code that compiles nothing are small
_ALREADY_WARM = 1.03  # a very long first call counts as timed if it took at most so many times the second


def _seconds_at(rate: float, case: Case) -> float:
    return case.facts["count"] / rate if rate else math.inf


def _agreement(case: Case, outputs: Any, precision: str) -> float | None:
    """The share of values that match the first side's, which is stored when there is none yet."""
    path = case.folder / "outputs.npy"
    if outputs is None:
        return None
    if not path.exists():
        np.save(path, as_matrix(outputs))
    return share_close(as_matrix(outputs), np.load(path), TOLERANCES[precision])


def run_side(
    ways: dict[str, Way], case: Case, *, repeats: int, precision: str, role: str, fastest_peer: float
) -> dict[str, Any]:
    """Time the best of `ways`. `fastest_peer` is the best rate of the peers that have run so far."""
    warm_ups: dict[str, float] = {}
    agreement = None
    for name, way in ways.items():
        started = time.perf_counter()
        if way.outputs is None:
            agreement = _agreement(case, way.work(), precision)
        else:
            if not warm_ups:  # later ways share weights that have been trained since
                agreement = _agreement(case, way.outputs(), precision)
            started = time.perf_counter()
            way.work()
        warm_ups[name] = time.perf_counter() - started
        if role != "int8" and agreement is not None and agreement < _LEAST_AGREEMENT:
            sys.exit(f"Only {agreement:.1%} of the outputs agree with jaxdecept's, so nothing is timed.")
    if role == "untuned" and min(warm_ups.values()) > max(
        _VERY_LONG_SECONDS, _seconds_at(fastest_peer, case)
    ):
        trials = warm_ups
    else:
        trials = {name: time_once(way.work) for name, way in ways.items()}
    best = min(trials, key=trials.__getitem__)
    timing = Timing(warm_ups[best], [trials[best]])
    if trials is not warm_ups and _CONTENDING * trials[best] < _seconds_at(fastest_peer, case):
        if _VERY_LONG_SECONDS < timing.first < _ALREADY_WARM * trials[best]:
            timing.seconds.insert(0, timing.first)
        timing = measure(ways[best].work, repeats, begun=timing)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return dataclasses.asdict(timing) | {
        "way": best,
        "per_second": case.facts["count"] / timing.median,
        "spread": timing.spread,
        "agreement": agreement,
        # A cold start works in a child, whose figure would include its parent's.
        "peak_mb": None if case.folder.name == "cold-start" else peak / _MEGABYTE,
    }


def main(order: dict[str, Any]) -> None:
    case = Case(Path(order["folder"]), order["job"], order["scale"], order["tiny"])
    module, _, function = order["function"].partition(".")
    ways = getattr(importlib.import_module(f"benchmarks.sides.{module}"), function)(case)
    (case.folder / "result.json").write_text(json.dumps(run_side(ways, case, **order["options"])))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
