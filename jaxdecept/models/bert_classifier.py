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
    """What follows an encoder, and how much of it trains.

    The `head` is `lstm_layers` of `lstm_units` with attention, or linear, and is followed by `dropout`.
    `trained_layers` counts from the top.
    """

    head: Literal["bilstm", "linear"] = "bilstm"
    lstm_layers: PositiveCount = 1
    lstm_units: PositiveCount = 128  # per direction
    dropout: Rate = 0.1
    trained_layers: Count | Literal["all"] = "all"  # from the top; those below, and the embedder, freeze

    def frozen_layers(self, layers: int) -> int:
        """How many of an encoder's layers are frozen. With any of them, the embedder is too."""
        return 0 if isinstance(self.trained_layers, str) else max(layers - self.trained_layers, 0)


class BertBranch(nn.Module):
    """A BiLSTM and attention over all of a row's windows, or the mean of their first states.

    The embedder and the first `frozen` layers, if any, run without dropout. With `reads_states`, the
    batch holds their result [L, T, D] in place of ids, and they need no weights.

    It gives [B, D] from ids [L, T], through the `encoder` and the head of its `settings`.
    """

    encoder: Bert
    settings: BertSettings = BertSettings()
    frozen: int = 0
    reads_states: bool = False

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        settings = self.settings
        count = batch.real.shape[0]
        states, segments, _ = batch.sequence
        if not self.reads_states:
            states = self.encoder.embed(states, segments, train=train and not self.frozen)
            states = self.encoder.encode(states, segments, stop=self.frozen)
        states = self.encoder.encode(states, segments, train=train, start=self.frozen)
        rows = batch.sequence.rows(count)
        dropout = Dropout(settings.dropout, name="dropout")
        if settings.head == "linear":
            starts = jnp.diff(segments, axis=1, prepend=0) != 0
            return dropout(mean_pool(states, rows, count, weights=starts), train=train)
        for layer in range(settings.lstm_layers):
            lstm = BiLSTM(settings.lstm_units, self.encoder.dtype, name=f"lstm_{layer}")
            states = lstm(dropout(states, train=train) if layer else states, segments)
        return dropout(AttentionPool(name="attention")(states, rows, count), train=train)
