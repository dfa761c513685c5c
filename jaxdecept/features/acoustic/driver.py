"""Run a set of statistics over clips: first measure every frame, then summarize batches of whole clips."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.features.acoustic.blocks import Extractor, Item, at_least, compiled, for_device, in_threads
from jaxdecept.features.acoustic.framing import (
    Framing,
    Kernel,
    checked_batch,
    map_clips,
    map_padded,
    resized,
    row_by_row,
    to_levels,
    zero_padding,
)

_NARROW = 512  # frames of a batch's rows: nearly every utterance fits
_WIDE = 4096
_BATCHES_SORTED_TOGETHER = 6
_NO_LEVELS = np.zeros(0, np.int16)


class Clips(NamedTuple):
    """A batch of measured clips. Whatever follows a clip's own frames and samples means nothing."""

    measures: jax.Array  # [T, B, D]
    counts: jax.Array  # [B] frames
    levels: jax.Array  # [B, block_samples(T)] int16 samples; [B, 0] unless the set reads them again


class _Measured(NamedTuple):
    number: int
    measures: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True)
class StatisticalSet:
    """A set with one vector for each clip."""

    columns: tuple[str, ...]
    framing: Framing
    measure: Kernel
    summarize: Callable[..., jax.Array]
    """`Clips` and the `switches` -> [B, len(columns)]."""
    cpu_rows: int
    """Short clips that a CPU summarizes at once. Of clips up to 41 s, it takes a quarter as many."""
    reads_samples: bool = False
    switches: tuple[bool, ...] = ()
    """These are traced, so that sets which differ in nothing else share their programs."""
    left_out: tuple[str, ...] = ()
    """The beginnings of the columns that this set drops."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns[place] for place in self._kept)

    @functools.cached_property
    def _kept(self) -> np.ndarray:
        return np.flatnonzero([not name.startswith(self.left_out) for name in self.columns])

    @property
    def shortest(self) -> int:
        """Zeros complete a clip with fewer samples."""
        return self.framing.window + self.framing.lookahead

    def padded(self, samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
        """[B, S] samples, of which row b holds lengths[b] -> [B, len(names)], inside any JAX transform."""
        samples, lengths = checked_batch(samples, lengths)
        if jax.export.is_symbolic_dim(samples.shape[0]):
            return row_by_row(self.padded, samples, lengths)
        samples = jax.lax.stop_gradient(zero_padding(samples, lengths))
        samples = resized(samples, max(samples.shape[1], self.shortest))
        measures = map_padded(self.measure, self.framing, samples).swapaxes(0, 1)
        counts = self.framing.count(jnp.maximum(lengths, self.shortest))
        levels = resized(to_levels(samples).astype(jnp.int16), self._kept_samples(len(measures)))
        return self.summarize(Clips(measures, counts, levels), *self.switches)[:, self._kept]

    def extractor(self) -> Extractor:
        """Gives each clip's features, holding only a few batches of clips at a time."""
        return lambda clips: in_threads(self._summarize_batch, self._batches(self._measured(clips)))

    def _measured(self, clips: Iterable[Item]) -> Iterator[_Measured]:
        levels: dict[int, np.ndarray] = {}

        def completed() -> Iterator[Item]:
            for index, samples in clips:
                samples = at_least(samples, self.shortest)
                levels[index] = to_levels(samples).astype(np.int16) if self.reads_samples else _NO_LEVELS
                yield index, samples

        for index, measures in map_clips(compiled(self.measure), self.framing, completed()):
            yield _Measured(index, measures, levels.pop(index))

    def _batches(self, clips: Iterable[_Measured]) -> Iterator[list[_Measured]]:
        """Clips of like length, since a batch takes as long as its longest clip."""
        waiting: dict[int, list[_Measured]] = defaultdict(list)
        for clip in clips:
            width = _batch_width(len(clip.measures))
            waiting[width].append(clip)
            batches = _BATCHES_SORTED_TOGETHER if width <= _WIDE else 1
            if len(waiting[width]) == batches * self._rows(width):
                yield from _by_length(waiting.pop(width), self._rows(width))
        for width, rest in waiting.items():
            yield from _by_length(rest, self._rows(width))

    def _kept_samples(self, frames: int) -> int:
        return self.framing.block_samples(frames) if self.reads_samples else 0

    def _rows(self, width: int) -> int:
        if width == _NARROW:
            return for_device(cpu=self.cpu_rows, accelerator=256)
        return max(for_device(cpu=self.cpu_rows // 4, accelerator=64) * _WIDE // width, 1)

    def _summarize_batch(self, batch: list[_Measured]) -> list[Item]:
        width = _batch_width(len(batch[0].measures))
        rows = self._rows(width)
        measures = np.zeros((width, rows, batch[0].measures.shape[1]), np.float32)
        counts = np.full(rows, self.framing.count(np.asarray(self.shortest)), np.int32)
        levels = np.zeros((rows, self._kept_samples(width)), np.int16)
        for row, clip in enumerate(batch):
            measures[: len(clip.measures), row] = clip.measures
            counts[row] = len(clip.measures)
            levels[row, : len(clip.levels)] = clip.levels
        features = np.asarray(compiled(self.summarize)(Clips(measures, counts, levels), *self.switches))  # type: ignore[arg-type]
        return [(clip.number, features[row, self._kept]) for row, clip in enumerate(batch)]


def _batch_width(frames: int) -> int:
    """Few widths, as each is compiled; but closer ones where a single clip's padding takes real memory."""
    if frames <= _NARROW:
        return _NARROW
    width = _WIDE
    while width < frames:
        width *= 4 if width < 16 * _WIDE else 2
    return width


def _by_length(clips: list[_Measured], rows: int) -> Iterator[list[_Measured]]:
    clips = sorted(clips, key=lambda clip: -len(clip.measures))
    for first in range(0, len(clips), rows):
        yield clips[first : first + rows]
