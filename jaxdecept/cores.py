"""How many threads are worth starting."""

import os


def core_count() -> int:
    """The cores that this process may run on. On a cluster, those are fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):  # only Linux has it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
