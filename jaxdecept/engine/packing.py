"""Laying sequences end to end in lanes, in so few shapes that a run compiles only a few times."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxdecept.batch import Batch, Packed
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.fitting import place

_SHORTEST_LANE, _SHORT_LANE = 16, 64
_MANY = 16  # rows or lanes; fewer take coarse shapes, which other small inputs can reuse


def round_up(value: float, *, per_doubling: int) -> int:
    """The next whole number on a ladder with so many even rungs between powers of two."""
    spacing = max(2 ** math.floor(math.log2(max(value, 1))) // per_doubling, 1)
    return max(math.ceil(value / spacing), 1) * spacing


class Packer:
    """Makes batches of `examples`, in shapes chosen for shards that hold about `rows` real rows."""

    def __init__(self, examples: Examples, rows: float) -> None:
        self.examples = examples
        if examples.sequences is not None:
            slack = 1.005 + 0.25 / rows  # the fewer the rows, the less snugly they pack
            self._capacity = slack * rows * examples.lengths.mean()
            longest = [max(map(len, windows)) for windows in examples.sequences]
            self._longest_window = round_up(max(*longest, _SHORTEST_LANE), per_doubling=16 if rows > 1 else 2)
            self._longest_lane = round_up(self._longest_window, per_doubling=2 if rows < _MANY else 16)
            # Three shards in four fit the usual lane. Short lanes are not worth a second compilation.
            usual = np.quantile(longest, 0.75 ** (1 / rows))
            self._usual_lane = min(round_up(max(usual, _SHORT_LANE), per_doubling=2), self._longest_lane)

    def pack(self, shards: np.ndarray) -> Batch:
        """Rows [..., B], with -1 for filler, to a batch of host arrays with the same leading axes."""
        examples = self.examples
        fields: list[Any] = [
            shards >= 0,
            None if examples.acoustic is None else examples.acoustic[shards],
            None if examples.sequences is None else self._pack_sequences(examples.sequences, shards),
            None if examples.labels is None else examples.labels[shards].astype(np.int32),
        ]
        return Batch(*fields)

    def _pack_sequences(self, sequences: Sequence[Sequence[np.ndarray]], shards: np.ndarray) -> Packed:
        slots = shards.shape[-1]
        windows = [
            {
                1 + slot + number * slots: window
                for slot, row in enumerate(shard)
                if row >= 0
                for number, window in enumerate(sequences[row])
            }
            for shard in shards.reshape(-1, slots).tolist()
        ]
        lanes, steps, places = self._arrange([list(map(len, shard.values())) for shard in windows], slots)
        sample = sequences[0][0]
        values: Any = np.zeros((len(windows), lanes * steps, *sample.shape[1:]), sample.dtype)
        segments: Any = np.zeros((len(windows), lanes * steps), np.int32)
        for shard, starts, shard_values, shard_segments in zip(
            windows, places, values, segments, strict=True
        ):
            for (segment, window), start in zip(shard.items(), starts, strict=True):
                shard_values[start : start + len(window)] = window
                shard_segments[start : start + len(window)] = segment
        shape = *shards.shape[:-1], lanes, steps
        return Packed(values.reshape(shape + sample.shape[1:]), segments.reshape(shape))

    def _arrange(self, shards: list[list[int]], slots: int) -> tuple[int, int, list[list[int]]]:
        """One shape that holds every shard's windows, and where each window starts in it."""
        longest = max(max(lengths, default=0) for lengths in shards)
        lane = self._usual_lane
        while lane < longest:
            lane = min(2 * lane, self._longest_lane)
        lanes = max(int(self._capacity / lane + 0.2), 1)  # longer lanes waste less than an extra one
        steps = max(lane, round_up(self._capacity / lanes, per_doubling=32))
        # A lane for each window always fits, and is the tighter shape where lengths are alike.
        unshared = round_up(max(slots, *map(len, shards)), per_doubling=16), self._longest_window
        for shape in (min(roomier, unshared, key=math.prod) for roomier in _roomier(lanes, steps)):
            places = [place(lengths, *shape) for lengths in shards]
            if None not in places:
                break
        return *shape, [starts or [] for starts in places]


def _roomier(lanes: int, steps: int) -> Iterator[tuple[int, int]]:
    """A shape, and then ever larger ones. Lanes lengthen at most once: attention pays for their length."""
    yield lanes, steps
    if lanes < _MANY:
        steps = round_up(1.125 * steps, per_doubling=16)
        yield lanes, steps
    for growth in itertools.chain((1.06, 1.15), itertools.repeat(1.3)):
        lanes = math.ceil(growth * lanes)
        yield lanes, steps
