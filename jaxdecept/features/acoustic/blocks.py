"""Streams of clips, and the blocks in which they reach the device: their size, threads and compilation.

Each item of a stream is a clip's index and an array, and the order is free. The reference back end's worker
processes import this module, so it imports JAX only where that is needed.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from jaxdecept.cores import core_count

Item = tuple[int, np.ndarray]
Extractor = Callable[[Iterable[Item]], Iterator[Item]]  # samples in, features out

Group = TypeVar("Group")

_MAX_THREADS = 8


def for_device(*, cpu: int, accelerator: int) -> int:
    """One of two sizes. A CPU wants its work to fit the cache, and an accelerator wants few, large steps."""
    from jaxdecept import devices

    return accelerator if devices.on_accelerator() else cpu


def block_frames() -> int:
    """Frames in a block."""
    return for_device(cpu=256, accelerator=8192)


@functools.cache
def compiled(function: Callable[..., Any], *static_argnums: int) -> Callable[..., Any]:
    """`jax.jit` for calls from the host. JAX allows no options on a `jit` inside another."""
    import jax

    from jaxdecept.devices import cpu_options

    return jax.jit(function, static_argnums=static_argnums, compiler_options=cpu_options("unsplit", "quick"))


def grouped(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Runs of items whose arrays are at least `size` long together, and then the rest."""
    group: list[Item] = []
    held = 0
    for item in items:
        group.append(item)
        held += len(item[1])
        if held >= size:
            yield group
            group = []
            held = 0
    if group:
        yield group


def in_threads(work: Callable[[Group], list[Item]], groups: Iterable[Group]) -> Iterator[Item]:
    """The items of `work(group)` for each group in turn. `Executor.map` would read all groups first."""
    threads = min(core_count(), _MAX_THREADS)
    running: deque[Future[list[Item]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for group in groups:
            running.append(pool.submit(work, group))
            if len(running) > threads:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def at_least(samples: np.ndarray, length: int) -> np.ndarray:
    """The samples, followed by zeros if they are fewer than `length`."""
    return np.pad(samples, (0, length - len(samples))) if len(samples) < length else samples
