"""Logits for any number of rows, in packed batches."""

import math
from collections import deque
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxdecept.batch import Batch
from jaxdecept.devices import AXIS, Devices, on_accelerator
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.grouping import deal, even_out, into_batches
from jaxdecept.engine.packing import SLACK, Packer, round_up
from jaxdecept.engine.weights import flat
from jaxdecept.nn.lstm import PROJECTIONS

_MOST_ROWS, _MOST_STEPS = 512, 4096  # per CPU device and batch; more would only fall out of the cache
_ACCELERATOR_FACTOR = 16
_IN_FLIGHT = 2  # the host packs one batch while the device works on another


def probabilities(logits: np.ndarray) -> np.ndarray:
    """[..., 2] logits to the probability of deceptive."""
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def _vocabulary_size(variables: Any) -> int:
    return sum(len(x) for path, x in flat(variables).items() if path.endswith("/embedding"))


class Predictor:
    """Holds the compiled forward pass of a module."""

    def __init__(self, module: nn.Module, devices: Devices) -> None:
        def forward(variables: Any, _: None, batch: Batch) -> jax.Array:
            logits: Any = module.apply(variables, batch)
            heads = jax.numpy.stack([head for head in logits if head is not None], axis=1)
            return jax.lax.all_gather(heads, AXIS)

        def project(variables: Any, _: None, batch: Batch) -> Any:
            return module.apply(variables, batch, mutable=[PROJECTIONS])[1]

        self.module, self.devices = module, devices
        self._project = devices.spread(project)
        self._forward = devices.spread(forward)

    def logits(self, variables: Any, examples: Examples) -> np.ndarray:
        """[N, heads, 2] in the order of `examples`, under variables that `devices` has replicated."""
        rows = self._rows_per_device(examples)
        packer, lengths, hands = Packer(examples, rows), examples.lengths, self.devices.count
        slots = round_up(rows, per_doubling=2)
        # Neighbours are often alike in length, and a mix packs better.
        order = np.random.default_rng(0).permutation(len(examples))
        batches = even_out(into_batches(order, rows * hands), lengths)
        dealt = np.stack([deal(batch, lengths, hands) for batch in batches])
        places = np.pad(dealt, ((0, 0), (0, 0), (0, slots - rows)), constant_values=-1)
        if 0 < _vocabulary_size(variables) < lengths.sum() / hands:  # then project each word just once
            variables = variables | self._project(variables, None, packer.pack(places[0]))
        pending, results = deque[jax.Array](), []
        for shards in places:
            pending.append(self._forward(variables, None, packer.pack(shards)))
            if len(pending) > _IN_FLIGHT:
                results.append(np.asarray(pending.popleft()))
        results.extend(map(np.asarray, pending))
        return np.stack(results)[places >= 0][np.argsort(places[places >= 0])]

    def _rows_per_device(self, examples: Examples) -> int:
        factor = _ACCELERATOR_FACTOR if on_accelerator() else 1
        fitting = _MOST_STEPS / (SLACK * max(examples.lengths.mean(), 1))
        most = max(int(factor * min(_MOST_ROWS, fitting)), 1)
        share = math.ceil(len(examples) / self.devices.count)
        return min(most, round_up(share, per_doubling=4))
