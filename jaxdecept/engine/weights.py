"""A model's variables by path, such as "params/head/kernel"."""

from collections.abc import Mapping
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

Weights = dict[str, Any]


def flat(variables: Mapping[str, Any]) -> Weights:
    return flatten_dict(dict(variables), sep="/")


def nested(*parts: Weights) -> dict[str, Any]:
    """Flax's form of the weights in all of the parts."""
    return unflatten_dict({path: x for part in parts for path, x in part.items()}, sep="/")
