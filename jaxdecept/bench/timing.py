"""One way of timing, for the product and for its peers. It imports no JAX."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_ENOUGH_SECONDS, _MOST_REPEATS = 2.0, 15
_LONG_SECONDS = 3.0


@dataclass(frozen=True)
class Timing:
    first: float  # the warm-up call, which compiles
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half of the range, as a share of the median."""
        return (max(self.seconds) - min(self.seconds)) / (2 * self.median)


def time_once(work: Callable[[], Any]) -> float:
    """`work` must wait for its own result."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(work: Callable[[], Any], repeats: int = 3, *, begun: Timing | None = None) -> Timing:
    """Time `work` `repeats` times; short work more often, and long work twice. It adds to `begun`."""
    timing = begun or Timing(time_once(work), [time_once(work)])
    while len(timing.seconds) < (min(repeats, 2) if timing.median > _LONG_SECONDS else repeats):
        timing.seconds.append(time_once(work))
    while repeats > 1 and sum(timing.seconds) < _ENOUGH_SECONDS and len(timing.seconds) < _MOST_REPEATS:
        timing.seconds.append(time_once(work))
    return timing
