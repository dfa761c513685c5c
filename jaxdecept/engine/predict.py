"""Logits for any number of rows, in packed batches."""

import functools
import math
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxdecept.batch import Batch
from jaxdecept.devices import AXIS, KEPT_PROGRAMS, Devices, on_accelerator
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.packing import Packer, round_up
from jaxdecept.engine.plan import deal, even_out, into_batches
from jaxdecept.engine.rates import take_rates
from jaxdecept.engine.weights import flat
from jaxdecept.nn.lstm import PROJECTIONS

# Per CPU device and batch. A few thousand steps make full-sized matrix products, unless they come in turn.
_MOST_ROWS, _USUAL_STEPS, _MOST_STEPS = 2048, 2048, 200_000
_ACCELERATOR_FACTOR = 16
_WIDE = 1024
_IN_FLIGHT = 2  # the host packs one batch while the device works on another


def probabilities(logits: np.ndarray) -> np.ndarray:
    """[..., 2] logits to the probability of deceptive."""
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def _vocabulary_size(variables: Any) -> int:
    return sum(len(x) for path, x in flat(variables).items() if path.endswith("/embedding"))


@functools.lru_cache(KEPT_PROGRAMS)
def _compiled(
    module: nn.Module, devices: Devices
) -> tuple[Callable[..., Any], dict[str, Callable[..., Any]]]:
    def forward(variables: Any, _: None, batch: Batch) -> jax.Array:
        logits: Any = module.apply(variables, batch)
        heads = jax.numpy.stack([head for head in logits if head is not None], axis=1)
        return jax.lax.all_gather(heads, AXIS)

    def project(variables: Any, _: None, batch: Batch) -> Any:
        return module.apply(variables, batch, mutable=[PROJECTIONS])[1]

    # XLA's other library of matrix products is faster on thousands of rows, and slower on few.
    wide = devices.spread(forward, xla_cpu_experimental_ynn_fusion_type="")
    # Over frames, each direction keeps a core busy, and sharing out its small steps only makes them wait.
    frames = devices.spread(forward, xla_disable_hlo_passes="cpu-parallel-task-assigner")
    return devices.spread(project), {"usual": devices.spread(forward), "wide": wide, "frames": frames}


class Predictor:
    """Holds the compiled forward pass of a module, which runs best on at least `lanes` lanes."""

    def __init__(self, module: nn.Module, devices: Devices, *, lanes: int = 1) -> None:
        self.module, self.devices = module, devices
        self._lanes = lanes
        self._projected: tuple[list[Any], Any] | None = None
        self._project, self._forwards = _compiled(take_rates(module)[0], devices)

    def logits(self, variables: Any, examples: Examples) -> np.ndarray:
        """[N, heads, 2] in the order of `examples`, under variables that `devices` has replicated."""
        rows = self._rows_per_device(examples)
        packer, lengths, hands = Packer(examples, rows), examples.lengths, self.devices.count
        slots = round_up(rows, per_doubling=16 if rows > 256 else 1)
        # Neighbours are often alike in length, and a mix packs better.
        order = np.random.default_rng(0).permutation(len(examples))
        batches = even_out(into_batches(order, rows * hands), lengths)
        dealt = np.stack([deal(batch, lengths, hands) for batch in batches])
        places = np.pad(dealt, ((0, 0), (0, 0), (0, slots - rows)), constant_values=-1)
        if 0 < _vocabulary_size(variables) < lengths.sum() / hands:  # then project each word just once
            variables = self._with_projections(variables, packer.pack(places[0]))
        is_wide = examples.acoustic is not None and rows >= _WIDE
        has_frames = examples.sequences is not None and examples.sequences[0][0].ndim > 1
        forward = self._forwards["wide" if is_wide else "frames" if has_frames else "usual"]
        pending, results = deque[jax.Array](), []
        for shards in places:
            pending.append(forward(variables, None, packer.pack(shards)))
            if len(pending) > _IN_FLIGHT:
                results.append(np.asarray(pending.popleft()))
        results.extend(map(np.asarray, pending))
        return np.stack(results)[places >= 0][np.argsort(places[places >= 0])]

    def _rows_per_device(self, examples: Examples) -> int:
        """Enough for full speed, and alike in all batches."""
        lengths, factor = examples.lengths, _ACCELERATOR_FACTOR if on_accelerator() else 1
        steps = np.clip(self._lanes * lengths.max(), _USUAL_STEPS, _MOST_STEPS)
        most = max(int(factor * min(_MOST_ROWS, steps / max(lengths.mean(), 1))), 1)
        share = math.ceil(len(examples) / self.devices.count)
        return math.ceil(share / math.ceil(share / most))

    def _with_projections(self, variables: Any, sample: Batch) -> Any:
        """The variables with each word's projection, which is kept for as long as they stay the same."""
        leaves = jax.tree.leaves(variables)
        if self._projected is None or any(map(operator.is_not, leaves, self._projected[0])):
            self._projected = leaves, self._project(variables, None, sample)
        return variables | self._projected[1]
