"""The parts of an encoder: its embedder, one layer, and the masked-LM head.

B is lanes, T tokens in a lane, D the hidden size and V the vocabulary.
"""

import contextlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxdecept.errors import DataError
from jaxdecept.nn.attention import SelfAttention, sequence_starts
from jaxdecept.nn.dropout import Dropout, dropout
from jaxdecept.nn.linear import Linear
from jaxdecept.nn.pretrained.bert_config import BertConfig
from jaxdecept.nn.rotary import rotation_table

_initializer = nn.initializers.normal(0.02)


def gelu(x: jax.Array) -> jax.Array:
    """Exact GELU. `jax.nn.gelu` goes through erfc, which costs a CPU several times as much as erf."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


class BertModule(nn.Module):
    """The fields that an encoder shares with its parts."""

    config: BertConfig
    dtype: DTypeLike = jnp.float32
    allow_fused_attention: bool = True

    @nn.nowrap
    def _norm(self, name: str | None = None) -> nn.LayerNorm:
        config = self.config
        return nn.LayerNorm(config.layer_norm_epsilon, self.dtype, use_bias=config.norm_bias, name=name)

    @nn.nowrap
    def _or_hidden_dropout(self, rate: float | None) -> float:
        return self.config.hidden_dropout if rate is None else rate


class BertEmbedder(BertModule):
    """Word vectors, with any position and token-type vectors, summed and normalised."""

    @nn.compact
    def __call__(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike,
        token_type_ids: ArrayLike | None = None,
        *,
        train: bool = False,
    ) -> jax.Array:
        """[B, T] -> [B, T, D]. In place of ids it takes word vectors [B, T, D], which can carry gradients."""
        config = self.config

        def look_up(name: str, rows: int, ids: ArrayLike) -> jax.Array:
            return jnp.take(self.param(name, _initializer, (rows, config.hidden_size)), ids, axis=0)

        positions = _positions(jnp.asarray(attention_mask), config)
        if jnp.shape(input_ids)[:2] != positions.shape or positions.ndim != 2:
            raise DataError(
                f"input_ids {jnp.shape(input_ids)} and attention_mask {positions.shape} must both have "
                "the shape [batch, tokens]."
            )
        if jnp.ndim(input_ids) == 3:
            x = jnp.asarray(input_ids)
        else:
            x = look_up("words", config.vocab_size, input_ids)
        if config.token_types:
            x += look_up("token_types", config.token_types, 0 if token_type_ids is None else token_type_ids)
        if not config.rotary_base:
            x += look_up("positions", config.position_offset + config.max_length, positions)
        return Dropout(self._or_hidden_dropout(config.embedding_dropout))(self._norm("norm")(x), train=train)


def _positions(segments: jax.Array, config: BertConfig) -> jax.Array:
    """Rows of a table of positions, from the first again in each sequence. [B, T] -> [B, T]."""
    steps = jnp.arange(segments.shape[-1]) - sequence_starts(segments)
    if segments.shape[-1] > config.max_length:
        with contextlib.suppress(jax.errors.ConcretizationTypeError):  # under jit, the look-up gives NaN
            longest = int(jnp.where(segments > 0, steps, 0).max()) + 1
            if longest > config.max_length:
                raise DataError(
                    f"A sequence has {longest} tokens, but the encoder takes {config.max_length} at most. "
                    "Cut it into windows, as WordPieces.encode does."
                )
    # As in transformers, padding counts on in BERT and has a row of its own in RoBERTa.
    padding = -1 if config.position_offset else jnp.minimum(steps, config.max_length - 1)
    return config.position_offset + jnp.where(segments > 0, steps, padding)


class BertLayer(BertModule):
    """Self-attention, then a feed-forward network. Each is added to its input, and has a normalisation."""

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        attention_mask: ArrayLike,
        index: int | jax.Array = 0,
        *,
        train: bool = False,
        places: jax.Array | None = None,
    ) -> jax.Array:
        """[B, T, D] and [B, T] -> [B, T, D]; or [B, D], the states at `places` [B] alone.

        `index` is the layer's place in the encoder. It may be traced, so one program serves all layers.
        """
        segments = jnp.asarray(attention_mask)
        attention_norm = self._norm("attention_norm")
        output_norm = self._norm("output_norm")
        rows = x.reshape(-1, x.shape[-1])  # [B * T, D]: every product is a plain matrix product
        kept = None if places is None else jnp.arange(len(x)) * x.shape[1] + places
        residual = rows if kept is None else rows[kept]
        if self.config.norm_first:
            # The embedder has normalised the first layer's input. That layer holds unused weights for
            # this norm, so that all layers stack.
            normalised = jnp.where(index == 0, rows, attention_norm(rows))
            rows = residual + self._attend(normalised, segments, index, kept, train)
            rows += self._feed_forward(output_norm(rows), train)
        else:
            rows = attention_norm(residual + self._attend(rows, segments, index, kept, train))
            rows = output_norm(rows + self._feed_forward(rows, train))
        return rows.reshape(x.shape) if places is None else rows

    @nn.nowrap
    def _attend(
        self,
        rows: jax.Array,
        segments: jax.Array,
        index: int | jax.Array,
        kept: jax.Array | None,
        train: bool,
    ) -> jax.Array:
        config = self.config
        length = segments.shape[1]
        is_local = jnp.asarray(np.isin(np.arange(config.layers), config.local_layers))[index]
        reach = jnp.where(is_local, config.local_reach, length) if config.local_layers else None
        rotations = None
        if config.rotary_base:
            local_table, table = (
                rotation_table(min(length, config.max_length), config.hidden_size // config.heads, base)
                for base in (config.local_rotary_base or config.rotary_base, config.rotary_base)
            )
            rotations = jnp.take(
                jnp.where(is_local, local_table, table), _positions(segments, config), axis=0
            )
        attention = SelfAttention(
            config.heads,
            config.attention_dropout,
            self.dtype,
            self.allow_fused_attention,
            use_bias=config.attention_bias,
            name="attention",
        )
        mixed = attention(rows, segments, train=train, kept=kept, rotations=rotations, reach=reach)
        return self._drop(mixed, self._or_hidden_dropout(config.attention_output_dropout), train)

    @nn.nowrap
    def _feed_forward(self, rows: jax.Array, train: bool) -> jax.Array:
        config = self.config
        width = config.intermediate_size * (2 if config.gated else 1)
        expand = Linear(width, self.dtype, use_bias=config.feed_forward_bias, name="expand")
        # Stored as [D, inner]: on a CPU, the gradient of a wide kernel comes faster than that of a tall one.
        contract = Linear(
            config.hidden_size,
            self.dtype,
            transposed=True,
            use_bias=config.feed_forward_bias,
            name="contract",
        )
        if config.gated:
            inner, gate = jnp.split(expand(rows), 2, axis=-1)
            inner = gelu(inner) * gate
        else:
            inner = gelu(expand(rows))
        self.sow("intermediates", "activations", inner)
        inner = self._drop(inner, config.intermediate_dropout, train)
        return self._drop(contract(inner), config.hidden_dropout, train)

    @nn.nowrap
    def _drop(self, values: jax.Array, rate: float, train: bool) -> jax.Array:
        return dropout(self.make_rng("dropout"), values, rate) if train and rate else values


class BertMaskedLMHead(BertModule):
    """Scores each word of the vocabulary against the embedder's own word vectors."""

    @nn.compact
    def __call__(self, hidden: jax.Array, word_vectors: jax.Array) -> jax.Array:
        """[..., D] and [V, D] -> float32 logits [..., V]."""
        config = self.config
        x = Linear(config.hidden_size, self.dtype, use_bias=config.head_bias, name="transform")(hidden)
        x = self._norm("norm")(gelu(x) if config.head_activation == "gelu" else jax.nn.silu(x))
        logits = jnp.inner(x, word_vectors.astype(self.dtype), preferred_element_type=jnp.float32)
        if config.logit_bias:
            logits += self.param("bias", nn.initializers.zeros, (config.vocab_size,))
        return logits
