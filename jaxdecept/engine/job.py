"""Training a job's members side by side: in threads on a CPU, and under `vmap` on an accelerator."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import jax
import numpy as np

from jaxdecept.cores import core_count
from jaxdecept.devices import Devices, is_out_of_memory, on_accelerator
from jaxdecept.engine.feed import Feed
from jaxdecept.engine.interrupts import held_signals
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.member import Member, Trained
from jaxdecept.errors import ConfigError

# In the units of `Member.work_per_step`, on one device. Memory grows with it.
_MOST_WORK_AT_ONCE = 4e10
_THREADS_PER_CORE = 3  # more members than cores, so that five folds keep two cores busy to the end

Outcome = Trained | Exception


def train_members(
    members: Sequence[Member], devices: Devices, on_end: Callable[[int, Outcome], None]
) -> None:
    """Train each member to its end, and then call `on_end(its index, its outcome)` in the caller's thread.

    On Ctrl-C or SIGTERM, or if `on_end` raises, the members under way save their checkpoints and stop.
    """
    mode = _mode(members[0], len(members), devices)
    groups = _groups(members, devices, mode)
    threads = 1
    if mode == "threads":
        threads = min(_most_at_once(members), _THREADS_PER_CORE * core_count(), len(groups))
    feed = Feed(devices)
    cancelled = threading.Event()

    with held_signals() as signals:

        def is_stopping() -> bool:
            return bool(signals) or cancelled.is_set()

        def train(group: list[int]) -> dict[int, Outcome]:
            if threads > 1 and is_stopping():
                raise KeyboardInterrupt
            try:
                own = [members[index] for index in group]
                outcomes = Trainer(own, devices, feed, side_by_side=mode == "vmap").run(is_stopping)
                return dict(zip(group, outcomes, strict=True))
            except (MemoryError, jax.errors.JaxRuntimeError) as error:
                if len(group) == 1 or not is_out_of_memory(error):
                    return dict.fromkeys(group, error)
            half = len(group) // 2  # fewer at once may fit
            return train(group[:half]) | train(group[half:])

        pool = ThreadPoolExecutor(threads)
        try:
            if threads > 1:
                ended = (future.result() for future in as_completed([pool.submit(train, g) for g in groups]))
            else:
                ended = (train(group) for group in groups)
            for outcomes in ended:
                failures_last = sorted(outcomes, key=lambda index: isinstance(outcomes[index], Exception))
                for index in failures_last:
                    on_end(index, outcomes.pop(index))  # its memory is free before the next member trains
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def compile_ahead(drafts: Iterator[Member], count: int, devices: Devices) -> None:
    """Compile what a job of `count` members needs first, from drafts with only the features' shapes."""
    members = [next(drafts)]
    mode = _mode(members[0], count, devices)
    if mode == "vmap":
        members += drafts
    first = [members[index] for index in _groups(members, devices, mode)[0]]
    Trainer(first, devices, side_by_side=mode == "vmap").compile()


def _most_at_once(members: Sequence[Member]) -> int:
    """On one device."""
    return max(int(_MOST_WORK_AT_ONCE / max(member.work_per_step for member in members)), 1)


def _groups(members: Sequence[Member], devices: Devices, mode: str) -> list[list[int]]:
    """The indices of the members that each trainer takes."""
    if mode == "vmap":
        return _alike(members, _most_at_once(members) * devices.count)
    return [[index] for index in range(len(members))]


def _mode(member: Member, count: int, devices: Devices) -> str:
    wanted = member.settings.side_by_side
    # Collectives of several threads, or of several hosts, could meet in the wrong order.
    can_thread = devices.count == 1
    can_vmap = jax.process_count() == 1 and devices.parallel == "jit" and not member.pretrained
    if wanted == "auto":
        if on_accelerator():
            return "vmap" if can_vmap and count > 1 else "off"
        return "threads" if can_thread else "off"
    if wanted == "threads" and not can_thread:
        raise ConfigError(
            "train.side_by_side = 'threads' needs one device. Set train.devices = 1, or 'auto'."
        )
    if wanted == "vmap" and not can_vmap:
        raise ConfigError(
            "train.side_by_side = 'vmap' needs one host, train.parallel = 'jit' and no encoder that trains. "
            "Set it to 'auto'."
        )
    return wanted


def _alike(members: Sequence[Member], most: int) -> list[list[int]]:
    """The indices of members that one program can train, in even groups of at most so many."""
    by_program: dict[Hashable, list[int]] = defaultdict(list)
    for index, member in enumerate(members):
        shapes = [(path, np.shape(x)) for path, x in member.weights.items()]
        shapes += [(name, x.shape) for name, x in member.examples.arrays.items()]
        sizes = member.batch_size, member.settings.accumulate, member.settings.predict_batch_size
        by_program[member.module, member.optimizer_kind(), sizes, *shapes].append(index)
    return [
        group.tolist()
        for indices in by_program.values()
        for group in np.array_split(indices, math.ceil(len(indices) / most))
    ]
