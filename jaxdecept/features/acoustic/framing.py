"""Run a function of single frames over clips of any lengths, in blocks of one shape.

Clips lie end to end in one run of samples, each starting on a frame step, with enough zeros between
them that no frame of one reaches the next. The run is cut into blocks, and the frames that straddle two
clips are dropped. So nothing is padded to the longest clip, and there is one shape to compile.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.errors import DataError
from jaxdecept.features.acoustic.blocks import Item, block_frames, for_device, grouped, in_threads
from jaxdecept.features.acoustic.contours import divided

AnyArray = TypeVar("AnyArray", np.ndarray, jax.Array)
Result = TypeVar("Result")
Kernel = Callable[..., jax.Array]  # [block_samples(F)] -> [F, D]

FULL_SCALE = 32767  # openSMILE divides 16-bit samples by this


@dataclass(frozen=True)
class Framing:
    """Frames of `window` samples, `step` apart. A clip has at least one."""

    window: int
    step: int
    fft_size: int
    keep_partial: bool
    """Whether samples after the last whole frame get one more, completed with zeros."""
    lookahead: int = 0
    """Samples after its window that a frame reads too. At a clip's end they may be another clip's."""

    def count(self, lengths: AnyArray) -> AnyArray:
        """Frames in clips of these lengths."""
        beyond_first = (lengths - self.window).clip(0)
        rounding = self.step - 1 if self.keep_partial else 0
        return 1 + (beyond_first + rounding) // self.step

    def slots(self, counts: AnyArray) -> AnyArray:
        """Steps that clips with these numbers of frames take up in a run."""
        return counts + (self.window - 1) // self.step

    def block_samples(self, frames: int) -> int:
        return frames * self.step + self.fft_size

    def frames_in(self, block: jax.Array) -> int:
        return (len(block) - self.fft_size) // self.step

    def by_step(self, block: jax.Array) -> jax.Array:
        """[steps, step]: the whole steps of a block."""
        return block[: len(block) // self.step * self.step].reshape(-1, self.step)

    def crossing_rate(self, block: jax.Array) -> jax.Array:
        """[F] zero crossings per sample of the window and lookahead, whose first and last are not counted."""
        before = block[:-2]
        here = block[1:-1]
        after = block[2:]
        crosses = self.by_step((before * here < 0) | ((here == 0) & (before * after <= 0))).astype(
            jnp.float32
        )
        # A frame is some whole steps and the start of another, so each sample is examined only once.
        length = self.window + self.lookahead
        steps, rest = divmod(length - 2, self.step)
        frames = self.frames_in(block)
        whole = crosses.sum(axis=1)
        total = crosses[steps : steps + frames, :rest].sum(axis=1)
        for step in range(steps):
            total += whole[step : step + frames]
        return divided(total, length)

    def split(self, block: jax.Array, weights: np.ndarray, *, offset: int = 0) -> jax.Array:
        """[block_samples(F)] -> [F, fft_size]: each frame from `offset` on, times weights, then zeros."""
        starts = offset + self.step * jnp.arange(self.frames_in(block))
        # Taking too much and zeroing it is one pass over the frames; padding them afterwards is two.
        frames = windows(block, starts, self.fft_size)
        return frames * np.pad(weights, (0, self.fft_size - len(weights))).astype(np.float32)


def windows(samples: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """[len(starts), length]: the samples from each start on."""
    return jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(samples, start, length))(
        starts.astype(jnp.uint32)
    )


def checked_batch(samples: ArrayLike, lengths: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """[B, S] float32 samples within ±1, scaled if they were signed integers, and [B] lengths within S."""
    samples, lengths = jnp.asarray(samples), jnp.asarray(lengths)
    if samples.ndim != 2 or lengths.shape != samples.shape[:1] or samples.shape[0] == 0:
        raise DataError(
            "Give samples of shape [clips, samples] and lengths of shape [clips], for one clip or more, "
            f"not {list(samples.shape)} and {list(lengths.shape)}."
        )
    if not jnp.issubdtype(samples.dtype, jnp.floating) and samples.dtype.kind != "i":
        raise DataError(f"Give samples as floats within ±1 or as signed integers, not as {samples.dtype}.")
    full_scale = -float(jnp.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else 1
    scaled = samples.astype(jnp.float32) / full_scale
    return scaled.clip(-1, 1), lengths.astype(jnp.int32).clip(0, samples.shape[1])


def to_levels(samples: AnyArray) -> AnyArray:
    """Samples within ±1 as the whole numbers of 16-bit audio, which is what openSMILE reads."""
    levels = (samples * (FULL_SCALE + 1)).clip(-FULL_SCALE - 1, FULL_SCALE)
    return samples.__array_namespace__().trunc(levels)


def zero_padding(values: jax.Array, lengths: jax.Array) -> jax.Array:
    """[B, S, ...] values with zeros after each row's length, whatever was there."""
    real = jnp.arange(values.shape[1]) < lengths[:, None]
    return jnp.where(jnp.expand_dims(real, range(2, values.ndim)), values, 0)


def row_by_row(
    padded: Callable[[jax.Array, jax.Array], Result], samples: jax.Array, lengths: jax.Array
) -> Result:
    """`padded` of a batch whose size is symbolic, as in `jax.export`: blocks need a known size."""
    results = jax.vmap(padded)(samples[:, None], lengths[:, None])
    return jax.tree.map(lambda values: values[:, 0], results)


def map_padded(kernel: Kernel, framing: Framing, samples: jax.Array) -> jax.Array:
    """[B, S] samples -> [B, T, D], inside any JAX transform."""
    rows, width = samples.shape
    count = framing.count(np.asarray(width))
    slots = int(framing.slots(count))
    frames = min(block_frames(), rows * slots)
    firsts = np.arange(0, rows * slots, frames)
    run = resized(samples, slots * framing.step).ravel()
    run = resized(run, framing.block_samples(len(firsts) * frames))
    blocks = windows(run, jnp.asarray(firsts * framing.step), framing.block_samples(frames))
    # Each turn fetches the next block. Slicing its own would be fused into the kernel and halve its speed.
    _, values = jax.lax.scan(
        lambda block, following: (following, kernel(block)), blocks[0], jnp.roll(blocks, -1, 0)
    )
    return values.reshape(len(firsts) * frames, -1)[: rows * slots].reshape(rows, slots, -1)[:, : int(count)]


def map_clips(kernel: Kernel, framing: Framing, clips: Iterable[Item]) -> Iterator[Item]:
    """Each clip's [T, D] values from a jitted kernel, holding only a few groups of clips at a time."""
    frames = block_frames()
    group_frames = frames * for_device(cpu=32, accelerator=4)
    groups = grouped(_pieces(clips, framing, group_frames), group_frames * framing.step)
    pieces = in_threads(functools.partial(_map_group, kernel, framing, frames), groups)
    for index, of_clip in groupby(pieces, key=itemgetter(0)):
        *earlier, last = (values for _, values in of_clip)
        yield index, np.concatenate([*(values[:group_frames] for values in earlier), last])


def _pieces(clips: Iterable[Item], framing: Framing, frames: int) -> Iterator[Item]:
    """Long clips as overlapping views that start this many frames apart, under the clip's index."""
    longest = (frames - 1) * framing.step + framing.window + framing.lookahead
    for index, clip in clips:
        if len(clip) <= longest:
            yield index, clip
        else:
            for first in range(0, framing.count(np.asarray(len(clip))), frames):
                yield index, clip[first * framing.step :][:longest]


def _map_group(kernel: Kernel, framing: Framing, frames: int, group: list[Item]) -> list[Item]:
    indices, clips = zip(*group, strict=True)
    counts = framing.count(np.array([len(clip) for clip in clips]))
    ends = np.cumsum(framing.slots(counts))
    starts = ends - framing.slots(counts)
    firsts = range(0, starts[-1] + counts[-1], frames)
    run = np.zeros(framing.block_samples(len(firsts) * frames), np.float32)
    for clip, start, end in zip(clips, starts * framing.step, ends * framing.step, strict=True):
        run[start:end][: len(clip)] = clip[: end - start]
    blocks = (run[first * framing.step :][: framing.block_samples(frames)] for first in firsts)
    values = np.concatenate([kernel(block) for block in blocks])
    return [(index, values[at:][:count]) for index, at, count in zip(indices, starts, counts, strict=True)]


def resized(values: jax.Array, length: int) -> jax.Array:
    """Cut the last axis to `length`, or extend it with zeros."""
    missing = max(length - values.shape[-1], 0)
    return jnp.pad(values[..., :length], [(0, 0)] * (values.ndim - 1) + [(0, missing)])
