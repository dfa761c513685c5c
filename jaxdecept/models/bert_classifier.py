"""The branch that reads word pieces with a BERT encoder."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdecept.batch import Batch
from jaxdecept.nn.dropout import Dropout
from jaxdecept.nn.lstm import BiLSTM
from jaxdecept.nn.pooling import AttentionPool, mean_pool
from jaxdecept.nn.pretrained.bert import Bert
from jaxdecept.settings import Count, PositiveCount, Rate


@dataclass(frozen=True)
class BertSettings:
    head: Literal["bilstm", "linear"] = "bilstm"
    lstm_layers: PositiveCount = 1
    lstm_units: PositiveCount = 128  # per direction
    dropout: Rate = 0.1
    trained_layers: Count | Literal["all"] = "all"  # from the top; those below, and the embedder, freeze

    def frozen_parts(self, layers: int) -> list[str]:
        """The names of the frozen parts of an encoder with that many layers."""
        if isinstance(self.trained_layers, str) or self.trained_layers >= layers:
            return []
        return ["embedder", *(f"layer_{i}" for i in range(layers - self.trained_layers))]


class BertBranch(nn.Module):
    """A BiLSTM and attention over all of a row's windows, or the mean of their first states."""

    encoder: Bert
    settings: BertSettings = BertSettings()

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        assert batch.sequence is not None, "this model reads batch.sequence"
        settings, count, (ids, segments) = self.settings, len(batch.real), batch.sequence
        rows, dropout = batch.sequence.rows(count), Dropout(settings.dropout)
        states = self.encoder(ids, segments, train=train)
        if settings.head == "linear":
            starts = jnp.diff(segments, axis=1, prepend=0) != 0
            return dropout(mean_pool(states, rows, count, weights=starts), train=train)
        for layer in range(settings.lstm_layers):
            lstm = BiLSTM(settings.lstm_units, self.encoder.dtype, name=f"lstm_{layer}")
            states = lstm(dropout(states, train=train) if layer else states, segments)
        return dropout(AttentionPool(name="attention")(states, rows, count), train=train)
