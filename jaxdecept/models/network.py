"""Softmax heads over one branch or two.

A branch is called as a classifier is, and gives one vector per row, [B, D].
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdecept.batch import Batch, Logits


class _Head(nn.Module):
    """A dense layer over the parts side by side. Copying them into one array would cost more than it does."""

    @nn.compact
    def __call__(self, *parts: jax.Array) -> jax.Array:
        *edges, width = itertools.accumulate(part.shape[-1] for part in parts)
        kernels = jnp.split(self.param("kernel", nn.initializers.normal(0.01), (width, 2)), edges)
        products = (part.astype(jnp.float32) @ kernel for part, kernel in zip(parts, kernels, strict=True))
        return sum(products, jnp.asarray(self.param("bias", nn.initializers.zeros, (2,))))


class SingleBranch(nn.Module):
    """The DNN, either BLSTM or the BERT classifier, according to its branch."""

    branch: nn.Module

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> Logits:
        return Logits(_Head(name="head")(self.branch(batch, train=train, axis_name=axis_name)))


class Hybrid(nn.Module):
    """The main head reads both branches; the auxiliary head reads the lexical one alone."""

    acoustic: nn.Module
    lexical: nn.Module

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> Logits:
        sound = self.acoustic(batch, train=train, axis_name=axis_name)
        words = self.lexical(batch, train=train, axis_name=axis_name)
        return Logits(_Head(name="head")(sound, words), _Head(name="auxiliary_head")(words))
