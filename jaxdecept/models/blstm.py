"""The branches that read a sequence of words, or of MFCC frames, with a BLSTM."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxdecept.batch import Batch
from jaxdecept.nn.dropout import Dropout, is_on
from jaxdecept.nn.lstm import BiLSTM
from jaxdecept.nn.normalization import Standardize
from jaxdecept.nn.pooling import AttentionPool
from jaxdecept.settings import PositiveCount, Rate


@dataclass(frozen=True)
class BLSTMSettings:
    """`units` per direction, the `pooling` into one vector, `input_dropout` before and `dropout` after."""

    units: PositiveCount = 64  # per direction
    pooling: Literal["mean", "attention", "output", "output-and-state"] = "mean"
    input_dropout: Rate = 0.0
    dropout: Rate = 0.0


class _BLSTM(nn.Module):
    settings: BLSTMSettings = BLSTMSettings()
    dtype: DTypeLike = jnp.float32

    def inputs(self, values: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        """Vectors and None, or ids and their table."""
        raise NotImplementedError

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        settings = self.settings
        count = batch.real.shape[0]
        values, segments, places = batch.sequence
        x, table = self.inputs(values, segments > 0)
        if train and is_on(settings.input_dropout):
            x = x if table is None else table[x]
            table = None
            # A step's mask follows from its place among the rows, so that the lanes' shape changes no result.
            ones = jnp.ones((segments.size, x.shape[-1]), x.dtype)
            masks = Dropout(settings.input_dropout, name="input_dropout")(ones, train=True)
            x *= masks.reshape(x.shape) if places is None else masks[places]
        lstm = BiLSTM(settings.units, self.dtype, name="lstm")
        if settings.pooling == "attention":
            pooled = AttentionPool(name="attention")(lstm(x, segments, table), segments, count)
        else:
            pooled = lstm.summarize(x, segments, count, table, summary=settings.pooling, train=train)
        return Dropout(settings.dropout, name="dropout")(pooled, train=train)


class FrameBLSTM(_BLSTM):
    """A batch's frames [L, T, D], standardised by the "scaler" collection, to one vector per row.

    `settings` are those of the BLSTM, and `dtype` is that of the arithmetic. It is called as `(batch, *,
    train=False, axis_name=None)`.
    """

    def inputs(self, values: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return Standardize(name="standardize")(values, real), None


class WordBLSTM(_BLSTM):
    """A batch's word ids [L, T], through a table of embeddings, to one vector per row.

    The table is [`vocabulary_size`, `embedding_size`]. `settings`, `dtype` and the call are `FrameBLSTM`'s.
    """

    vocabulary_size: int = 2
    embedding_size: int = 64

    def inputs(self, values: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        shape = self.vocabulary_size, self.embedding_size
        return values, jnp.asarray(self.param("embedding", nn.initializers.normal(0.1), shape))
