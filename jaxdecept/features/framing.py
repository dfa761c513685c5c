"""Run a function of single frames over clips of any lengths, in blocks of one shape.

Clips lie end to end in one run of samples, each starting on a frame step, with enough zeros between
them that no frame of one reaches the next. The run is cut into blocks, and the frames that straddle two
clips are dropped. So nothing is padded to the longest clip, and there is one shape to compile.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.features.streams import Item, grouped, in_threads

AnyArray = TypeVar("AnyArray", np.ndarray, jax.Array)

_BLOCKS_PER_GROUP = 16


def block_frames() -> int:
    """Frames in a block: few enough for a CPU's cache, or enough to fill an accelerator."""
    return 512 if jax.default_backend() == "cpu" else 8192


@dataclass(frozen=True)
class Framing:
    """Frames of `window` samples, `step` apart. A clip has at least one."""

    window: int
    step: int
    keep_partial: bool
    """Whether samples after the last whole frame get one more, completed with zeros."""

    @property
    def overhang(self) -> int:
        """Steps that a frame reaches beyond its own."""
        return (self.window - 1) // self.step

    def count(self, lengths: AnyArray) -> AnyArray:
        """Frames in clips of these lengths."""
        beyond_first = (lengths - self.window).clip(0)
        return 1 + (beyond_first + (self.step - 1) * self.keep_partial) // self.step

    def block_samples(self, frames: int) -> int:
        return (frames + self.overhang) * self.step

    def split(self, block: jax.Array) -> jax.Array:
        """[block_samples(F)] -> [F, window], from slices: they fuse with what follows, and a gather does not."""
        steps = block.reshape(-1, self.step)
        frames = len(steps) - self.overhang
        parts = [steps[at : at + frames, : self.window - at * self.step] for at in range(self.overhang + 1)]
        return jnp.concatenate(parts, axis=1)


Kernel = Callable[[jax.Array], jax.Array]  # [block_samples(F)] -> [F, D]


def zero_padding(values: jax.Array, lengths: jax.Array) -> jax.Array:
    """[B, S, ...] values with zeros after each row's length, whatever was there."""
    real = jnp.arange(values.shape[1]) < lengths[:, None]
    return jnp.where(jnp.expand_dims(real, range(2, values.ndim)), values, 0)


def map_padded(kernel: Kernel, framing: Framing, samples: jax.Array) -> jax.Array:
    """[B, S] samples -> [B, T, D], inside any JAX transform."""
    rows, width = samples.shape
    count = int(framing.count(np.asarray(width)))
    slots = count + framing.overhang
    frames = min(block_frames(), rows * slots)
    blocks = -(-rows * slots // frames)
    run = _resized(_resized(samples, slots * framing.step).ravel(), framing.block_samples(blocks * frames))

    def block_at(index: jax.Array) -> jax.Array:
        start = index * frames * framing.step
        return kernel(jax.lax.dynamic_slice_in_dim(run, start, framing.block_samples(frames)))

    values = jax.lax.map(block_at, jnp.arange(blocks)).reshape(blocks * frames, -1)
    return values[: rows * slots].reshape(rows, slots, -1)[:, :count]


def map_clips(kernel: Kernel, framing: Framing, clips: Iterable[Item]) -> Iterator[Item]:
    """Each clip's [T, D] values from a jitted kernel, holding only a few groups of clips at a time."""
    frames = block_frames()
    groups = grouped(clips, _BLOCKS_PER_GROUP * frames * framing.step)
    return in_threads(functools.partial(_map_group, kernel, framing, frames), groups)


def _map_group(kernel: Kernel, framing: Framing, frames: int, group: list[Item]) -> list[Item]:
    indices, clips = zip(*group, strict=True)
    counts = framing.count(np.array([len(clip) for clip in clips]))
    ends = np.cumsum(counts + framing.overhang)
    starts = ends - counts - framing.overhang
    firsts = range(0, ends[-1] - framing.overhang, frames)
    run = np.zeros(framing.block_samples(len(firsts) * frames), np.float32)
    for clip, start, end in zip(clips, starts * framing.step, ends * framing.step, strict=True):
        run[start:end][: len(clip)] = clip[: end - start]
    blocks = (run[first * framing.step :][: framing.block_samples(frames)] for first in firsts)
    values = np.concatenate([kernel(block) for block in blocks])
    return [
        (index, values[at : at + count]) for index, at, count in zip(indices, starts, counts, strict=True)
    ]


def _resized(values: jax.Array, length: int) -> jax.Array:
    """Cut the last axis to `length`, or extend it with zeros."""
    return jnp.pad(
        values[..., :length], [(0, 0)] * (values.ndim - 1) + [(0, max(length - values.shape[-1], 0))]
    )
