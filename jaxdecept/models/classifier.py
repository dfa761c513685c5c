"""Softmax heads over one branch or two.

A branch is called as a classifier is, and gives one vector per row, [B, D].
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdecept.batch import Batch, Logits


def _head(x: jax.Array, name: str) -> jax.Array:
    return nn.Dense(2, dtype=jnp.float32, kernel_init=nn.initializers.normal(0.01), name=name)(x)


class SingleBranch(nn.Module):
    """The DNN, either BLSTM or the BERT classifier, according to its branch."""

    branch: nn.Module

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> Logits:
        return Logits(_head(self.branch(batch, train=train, axis_name=axis_name), "head"))


class Hybrid(nn.Module):
    """The main head reads both branches; the auxiliary head reads the lexical one alone."""

    acoustic: nn.Module
    lexical: nn.Module

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> Logits:
        sound = self.acoustic(batch, train=train, axis_name=axis_name)
        words = self.lexical(batch, train=train, axis_name=axis_name)
        return Logits(_head(jnp.concatenate([sound, words], axis=-1), "head"), _head(words, "auxiliary_head"))
