"""A module's dropout rates as arguments of its compiled step, so that other rates need no new compilation."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

_FIELDS = "dropout", "input_dropout"
_STAND_IN = 0.5


def take_rates(module: nn.Module) -> tuple[nn.Module, np.ndarray]:
    """A module that is equal for all rates, and this one's rates. Dropout that is off stays off."""
    rates: list[float] = []

    def take(rate: float) -> float:
        rates.append(rate)
        return _STAND_IN

    return _changed(module, take), np.array(rates, np.float32)


def with_rates(module: nn.Module, rates: Iterable[Any]) -> nn.Module:
    """Undo `take_rates`. The rates may be traced."""
    remaining = iter(rates)
    return _changed(module, lambda _: next(remaining))


def _changed(node: Any, change: Callable[[float], Any]) -> Any:
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return node
    fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node) if field.init}
    changes = {
        name: jax.tree.map(change, value) if name in _FIELDS and np.any(value) else _changed(value, change)
        for name, value in fields.items()
    }
    return dataclasses.replace(node, **changes)
