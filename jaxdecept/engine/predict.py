"""Logits for any number of rows, in packed batches."""

import functools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.batch import Batch, Examples, Variables
from jaxdecept.devices import KEPT_PROGRAMS, Devices, Tuning, on_accelerator
from jaxdecept.engine.packing import Arranged, Layout, Packer, gather, round_up
from jaxdecept.engine.plan import balanced_shards, prediction_shards

# Per CPU device and batch. A few thousand steps make full-sized matrix products, unless they come in turn.
_MOST_ROWS, _USUAL_STEPS, _MOST_STEPS = 2048, 2048, 200_000
_ACCELERATOR_FACTOR = 16  # for rows and for usual steps; the most steps, which set the memory, stay
_WIDE = 1024
_IN_FLIGHT = 2  # batches: the host packs one while the device works on another, and a CPU's cores stay busy

Result = TypeVar("Result")


def probabilities(logits: np.ndarray) -> np.ndarray:
    """[..., 2] logits to the probability of deceptive."""
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def head_logits(module: nn.Module, variables: Variables, batch: Batch) -> jax.Array:
    """[B, heads, 2]."""
    logits: Any = module.apply(variables, batch)
    return jnp.stack([head for head in logits if head is not None], axis=1)


def most_rows(examples: Examples, layouts: Mapping[str, Layout], limit: int = 0) -> int:
    """How many rows a device should predict at once: enough for full speed, and at most a `limit` above 0."""
    factor = _ACCELERATOR_FACTOR if on_accelerator() else 1
    most = limit or factor * _MOST_ROWS
    for name, sequences in examples.sequences.items():
        steps = np.clip(
            factor * layouts[name].lanes * sequences.lengths.max(), factor * _USUAL_STEPS, _MOST_STEPS
        )
        most = min(most, int(steps / max(sequences.lengths.mean(), 1)))
    return max(most, 1)


def arrange_all(
    examples: Examples, layouts: Mapping[str, Layout], devices: Devices, limit: int = 0
) -> tuple[Packer, list[Arranged]]:
    """Every row in a batch, with all batches alike."""
    share = math.ceil(len(examples) / devices.count)
    batches = math.ceil(share / most_rows(examples, layouts, limit))
    is_tight = any(layout.tight for layout in layouts.values())
    if is_tight and not limit and batches > _IN_FLIGHT:
        batches -= batches % _IN_FLIGHT  # a last batch on its own would often leave a core idle
    rows = math.ceil(share / batches)
    slots = round_up(rows, per_doubling=16 if rows > 256 else 1)
    everything = np.arange(len(examples))
    if is_tight:
        packer = Packer(examples, share / batches, everything, layouts, spare=False)
        shards = balanced_shards(examples.lengths, batches, devices.count, slots)
    else:
        packer = Packer(examples, rows, everything, layouts, spare=False)
        shards = prediction_shards(everything, examples.lengths, batches, devices.count, slots)
    return packer, packer.arrange(shards)


def map_steps(
    work: Callable[[Arranged], Result], steps: Sequence[Arranged], devices: Devices
) -> Iterator[Result]:
    """What `work` gives for each step, in order. On one device, two steps run at a time."""
    if len(steps) == 1 or devices.count > 1:  # collectives from two threads could meet in the wrong order
        yield from map(work, steps)
    else:
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            yield from pool.map(work, steps)


def filled_batch(packer: Packer, step: Arranged) -> Batch:
    """A step's batch of host arrays, [devices, ...]."""
    return gather(jax.tree.map(lambda x: x[0], packer.plan([step], step, 1)), packer.examples.arrays)


def in_row_order(steps: Sequence[Arranged], outputs: Iterable[np.ndarray]) -> np.ndarray:
    """Each step's outputs [devices, B, ...] as [rows, ...], in the order of the rows' numbers."""
    rows = np.stack([step.rows for step in steps])
    return np.stack(list(outputs))[rows >= 0][np.argsort(rows[rows >= 0])]


@functools.lru_cache(KEPT_PROGRAMS)
def _compiled(module: nn.Module, devices: Devices, tunings: tuple[Tuning, ...]) -> Callable[..., jax.Array]:
    def predict(variables: Variables, _: None, batch: Batch) -> jax.Array:
        return devices.gather(head_logits(module, variables, batch))

    return devices.compile(predict, *tunings)


def predict_logits(
    module: nn.Module,
    variables: Variables,
    examples: Examples,
    layouts: Mapping[str, Layout],
    devices: Devices,
    *,
    limit: int = 0,
    tunings: tuple[Tuning, ...] = (),
) -> np.ndarray:
    """[N, heads, 2] in the order of `examples`, under variables that `devices` has replicated."""
    batches = predict_batches(module, variables, examples, layouts, devices, limit=limit, tunings=tunings)
    rows, logits = zip(*batches, strict=True)
    return np.concatenate(logits)[np.argsort(np.concatenate(rows))]


def predict_batches(
    module: nn.Module,
    variables: Variables,
    examples: Examples,
    layouts: Mapping[str, Layout],
    devices: Devices,
    *,
    limit: int = 0,
    tunings: tuple[Tuning, ...] = (),
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """As `predict_logits`, a batch at a time: its rows [B] and their outputs. Closing it stops the work."""
    packer, steps = arrange_all(examples, layouts, devices, limit)
    if len(examples.sequences) < len(examples.inputs) and steps[0].rows.shape[-1] >= _WIDE:
        tunings = (*tunings, "wide")
    predict = _compiled(module, devices, tunings)

    def outputs(step: Arranged) -> tuple[np.ndarray, np.ndarray]:
        real = step.rows >= 0
        return step.rows[real], np.asarray(predict(variables, None, filled_batch(packer, step)))[real]

    yield from map_steps(outputs, steps, devices)
