"""The BERT and RoBERTa encoder, over padded or packed sequences.

B is lanes, T tokens in a lane, D the hidden size and V the vocabulary.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxdecept.errors import ConfigError
from jaxdecept.nn.attention import SelfAttention, sequence_starts
from jaxdecept.nn.dropout import Dropout

_initializer = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The shape of an encoder. The defaults are those of bert-base-uncased."""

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
    return jax.nn.gelu(x, approximate=False)


class _BertModule(nn.Module):
    config: BertConfig
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def _dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, kernel_init=_initializer, name=name)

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
        """[B, T] -> [B, T, D]."""
        config = self.config

        def table(name: str, rows: int) -> jax.Array:
            return jnp.asarray(self.param(name, _initializer, (rows, config.hidden_size)))

        segments = jnp.asarray(attention_mask)
        positions = jnp.where(segments > 0, jnp.arange(segments.shape[-1]) - sequence_starts(segments), 0)
        x = table("words", config.vocab_size)[input_ids]
        x += table("token_types", config.token_types)[0 if token_type_ids is None else token_type_ids]
        x += table("positions", config.position_offset + config.max_length)[
            config.position_offset + positions
        ]
        return Dropout(config.hidden_dropout)(self._norm("norm")(x), train=train)


class BertLayer(_BertModule):
    """Self-attention, then a feed-forward network; each is added to its input and normalised."""

    @nn.compact
    def __call__(self, x: jax.Array, attention_mask: ArrayLike, *, train: bool = False) -> jax.Array:
        """[B, T, D] and [B, T] -> [B, T, D]."""
        config = self.config
        drop = Dropout(config.hidden_dropout)
        attention = SelfAttention(config.heads, config.attention_dropout, self.dtype, name="attention")
        x = self._norm("attention_norm")(
            x + drop(attention(x, jnp.asarray(attention_mask), train=train), train=train)
        )
        rows = x.reshape(-1, config.hidden_size)
        inner = gelu(self._dense(config.intermediate_size, "expand")(rows))
        rows = self._norm("output_norm")(
            rows + drop(self._dense(config.hidden_size, "contract")(inner), train=train)
        )
        return rows.reshape(x.shape)


class BertMaskedLMHead(_BertModule):
    """Scores each word of the vocabulary against the embedder's own word vectors."""

    @nn.compact
    def __call__(self, hidden: jax.Array, word_vectors: jax.Array) -> jax.Array:
        """[..., D] and [V, D] -> float32 logits [..., V]."""
        x = self._norm("norm")(gelu(self._dense(self.config.hidden_size, "transform")(hidden)))
        logits = jnp.inner(x, word_vectors.astype(self.dtype), preferred_element_type=jnp.float32)
        return logits + self.param("bias", nn.initializers.zeros, (self.config.vocab_size,))


class Bert(_BertModule):
    """The encoder. Parameters are float32; `dtype` is that of the arithmetic and the hidden states."""

    def setup(self) -> None:
        self.embedder = BertEmbedder(self.config, self.dtype)
        self.layer = [BertLayer(self.config, self.dtype) for _ in range(self.config.layers)]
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

    def encode(self, embeddings: jax.Array, attention_mask: ArrayLike, *, train: bool = False) -> jax.Array:
        """The layers alone. [B, T, D] -> [B, T, D]."""
        x = embeddings
        for layer in self.layer:
            x = layer(x, attention_mask, train=train)
        return x

    def mlm_logits(self, hidden: jax.Array) -> jax.Array:
        """The masked-LM head alone. [..., D] -> [..., V]."""
        if not (self.is_initializing() or self.has_variable("params", "mlm_head")):
            raise ConfigError(
                "This encoder has no masked-LM head: its checkpoint was saved without one. "
                "Use a checkpoint that has it, such as google-bert/bert-base-uncased."
            )
        return self.mlm_head(hidden, self.embedder.get_variable("params", "words"))
