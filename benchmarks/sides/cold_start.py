"""One prediction from a new process."""

import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.case import Case, Way


def last_probability(command: Sequence[str | Path]) -> np.ndarray:
    """Run a command whose last line is `id,p_deceptive,...`."""
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array([float(output.splitlines()[-1].split(",")[1])])


def peer(case: Case) -> dict[str, Way]:
    return {"": Way(partial(last_probability, [sys.executable, "-m", __name__, case.folder]))}


if __name__ == "__main__":
    from benchmarks.sides.audio import one_at_a_time

    (way,) = one_at_a_time(Case(Path(sys.argv[1]), "", 1, False)).values()
    print(f"1,{way.work()[0]}")
