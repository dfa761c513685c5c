"""An encoder's layers as stacks of weights, over which one compiled layer is scanned.

In an encoder's params, `layer_3` holds one layer. `layers_6_12` holds the layers 6 to 11, with the same
paths within it and one more axis in front.
"""

import itertools
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.errors import ConfigError

Params = Mapping[str, Any]


def stack_name(start: int, stop: int) -> str:
    """The name under which `stack_layers` puts the layers from `start` up to but without `stop`."""
    return f"layers_{start}_{stop}"


def stack_layers(params: Params, start: int, stop: int) -> dict[str, Any]:
    """The encoder's params, with `layer_{start}` to `layer_{stop - 1}` replaced by one stacked entry.

    NumPy arrays stay NumPy arrays, and an empty range changes nothing. Raises `ConfigError` if one of the
    layers is absent.
    """
    names = [f"layer_{index}" for index in range(start, stop)]
    for name in names:
        if name not in params:
            raise ConfigError(f"The encoder's params have no {name}. Pass the params that hold its layers.")
    stacked = {name: part for name, part in params.items() if name not in names}
    if names:
        stacked[stack_name(start, stop)] = jax.tree.map(_stack, *(params[name] for name in names))
    return stacked


def unstack_layers(params: Params) -> dict[str, Any]:
    """The encoder's params, with every stack replaced by its `layer_N` entries. It undoes `stack_layers`."""
    separate = {}
    for name, part in params.items():
        if layers := _stacked_range(name):
            for place, index in enumerate(layers):
                separate[f"layer_{index}"] = jax.tree.map(operator.itemgetter(place), part)
        else:
            separate[name] = part
    return separate


def stacks_between(params: Params, start: int, stop: int) -> Iterator[tuple[slice, Params]]:
    """The layers from `start` up to `stop` in order, as stacks, each with the layers that it holds.

    Stacks in `params` stay apart, and each run of separate layers becomes one.
    """
    stack_of = {index: name for name in params for index in _stacked_range(name)}
    for name, run in itertools.groupby(range(start, stop), stack_of.get):
        indices = list(run)
        first, end = indices[0], indices[-1] + 1
        if name is None:
            stack = stack_layers(params, first, end)[stack_name(first, end)]
        else:
            offset = _stacked_range(name).start
            stack = jax.tree.map(operator.itemgetter(slice(first - offset, end - offset)), params[name])
        yield slice(first, end), stack


def _stacked_range(name: str) -> range:
    """The layers that an entry stacks: none, unless it is a stack."""
    match = re.fullmatch(r"layers_(\d+)_(\d+)", name)
    return range(int(match[1]), int(match[2])) if match else range(0)


def _stack(*weights: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    if all(isinstance(weight, np.ndarray) for weight in weights):
        return np.stack(weights)
    return jnp.stack(weights)
