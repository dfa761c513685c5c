"""Laying sequences end to end in lanes, in so few shapes that a whole job compiles only a few times.

The host only makes plans: batches that hold indices in place of values. `gather` fills them, on the device.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxdecept.batch import Batch, Examples, Packed, Sequences

_SHORTEST_LANE, _SHORT_LANE = 16, 64
_MANY = 16  # rows or lanes; fewer take coarse shapes, which other small inputs can reuse
_FEW_WINDOWS = 64  # more than this leave small gaps under any rule
_LEAST_SPARE = 0.04

Shape = tuple[int, int]  # lanes and steps


class Layout(NamedTuple):
    """What suits the branch that reads a sequence. It changes the speed, and no prediction."""

    lanes: int = 1  # that it needs to predict at full speed
    tight: bool = False  # whether padding costs it more than compiling another shape does


class Arranged(NamedTuple):
    """One step's rows, and for each input of sequences its shape and where each window starts in it."""

    rows: np.ndarray  # [..., B], with -1 for filler
    shapes: tuple[Shape, ...]
    starts: tuple[list[int], ...]


def round_up(value: float, *, per_doubling: int) -> int:
    """The next whole number on a ladder with so many even rungs between powers of two."""
    spacing = max(2 ** math.floor(math.log2(max(value, 1))) // per_doubling, 1)
    return max(math.ceil(value / spacing), 1) * spacing


def gather(plan: Batch, arrays: Mapping[str, Any]) -> Batch:
    """The plan with values from `arrays` in place of its indices. Other inputs stay as they are."""
    inputs = dict(plan.inputs)
    for name, values in arrays.items():
        indices = inputs[name]
        if isinstance(indices, Packed):
            inputs[name] = indices._replace(values=values[indices.values])
        else:
            inputs[name] = values[indices]
    return plan._replace(inputs=inputs)


class Packer:
    """Plans batches of `examples`, in shapes for shards of about `rows` real rows like the rows `like`."""

    def __init__(
        self, examples: Examples, rows: float, like: np.ndarray, layouts: Mapping[str, Layout], *, spare: bool
    ) -> None:
        """With `spare`, shapes leave room for any part of the rows `like`, such as a fold."""
        self.examples = examples
        self.ladders = {
            name: _Ladder.of(sequences, rows, like, spare=spare and not layouts[name].tight)
            for name, sequences in examples.sequences.items()
        }

    def longest_lanes_first(self, batches: np.ndarray) -> np.ndarray:
        """The batches [steps, B], with those that need equally long lanes together and in their order."""
        lanes = []
        for name, ladder in self.ladders.items():
            longest = np.where(batches >= 0, self.examples.sequences[name].longest_windows[batches], 0)
            lanes.append([-ladder.lane_for(steps) for steps in longest.max(1).tolist()])
        return batches[np.lexsort(lanes)] if lanes else batches

    def arrange(self, steps: np.ndarray) -> list[Arranged]:
        """Find a place for each window of the rows [steps, ..., B]."""
        shards_per_step = math.prod(steps.shape[1:-1])
        found = []
        for name, ladder in self.ladders.items():
            windows = _Windows.of(self.examples.sequences[name], steps.reshape(-1, steps.shape[-1]))
            lengths, edges = windows.lengths.tolist(), windows.shard_edges.tolist()
            shards = [lengths[first:last] for first, last in itertools.pairwise(edges)]
            firsts = range(0, len(shards), shards_per_step)
            found.append([ladder.fit(shards[at : at + shards_per_step], steps.shape[-1]) for at in firsts])
        return [
            Arranged(rows, tuple(each[step][0] for each in found), tuple(each[step][1] for each in found))
            for step, rows in enumerate(steps)
        ]

    def plan(self, steps: Sequence[Arranged], like: Arranged, length: int) -> Batch:
        """Indices [length, ...] for steps with the shapes of `like`, and then for steps of filler alone."""
        rows = np.full((length, *like.rows.shape), -1, np.int32)
        if steps:
            rows[: len(steps)] = [step.rows for step in steps]
        inputs: dict[str, Any] = dict.fromkeys(self.examples.inputs, rows.clip(0))
        for number, name in enumerate(self.ladders):
            starts = np.fromiter(
                itertools.chain.from_iterable(step.starts[number] for step in steps), np.int64
            )
            inputs[name] = _packed_indices(self.examples.sequences[name], rows, starts, like.shapes[number])
        labels = self.examples.labels
        fields: list[Any] = [rows >= 0, inputs, None if labels is None else labels[rows].astype(np.int32)]
        return Batch(*fields)


class _Windows(NamedTuple):
    """The windows of shards [S, B], one shard after another."""

    sources: np.ndarray  # where each starts in the values
    lengths: np.ndarray
    segments: np.ndarray
    shard_edges: np.ndarray  # [S + 1]

    @classmethod
    def of(cls, sequences: Sequences, shards: np.ndarray) -> "_Windows":
        slots, rows = shards.shape[1], shards.ravel()
        firsts = sequences.row_edges[rows]
        counts = np.where(rows >= 0, sequences.row_edges[rows + 1] - firsts, 0)
        numbers = _counting_within(counts)
        windows = np.repeat(firsts, counts) + numbers
        sources = sequences.window_edges[windows]
        return cls(
            sources,
            sequences.window_edges[windows + 1] - sources,
            1 + np.repeat(np.arange(len(rows)) % slots, counts) + numbers * slots,
            np.append(0, np.cumsum(counts)[slots - 1 :: slots]),
        )


def _counting_within(counts: np.ndarray) -> np.ndarray:
    """0 up to each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _packed_indices(sequences: Sequences, rows: np.ndarray, starts: np.ndarray, shape: Shape) -> Packed:
    windows = _Windows.of(sequences, rows.reshape(-1, rows.shape[-1]))
    lengths = windows.lengths
    shard = np.repeat(np.arange(len(windows.shard_edges) - 1), np.diff(windows.shard_edges))
    steps_before = np.cumsum(lengths) - lengths
    within = _counting_within(lengths)
    targets = np.repeat(shard * math.prod(shape) + starts, lengths) + within

    def laid_out(values: np.ndarray) -> Any:
        lanes = np.zeros((*rows.shape[:-1], *shape), np.int32)
        lanes.ravel()[targets] = values
        return lanes

    return Packed(
        laid_out(np.repeat(windows.sources, lengths) + within),
        laid_out(np.repeat(windows.segments, lengths)),
        laid_out(np.repeat(steps_before - steps_before[windows.shard_edges[shard]], lengths) + within),
    )


@dataclass(frozen=True)
class _Ladder:
    """The few shapes that one input may take. Nearly every batch takes the first."""

    capacity: float  # steps in a shard
    usual_lane: int
    longest_lane: int
    longest_window: int

    @classmethod
    def of(cls, sequences: Sequences, rows: float, like: np.ndarray, *, spare: bool) -> "_Ladder":
        lengths, longest = sequences.lengths[like], sequences.longest_windows[like]
        slack = 1.005 + 0.25 / rows  # the fewer the rows, the less snugly they pack
        if spare:
            slack += max(3 * lengths.std() / lengths.mean() / math.sqrt(len(like)), _LEAST_SPARE)
        capacity = slack * rows * lengths.mean()
        longest_window = round_up(max(longest.max(), _SHORTEST_LANE), per_doubling=16 if rows > 1 else 2)
        longest_lane = round_up(longest_window, per_doubling=2 if rows < _MANY else 16)
        if 2 * longest_lane <= capacity:
            return cls(capacity, longest_lane, longest_lane, longest_window)
        # Three shards in four fit the usual lane. Short lanes are not worth a second compilation.
        usual = round_up(max(np.quantile(longest, 0.75 ** (1 / rows)), _SHORT_LANE), per_doubling=2)
        return cls(capacity, min(usual, longest_lane), longest_lane, longest_window)

    def fit(self, shards: list[list[int]], slots: int) -> tuple[Shape, list[int]]:
        """One shape that holds every shard's windows, and where each window starts in its shard."""
        longest = max(max(lengths, default=0) for lengths in shards)
        for shape in self._shapes(longest, max(slots, *map(len, shards))):
            places = [place(lengths, *shape) for lengths in shards]
            if None not in places:
                break
        return shape, [start for starts in places for start in starts or ()]

    def lane_for(self, longest: int) -> int:
        lane = self.usual_lane
        while lane < longest:
            lane = min(2 * lane, self.longest_lane)
        return lane

    def _shapes(self, longest: int, windows: int) -> Iterator[Shape]:
        """A shape, and then ever larger ones. Lanes lengthen at most once, since attention pays for that."""
        lane = self.lane_for(longest)
        lanes = max(int(self.capacity / lane + 0.2), 1)  # longer lanes waste less than an extra one
        steps = max(lane, round_up(self.capacity / lanes, per_doubling=32))
        # A lane for each window always fits, and is the tighter shape where lengths are alike.
        unshared = round_up(windows, per_doubling=16), self.longest_window
        yield min((lanes, steps), unshared, key=math.prod)
        if lanes < _MANY:
            steps = round_up(1.125 * steps, per_doubling=16)
            yield min((lanes, steps), unshared, key=math.prod)
        for growth in itertools.chain((1.06, 1.15), itertools.repeat(1.3)):
            lanes = math.ceil(growth * lanes)
            yield min((lanes, steps), unshared, key=math.prod)


def place(lengths: list[int], lanes: int, steps: int) -> list[int] | None:
    """Each window's start in the flattened lanes, or None if no way to fit them is found."""
    if sum(lengths) > lanes * steps:
        return None
    longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    starts = _best_fit(lengths, longest_first, lanes, steps)
    if starts is None and len(lengths) <= _FEW_WINDOWS:
        return _fullest_lanes(lengths, longest_first, lanes, steps)
    return starts


def _best_fit(lengths: list[int], windows: list[int], lanes: int, steps: int) -> list[int] | None:
    """Put each window in turn into the tightest gap."""
    gaps = [(steps, lane * steps) for lane in range(lanes)]  # size and start, kept sorted
    starts = [0] * len(lengths)
    for window in windows:
        length = lengths[window]
        tightest = bisect.bisect_left(gaps, (length, 0))
        if tightest == lanes:
            return None
        size, starts[window] = gaps.pop(tightest)
        bisect.insort(gaps, (size - length, starts[window] + length))
    return starts


def _fullest_lanes(lengths: list[int], windows: list[int], lanes: int, steps: int) -> list[int] | None:
    """Give each lane the longest window left, and the others that fill it best."""
    starts = [0] * len(lengths)
    for lane in range(lanes):
        if not windows:
            break
        reachable = [1 << lengths[windows[0]]]  # bit n of entry i: the windows up to i can total n steps
        for window in windows[1:]:
            reachable.append((reachable[-1] | reachable[-1] << lengths[window]) & ((2 << steps) - 1))
        end, left = reachable[-1].bit_length() - 1, []
        for index in reversed(range(len(windows))):
            if index and reachable[index - 1] >> end & 1:
                left.append(windows[index])
            else:
                end -= lengths[windows[index]]
                starts[windows[index]] = lane * steps + end
        windows = left[::-1]
    return None if windows else starts
