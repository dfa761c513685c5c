"""Streams of clips: each item is a clip's index and an array, and the order is free."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

Item = tuple[int, np.ndarray]
Extractor = Callable[[Iterable[Item]], Iterator[Item]]  # samples in, features out

_MAX_THREADS = 8


def grouped(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Runs of items whose arrays are at least `size` long together, and then the rest."""
    group: list[Item] = []
    held = 0
    for item in items:
        group.append(item)
        held += len(item[1])
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def in_threads(work: Callable[[list[Item]], list[Item]], groups: Iterable[list[Item]]) -> Iterator[Item]:
    """The items of `work(group)` for each group in turn. `Executor.map` would read all groups first."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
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
