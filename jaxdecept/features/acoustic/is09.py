"""The 384 features of the INTERSPEECH 2009 Emotion Challenge, in JAX."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.features.acoustic.blocks import Item
from jaxdecept.features.acoustic.compiling import block_frames, compiled
from jaxdecept.features.acoustic.framing import checked_batch, map_clips, map_padded, zero_padding
from jaxdecept.features.acoustic.functionals import STATISTICS, describe
from jaxdecept.features.acoustic.is09_contours import (
    CONTOURS,
    FRAMING,
    measure_frames,
    smooth_and_differentiate,
)

IS09_NAMES = tuple(
    f"{contour.format(stage)}_{statistic}"
    for stage in ("_sma", "_sma_de")
    for contour in CONTOURS
    for statistic in STATISTICS
)

_NARROWEST_BATCH = 256
_BLOCKS_PER_BATCH = 16


@jax.jit
def is09_padded(samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """[B, S] samples at 16 kHz within ±1, of which row b holds lengths[b] -> [B, 384]. A pure function."""
    samples, lengths = checked_batch(samples, lengths)
    measures = map_padded(measure_frames, FRAMING, zero_padding(samples, lengths))
    return _summarize(measures, FRAMING.count(lengths))


def stream_is09(clips: Iterable[Item]) -> Iterator[Item]:
    """Each clip's [384] features. Clips of like length wait for each other, to be summarized together."""
    waiting: dict[int, list[Item]] = defaultdict(list)
    for index, measures in map_clips(compiled(measure_frames), FRAMING, clips):
        width = _batch_width(len(measures))
        waiting[width].append((index, measures))
        if len(waiting[width]) == _batch_rows(width):
            yield from _summarize_batch(waiting.pop(width), width)
    for width, batch in waiting.items():
        yield from _summarize_batch(batch, width)


def _summarize(measures: jax.Array, counts: jax.Array) -> jax.Array:
    """[B, T, 16] frame measures -> [B, 384]."""
    contours = smooth_and_differentiate(measures, counts)
    # openSMILE's statistics leave out the last two frames, whose deltas are incomplete.
    return describe(contours, jnp.maximum(counts - 2, 1)).reshape(len(measures), len(IS09_NAMES))


def _batch_width(frames: int) -> int:
    """Few widths, as each is compiled; but closer ones where a single clip's padding takes real memory."""
    width = _NARROWEST_BATCH
    while width < frames:
        width *= 4 if _batch_rows(width) > 1 else 2
    return width


def _batch_rows(width: int) -> int:
    return max(_BLOCKS_PER_BATCH * block_frames() // width, 1)


def _summarize_batch(batch: list[Item], width: int) -> Iterator[Item]:
    padded = np.zeros((_batch_rows(width), width, len(CONTOURS)), np.float32)
    counts = np.ones(len(padded), np.int32)
    for row, (_, measures) in enumerate(batch):
        padded[row, : len(measures)], counts[row] = measures, len(measures)
    return zip((index for index, _ in batch), np.asarray(compiled(_summarize)(padded, counts)), strict=False)
