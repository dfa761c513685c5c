"""Small weights end to end in a few vectors, for the update.

Each array costs the update six kernels, whatever its size. For a small model those were a third of all
kernels, both to compile and to launch.
"""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxdecept.batch import Weights

_SMALL = 1 << 15  # numbers in an array; copying a larger one costs more than its kernels do

Tree = TypeVar("Tree")
Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # each path in a bundle, with its shape


class Bundles(NamedTuple):
    """A bundle goes under the path of its first array, so what holds for that path holds for all of it."""

    bundles: tuple[Shapes, ...] = ()

    @classmethod
    def of(cls, params: Weights, treatment: Callable[[str], Hashable]) -> Self:
        """One bundle for the small arrays of each `treatment` that the update gives a path."""
        found: dict[Hashable, list[tuple[str, tuple[int, ...]]]] = {}
        for path, x in sorted(params.items()):
            if x.size <= _SMALL:
                found.setdefault((treatment(path), x.dtype), []).append((path, x.shape))
        return cls(tuple(map(tuple, found.values())))

    def join(self, params: Weights) -> Weights:
        """Of host arrays."""
        joined = dict(params)
        for bundle in self.bundles:
            joined[bundle[0][0]] = np.concatenate([np.ravel(joined.pop(path)) for path, _ in bundle])
        return joined

    def separate(self, joined: Weights) -> Weights:
        """Undo `join`, on the host or in a compiled function."""
        params = dict(joined)
        for bundle in self.bundles:
            vector = joined[bundle[0][0]]
            edges = np.cumsum([math.prod(shape) for _, shape in bundle[:-1]], dtype=int)
            parts = vector.__array_namespace__().split(vector, edges)
            params |= {path: part.reshape(shape) for (path, shape), part in zip(bundle, parts, strict=True)}
        return params

    def throughout(self, change: Callable[[Weights], Weights], tree: Tree) -> Tree:
        """The tree with `join` or `separate` applied to the params, and to all else by their paths."""

        def is_by_path(node: object) -> bool:
            return isinstance(node, dict) and any(bundle[0][0] in node for bundle in self.bundles)

        return jax.tree.map(lambda node: change(node) if is_by_path(node) else node, tree, is_leaf=is_by_path)
