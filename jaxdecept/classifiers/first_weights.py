"""The weights that a network's training starts from, where its branches give none."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.batch import Batch, Examples, Packed, Sequences, Weights, flat, nested
from jaxdecept.devices import KEPT_PROGRAMS, cpu_options
from jaxdecept.engine.keys import random_key
from jaxdecept.models.network import Network

_SAMPLED_ROWS = 2048
_SAMPLED_STEPS = 16


def first_weights(
    module: Network, given: Weights, examples: Examples, rows: np.ndarray, seed: int
) -> Weights:
    """Host arrays: those `given`, scalers measured on the training `rows`, and the others at random."""
    random = _random_weights(module, given, examples, seed)
    weights = random | given
    if unfitted := [path for path in random if path.startswith("scaler/")]:
        others = {path: x for path, x in weights.items() if path not in unfitted}
        weights |= jax.device_get(_measured_scalers(module, others, _sample(examples, rows, seed)))
    return weights


def _sample(examples: Examples, rows: np.ndarray, seed: int) -> Batch:
    """A batch of one shape whatever the `rows`, without padding. Each sequence is a stretch of a row's."""
    rng = np.random.default_rng(seed)
    rows = np.resize(rng.permutation(rows), _SAMPLED_ROWS)
    inputs: dict[str, np.ndarray | tuple[np.ndarray, np.ndarray]] = {}
    for name, values in examples.inputs.items():
        if isinstance(values, Sequences):
            firsts = values.window_edges[values.row_edges[rows]]
            lengths = values.lengths[rows].clip(1)
            steps = (rng.integers(lengths)[:, None] + np.arange(_SAMPLED_STEPS)) % lengths[:, None]
            stretches = values.values.take(firsts[:, None] + steps, axis=0, mode="clip")
            inputs[name] = stretches, np.full(len(rows), _SAMPLED_STEPS)
        else:
            inputs[name] = values[rows]
    return Batch.from_padded(inputs)


@functools.partial(jax.jit, static_argnums=0)
def _measured_scalers(module: Network, weights: Weights, batch: Batch) -> Weights:
    """For each `Standardize` that its branch left without weights, those of what reaches it."""
    return flat(module.apply(nested(weights), batch, mutable=["scaler"])[1])


def _random_weights(module: Network, given: Weights, examples: Examples, seed: int) -> Weights:
    """Host arrays for all of the module's variables that are not `given`."""
    inputs = [(name, x.shape[1:], x.dtype, name in examples.sequences) for name, x in examples.arrays.items()]
    shapes = [(path, np.shape(x), np.result_type(x)) for path, x in sorted(given.items())]
    return jax.device_get(_initializer(module, tuple(inputs), tuple(shapes))(np.uint32(seed)))


@functools.lru_cache(KEPT_PROGRAMS)
def _initializer(module: nn.Module, inputs: tuple, given: tuple) -> Callable[[np.uint32], Weights]:
    def initialise(seed: jax.Array) -> Weights:
        """Only the shapes of the batch and of the given weights matter, so their work is compiled away."""
        batch: dict[str, jax.Array | Packed] = {}
        for name, shape, dtype, is_sequence in inputs:
            if is_sequence:
                batch[name] = Packed(jnp.zeros((1, 2, *shape), dtype), jnp.ones((1, 2), int))
            else:
                batch[name] = jnp.zeros((1, *shape), dtype)
        known = {path: jnp.zeros(shape, dtype) for path, shape, dtype in given}
        variables = module.apply(
            nested(known), Batch(jnp.ones(1, bool), batch), rngs={"params": random_key(seed)},
            mutable=["params", "batch_stats", "scaler"],
        )[1]  # fmt: skip
        return {path: x for path, x in flat(variables).items() if path not in known}

    return jax.jit(initialise, compiler_options=cpu_options("once"))
