"""Getting features to the device: once for a whole job if they fit, and otherwise a chunk at a time."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxdecept import devices
from jaxdecept.batch import Batch, Examples
from jaxdecept.devices import Devices
from jaxdecept.engine.packing import Arranged, gather, round_up

_BYTES_PER_DISPATCH = 32 << 20
_INDEX_BYTES = 12  # for each step of a sequence: its source, its segment and its place


class Feed:
    """Holds a job's features on the devices. Members that share an array share its copy there."""

    def __init__(self, on: Devices) -> None:
        self._devices = on
        self._most_bytes = devices.bytes_for_features()
        self._placed: dict[int, tuple[np.ndarray, jax.Array]] = {}
        self._lock = threading.Lock()

    def resident(self, examples: Examples) -> dict[str, np.ndarray]:
        """The inputs that fit on a device."""
        return {name: x for name, x in examples.arrays.items() if x.nbytes <= self._most_bytes}

    def place(self, values: np.ndarray) -> jax.Array:
        with self._lock:
            if id(values) not in self._placed:  # the host's array is kept, so that its id stays its own
                on_device: Any = self._devices.replicate(padded(values))
                self._placed[id(values)] = values, on_device
            return self._placed[id(values)][1]

    def streamed(self, examples: Examples) -> dict[str, np.ndarray]:
        """The inputs that do not fit."""
        return {name: x for name, x in examples.arrays.items() if x.nbytes > self._most_bytes}

    def fill(self, plan: Batch, examples: Examples) -> Batch:
        """The plan with the values of the inputs that are not on the device."""
        return gather(plan, self.streamed(examples))

    def most_steps(self, examples: Examples, step: Arranged) -> int:
        """How many such steps one dispatch may carry."""
        shards = math.prod(step.rows.shape[:-1])
        items = dict.fromkeys(examples.inputs, step.rows.size)
        items |= {
            name: shards * math.prod(shape)
            for name, shape in zip(examples.sequences, step.shapes, strict=True)
        }
        sizes: Sequence[int] = [items[name] * x[0].nbytes for name, x in self.streamed(examples).items()]
        return max(_BYTES_PER_DISPATCH // (_INDEX_BYTES * sum(items.values()) + sum(sizes)), 1)


def padded(values: np.ndarray) -> np.ndarray:
    """With zeros up to a coarse length, so that corpora of like size share their programs."""
    missing = round_up(len(values), per_doubling=4) - len(values)
    return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))
