"""An encoder's layers as stacks of weights, over which one compiled layer is scanned.

In an encoder's params, `layer_3` holds one layer. `layers_6_12` holds the layers 6 to 11, with the same
paths within it and one more axis in front.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.errors import ConfigError
from jaxdecept.nn.linear import PRODUCT

Params = Mapping[str, Any]
Layers = Params | list[Params]  # one stack, or separate layers
Arrays = tuple[jax.Array | np.ndarray | None, ...]
Result = tuple[jax.Array, jax.Array | None]  # the next states, and anything else that is kept of the layer
Layer = Callable[[Params, jax.Array, Arrays, Arrays], Result]


def stack_name(start: int, stop: int) -> str:
    """The name under which `stack_layers` puts the layers from `start` up to but without `stop`."""
    return f"layers_{start}_{stop}"


def stack_layers(params: Params, start: int, stop: int) -> dict[str, Any]:
    """The encoder's params, with `layer_{start}` to `layer_{stop - 1}` replaced by one stacked entry.

    NumPy arrays stay NumPy arrays, and an empty range changes nothing. Raises `ConfigError` if one of the
    layers is absent.
    """
    layers = _separate_layers(params, start, stop)
    stacked = dict(params)
    for index in range(start, stop):
        del stacked[f"layer_{index}"]
    if layers:
        stacked[stack_name(start, stop)] = jax.tree.map(_stack, *layers)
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


def layers_between(params: Params, start: int, stop: int) -> Iterator[tuple[np.ndarray, Layers]]:
    """The layers from `start` up to `stop` in order, in groups, each with the indices that it holds.

    A group is one stack, or the part of it that is in the range, or a run of separate layers.
    """
    stack_of = {index: name for name in params for index in _stacked_range(name)}
    for name, run in itertools.groupby(range(start, stop), stack_of.get):
        indices = list(run)
        first, end = indices[0], indices[-1] + 1
        if name is None:
            yield np.arange(first, end), _separate_layers(params, first, end)
        else:
            offset = _stacked_range(name).start
            within = operator.itemgetter(slice(first - offset, end - offset))
            yield np.arange(first, end), jax.tree.map(within, params[name])


def scan_layers(layer: Layer, layers: Layers, x: jax.Array, common: Arrays, each: Arrays) -> Result:
    """Apply `layer(params, x, common, own)` with each layer's weights in turn, and compile it once.

    The arrays in `each` have a row for every layer, such as its random key, and `own` holds those rows.
    No gradient reaches `common` or `each`.
    """
    if isinstance(layers, list):
        return _scan_separate(layer, layers, x, common, each)

    # A scan stores all that the backward pass reads. Only the products are worth their memory.
    @functools.partial(
        jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(PRODUCT)
    )
    def advance(x: jax.Array, step: tuple[Params, Arrays]) -> Result:
        params, own = step
        return layer(params, x, common, own)

    return jax.lax.scan(advance, x, (layers, each))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _scan_separate(layer: Layer, layers: list[Params], x: jax.Array, common: Arrays, each: Arrays) -> Result:
    """Each step picks its own weights, which costs far less than stacking them all."""
    pickers = [functools.partial(operator.getitem, layers, index) for index in range(len(layers))]

    def advance(x: jax.Array, step: tuple[jax.Array, Arrays]) -> Result:
        index, own = step
        return layer(jax.lax.switch(index, pickers), x, common, own)

    return jax.lax.scan(advance, x, (jnp.arange(len(layers)), each))


@_scan_separate.defjvp
def _scan_separate_jvp(layer: Layer, primals: tuple, tangents: tuple) -> tuple[Result, Result]:
    """Derivatives go through a stack, since the gradient of a pick would touch every layer in every step."""
    layers, x, common, each = primals

    def stacked(layers: list[Params], x: jax.Array) -> Result:
        return scan_layers(layer, jax.tree.map(_stack, *layers), x, common, each)

    return jax.jvp(stacked, (layers, x), tangents[:2])


def _separate_layers(params: Params, start: int, stop: int) -> list[Params]:
    names = [f"layer_{index}" for index in range(start, stop)]
    for name in names:
        if name not in params:
            raise ConfigError(f"The encoder's params have no {name}. Pass the params that hold its layers.")
    return [params[name] for name in names]


def _stacked_range(name: str) -> range:
    """The layers that an entry stacks: none, unless it is a stack."""
    match = re.fullmatch(r"layers_(\d+)_(\d+)", name)
    return range(int(match[1]), int(match[2])) if match else range(0)


def _stack(*weights: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    if all(isinstance(weight, np.ndarray) for weight in weights):
        return np.stack(weights)
    return jnp.stack(weights)
