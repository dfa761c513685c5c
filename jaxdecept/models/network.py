"""Softmax heads over any number of branches.

A branch is called as a classifier is, and gives one vector per row, [B, D].
"""

import itertools
from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict

from jaxdecept.batch import Batch, Logits, Weights
from jaxdecept.devices import in_full_precision

HEADS = "head", "auxiliary_head"  # the names of their weights, in the order of `Logits`


class _Head(nn.Module):
    """A dense layer over the parts side by side. Copying them into one array would cost more than it does."""

    @nn.compact
    def __call__(self, *parts: jax.Array) -> jax.Array:
        *edges, width = itertools.accumulate(part.shape[-1] for part in parts)
        kernels = jnp.split(self.param("kernel", nn.initializers.normal(0.01), (width, 2)), edges)
        products = (part.astype(jnp.float32) @ kernel for part, kernel in zip(parts, kernels, strict=True))
        return sum(products, jnp.asarray(self.param("bias", nn.initializers.zeros, (2,))))


class Network(nn.Module):
    """The main head reads all `branches` side by side. An auxiliary head reads `auxiliary` alone.

    A branch sees only the batch's input of its own name, if there is one. Its weights are under that name.
    """

    branches: Mapping[str, nn.Module]
    auxiliary: str = ""

    def __post_init__(self) -> None:
        self.branches = FrozenDict(self.branches)  # so that equal networks share their compiled programs
        super().__post_init__()

    @nn.compact
    @in_full_precision
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> Logits:
        vectors = {}
        for name in sorted(self.branches):
            own = batch._replace(inputs={name: batch.inputs[name]}) if name in batch.inputs else batch
            vectors[name] = self.branches[name].copy(name=name)(own, train=train, axis_name=axis_name)
        main = _Head(name=HEADS[0])(*vectors.values())
        if not self.auxiliary:
            return Logits(main)
        return Logits(main, _Head(name=HEADS[1])(vectors[self.auxiliary]))


def with_scaled_heads(weights: Weights, factors: Sequence[float]) -> Weights:
    """A network's weights, changed so that each head's logits are multiplied by its factor."""
    return weights | {
        path: weights[path] * factor
        for head, factor in zip(HEADS, factors, strict=False)
        for path in (f"params/{head}/kernel", f"params/{head}/bias")
    }


def SingleBranch(branch: nn.Module) -> Network:
    """The DNN, either BLSTM or the BERT classifier, according to its branch."""
    return Network({"branch": branch})


def Hybrid(acoustic: nn.Module, lexical: nn.Module) -> Network:
    """The hybrid of Mendels et al.: the main head reads both branches, and the other the lexical one.

    `acoustic` and `lexical` are the branches. The network maps a `Batch` to `Logits`, each [B, 2].
    """
    return Network({"acoustic": acoustic, "lexical": lexical}, auxiliary="lexical")
