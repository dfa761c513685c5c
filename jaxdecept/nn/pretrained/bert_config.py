"""The shape of an encoder. Every family is one choice of these settings."""

import dataclasses
from typing import Literal

from jaxdecept.errors import ConfigError


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The shape of an encoder. The defaults are those of bert-base-uncased.

    Args:
        vocab_size: Rows of word vectors.
        hidden_size: The width of a state.
        layers: How many layers follow the embedder.
        heads: Attention heads in a layer.
        intermediate_size: The width inside a layer's feed-forward network.
        max_length: The most tokens in one sequence. A packed lane may be longer.
        usual_length: If not 0, a shorter length at which texts are cut into windows by default.
        position_offset: The first token's row of position vectors, which is 2 in RoBERTa.
        token_types: Rows of token-type vectors, or 0 for none.
        rotary_base: If not 0, the base of rotary positions, which replace the position vectors.
        local_layers: The layers in which a token sees only its neighbours.
        local_reach: How many tokens to each side those layers see.
        local_rotary_base: The base of rotary positions in those layers.
        norm_first: Whether a layer normalises the inputs of its two parts, and not their results.
            One more normalisation then follows the last layer.
        gated: Whether the feed-forward network multiplies its activations by a second projection.
        layer_norm_epsilon: Added to the variance in each normalisation.
        norm_bias: Whether normalisations have a bias.
        attention_bias: Whether attention's projections have one.
        feed_forward_bias: Whether the feed-forward network has them.
        head_bias: Whether the masked-LM head's dense layer has one.
        logit_bias: Whether the masked-LM head's logits have one.
        head_activation: The masked-LM head's activation.
        hidden_dropout: The rate on the feed-forward network's result.
        attention_dropout: The rate on attention's weights.
        embedding_dropout: The rate on the embedder's result. None is `hidden_dropout`.
        attention_output_dropout: The rate on attention's result. None is `hidden_dropout`.
        intermediate_dropout: The rate inside the feed-forward network.

    Raises:
        ConfigError: The heads do not divide the hidden size.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    layers: int = 12
    heads: int = 12
    intermediate_size: int = 3072

    max_length: int = 512
    usual_length: int = 0
    position_offset: int = 0
    token_types: int = 2
    rotary_base: float = 0.0
    local_layers: tuple[int, ...] = ()
    local_reach: int = 0
    local_rotary_base: float = 0.0

    norm_first: bool = False
    gated: bool = False
    layer_norm_epsilon: float = 1e-12
    norm_bias: bool = True
    attention_bias: bool = True
    feed_forward_bias: bool = True
    head_bias: bool = True
    logit_bias: bool = True
    head_activation: Literal["gelu", "silu"] = "gelu"

    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    embedding_dropout: float | None = None
    attention_output_dropout: float | None = None
    intermediate_dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.heads < 1 or self.hidden_size % self.heads:
            raise ConfigError(f"A hidden size of {self.hidden_size} does not divide into {self.heads} heads.")
        object.__setattr__(self, "local_layers", tuple(self.local_layers))  # JSON gives a list

    @property
    def has_layer_dropout(self) -> bool:
        """Whether a layer draws random numbers in training."""
        in_attention = self.attention_dropout or self.attention_output_dropout
        return bool(in_attention or self.intermediate_dropout or self.hidden_dropout)

    @property
    def window_length(self) -> int:
        """The most tokens in a window of a long text, unless the user chooses another number."""
        return min(self.usual_length or self.max_length, self.max_length)
