"""The BERT and RoBERTa encoder, over padded or packed sequences.

B is lanes, T tokens in a lane, D the hidden size and V the vocabulary. In `attention_mask`, 0 is padding
and each run of one positive value is a sequence, which attends only to itself and whose positions start
afresh. A mask of ones and then zeros gives what transformers gives.
"""

import contextlib
import dataclasses
import functools
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn.attention import SelfAttention, sequence_starts
from jaxdecept.nn.dropout import Dropout, dropout
from jaxdecept.nn.linear import Linear
from jaxdecept.nn.pretrained.stacking import Layers, Params, layers_between, scan_layers

_initializer = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The shape of an encoder. The defaults are those of bert-base-uncased.

    `vocab_size`, `token_types`, `max_length` and `position_offset` size the embedder. Each of the `layers`
    has `hidden_size`, `heads` and `intermediate_size`, with `layer_norm_epsilon`, `hidden_dropout` and
    `attention_dropout`. Raises `ConfigError` if the heads do not divide the hidden size.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    layers: int = 12
    heads: int = 12
    intermediate_size: int = 3072
    max_length: int = 512  # tokens in one sequence; a packed lane may be longer
    position_offset: int = 0  # RoBERTa's first token has position 2
    token_types: int = 2
    layer_norm_epsilon: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1

    def __post_init__(self) -> None:
        if self.heads < 1 or self.hidden_size % self.heads:
            raise ConfigError(f"A hidden size of {self.hidden_size} does not divide into {self.heads} heads.")


def gelu(x: jax.Array) -> jax.Array:
    """Exact GELU. `jax.nn.gelu` goes through erfc, which costs a CPU several times as much as erf."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


class _BertModule(nn.Module):
    config: BertConfig
    dtype: DTypeLike = jnp.float32
    allow_fused_attention: bool = True

    @nn.nowrap
    def _norm(self, name: str) -> nn.LayerNorm:
        return nn.LayerNorm(self.config.layer_norm_epsilon, dtype=self.dtype, name=name)


class BertEmbedder(_BertModule):
    """Word, position and token-type vectors, summed and normalised."""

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
        x = (
            jnp.asarray(input_ids)
            if jnp.ndim(input_ids) == 3
            else look_up("words", config.vocab_size, input_ids)
        )
        x += look_up("token_types", config.token_types, 0 if token_type_ids is None else token_type_ids)
        x += look_up("positions", config.position_offset + config.max_length, positions)
        return Dropout(config.hidden_dropout)(self._norm("norm")(x), train=train)


def _positions(segments: jax.Array, config: BertConfig) -> jax.Array:
    """Rows of the position table, from the first again in each sequence. [B, T] -> [B, T]."""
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


class BertLayer(_BertModule):
    """Self-attention, then a feed-forward network; each is added to its input and normalised."""

    @nn.compact
    def __call__(
        self, x: jax.Array, attention_mask: ArrayLike, *, train: bool = False, places: jax.Array | None = None
    ) -> jax.Array:
        """[B, T, D] and [B, T] -> [B, T, D]; or [B, D], the states at `places` [B] alone."""
        config = self.config

        def drop(values: jax.Array) -> jax.Array:
            if train and config.hidden_dropout:
                return dropout(self.make_rng("dropout"), values, config.hidden_dropout)
            return values

        attention = SelfAttention(
            config.heads, config.attention_dropout, self.dtype, self.allow_fused_attention, name="attention"
        )
        rows = x.reshape(-1, config.hidden_size)  # [B * T, D]: every product is a plain matrix product
        kept = None if places is None else jnp.arange(len(x)) * x.shape[1] + places
        mixed = attention(rows, jnp.asarray(attention_mask), train=train, kept=kept)
        rows = self._norm("attention_norm")((rows if kept is None else rows[kept]) + drop(mixed))
        inner = gelu(Linear(config.intermediate_size, self.dtype, name="expand")(rows))
        # Stored as [D, inner]: on a CPU, the gradient of a wide kernel comes faster than that of a tall one.
        contract = Linear(config.hidden_size, self.dtype, transposed=True, name="contract")
        rows = self._norm("output_norm")(rows + drop(contract(inner)))
        return rows.reshape(x.shape) if places is None else rows


@functools.partial(jax.jit, static_argnames="layer")
def _run_layers(
    layer: BertLayer, layers: Layers, x: jax.Array, segments: jax.Array, keys: jax.Array | None
) -> jax.Array:
    """Run `layer` with each of the weights in turn. `keys`, one for each, switch dropout on."""

    def apply(params: Params, x: jax.Array, segments: jax.Array, key: jax.Array | None) -> jax.Array:
        rngs = None if key is None else {"dropout": key}
        return cast(jax.Array, layer.apply({"params": params}, x, segments, train=key is not None, rngs=rngs))

    return scan_layers(apply, layers, x.astype(layer.dtype), segments, keys)


class BertMaskedLMHead(_BertModule):
    """Scores each word of the vocabulary against the embedder's own word vectors."""

    @nn.compact
    def __call__(self, hidden: jax.Array, word_vectors: jax.Array) -> jax.Array:
        """[..., D] and [V, D] -> float32 logits [..., V]."""
        x = self._norm("norm")(gelu(Linear(self.config.hidden_size, self.dtype, name="transform")(hidden)))
        logits = jnp.inner(x, word_vectors.astype(self.dtype), preferred_element_type=jnp.float32)
        return logits + self.param("bias", nn.initializers.zeros, (self.config.vocab_size,))


class Bert(_BertModule):
    """The encoder. Parameters are float32; `dtype` is that of the arithmetic and the hidden states.

    The layers' weights are `layer_0`, `layer_1` and so on, or stacks from `stack_layers`. Either way one
    layer is compiled, but a gradient first copies separate weights into a stack.

    `config` is its shape. Without `allow_fused_attention`, it never uses cuDNN's kernel.
    """

    def setup(self) -> None:
        self.embedder = BertEmbedder(self.config, self.dtype)
        self.layer = [
            BertLayer(self.config, self.dtype, self.allow_fused_attention) for _ in range(self.config.layers)
        ]
        self.mlm_head = BertMaskedLMHead(self.config, self.dtype)

    def __call__(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike,
        token_type_ids: ArrayLike | None = None,
        *,
        train: bool = False,
    ) -> jax.Array:
        """[B, T] -> hidden states [B, T, D]."""
        embeddings = self.embed(input_ids, attention_mask, token_type_ids, train=train)
        return self.encode(embeddings, attention_mask, train=train)

    def embed(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike,
        token_type_ids: ArrayLike | None = None,
        *,
        train: bool = False,
    ) -> jax.Array:
        """The embedder alone. [B, T] -> [B, T, D]."""
        return self.embedder(input_ids, attention_mask, token_type_ids, train=train)

    def encode(
        self,
        embeddings: jax.Array,
        attention_mask: ArrayLike,
        *,
        train: bool = False,
        start: int = 0,
        stop: int | None = None,
    ) -> jax.Array:
        """The layers alone, from `start` up to but without `stop`. [B, T, D] -> [B, T, D].

        Only those layers need weights. Raises `ConfigError` if one has none, or is not in the encoder.
        """
        config = self.config
        stop = config.layers if stop is None else stop
        if not 0 <= start <= stop <= config.layers:
            raise ConfigError(f"Layers {start} to {stop} are not a range of the encoder's {config.layers}.")
        x, segments = embeddings, jnp.asarray(attention_mask)
        # Only a layer that runs under its own name can make its weights, or record what it computes.
        recording = self.is_mutable_collection("intermediates") and self.has_variable(
            "params", f"layer_{start}"
        )
        if self.is_initializing() or recording:
            for layer in self.layer[start:stop]:
                x = layer(x, segments, train=train)
            return x
        key = None
        if train and (config.hidden_dropout or config.attention_dropout):
            key = self.make_rng("dropout")
        for indices, layers in layers_between(self.variables.get("params", {}), start, stop):
            keys = None if key is None else jax.random.split(key, config.layers)[indices]
            x = _run_layers(self._unbound_layer(), layers, x, segments, keys)
        return x

    def state_at(self, input_ids: jax.Array, places: jax.Array) -> jax.Array:
        """[B, D] the states at `places` [B] of unpadded rows [B, T]. The last layer computes no others."""
        mask = jnp.ones(input_ids.shape, jnp.int32)
        last = self.config.layers - 1
        x = self.encode(self.embed(input_ids, mask), mask, stop=last)
        [(_, layers)] = layers_between(self.variables["params"], last, last + 1)
        params = layers[0] if isinstance(layers, list) else jax.tree.map(lambda stack: stack[0], layers)
        return cast(jax.Array, self._unbound_layer().apply({"params": params}, x, mask, places=places))

    @nn.nowrap
    def _unbound_layer(self) -> BertLayer:
        return BertLayer(self.config, self.dtype, self.allow_fused_attention, parent=None)

    def mlm_logits(self, hidden: jax.Array) -> jax.Array:
        """The masked-LM head alone. [..., D] -> [..., V]."""
        if not (self.is_initializing() or self.has_variable("params", "mlm_head")):
            raise ConfigError(
                "This encoder has no masked-LM head: its checkpoint was saved without one. "
                "Use a checkpoint that has it, such as google-bert/bert-base-uncased."
            )
        return self.mlm_head(hidden, self.embedder.get_variable("params", "words"))
