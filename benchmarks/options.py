"""What one run of the suite was asked for."""

import math
import time
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Options:
    machine: dict[str, Any]
    scale: float = 1.0
    smoke: bool = False
    repeats: int = 1  # of each whole job
    all_peers: bool = False
    without: tuple[str, ...] = ()
    side_limit: float = math.inf  # seconds
    deadline: float = math.inf  # on the clock of `time.monotonic`

    def seconds_for_a_side(self) -> float:
        return min(self.side_limit, self.deadline - time.monotonic())
