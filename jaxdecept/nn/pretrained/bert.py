"""The encoder of every family, over padded or packed sequences.

B is lanes, T tokens in a lane, D the hidden size and V the vocabulary. In `attention_mask`, 0 is padding
and each run of one positive value is a sequence, which attends only to itself and whose positions start
afresh. A mask of ones and then zeros gives what transformers gives.
"""

import functools
from collections.abc import Sequence
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxdecept.errors import ConfigError
from jaxdecept.nn.pooling import max_pool, mean_pool
from jaxdecept.nn.pretrained.bert_parts import BertEmbedder, BertLayer, BertMaskedLMHead, BertModule
from jaxdecept.nn.pretrained.stacking import Layers, Params, layers_between, scan_layers


@functools.partial(jax.jit, static_argnames=("layer", "count"))
def _run_layers(
    layer: BertLayer,
    layers: Layers,
    indices: jax.Array,
    x: jax.Array,
    segments: jax.Array,
    *,
    keys: jax.Array | None = None,
    sequences: jax.Array | None = None,
    count: int = 0,
) -> tuple[jax.Array, jax.Array | None]:
    """Run `layer` with each of the weights in turn. `keys`, one for each, switch dropout on.

    It gives the last states, and given `count` `sequences`, their pooled activations in each layer.
    """

    def apply(params: Params, x: jax.Array, common: tuple, own: tuple) -> tuple[jax.Array, jax.Array | None]:
        segments, sequences = common
        index, key = own
        rngs = None if key is None else {"dropout": key}
        x, sown = layer.apply(
            {"params": params}, x, segments, index, train=key is not None, rngs=rngs, mutable="intermediates"
        )
        if sequences is None:
            return x, None
        (inner,) = sown["intermediates"]["activations"]
        return x, jnp.stack([mean_pool(inner, sequences, count), max_pool(inner, sequences, count)])

    return scan_layers(apply, layers, x.astype(layer.dtype), (segments, sequences), (indices, keys))


class Bert(BertModule):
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
        self.final_norm = self._norm()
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

        Only those layers need weights. An encoder's `final_norm` counts as a part of its last layer.
        Raises `ConfigError` if a layer has no weights, or is not in the encoder.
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
            for index in range(start, stop):
                x = self.layer[index](x, segments, index, train=train)
        else:
            keys = None
            if train and config.has_layer_dropout:
                keys = jax.random.split(self.make_rng("dropout"), config.layers)
            for indices, layers in layers_between(self.variables.get("params", {}), start, stop):
                own_keys = None if keys is None else keys[indices]
                x, _ = _run_layers(self._unbound_layer(), layers, indices, x, segments, keys=own_keys)
        return self._finished(x) if start < stop == config.layers else x

    def pooled_activations(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike,
        sequences: ArrayLike,
        count: int,
        layers: Sequence[int],
    ) -> jax.Array:
        """[count, len(layers), 2, inner] in float32: the mean and the maximum of each feed-forward unit.

        It takes one pass, which ends with the highest of the layers. Those above need no weights.

        Args:
            input_ids: [B, T].
            attention_mask: [B, T].
            sequences: [B, T] the result to which each token counts, from 1, or 0 for none. The windows of
                one text may share a number.
            count: How many results there are. One without tokens is zero.
            layers: The layers to pool, counted from 0.
        """
        segments, sequences = jnp.asarray(attention_mask), jnp.asarray(sequences)
        x = self.embed(input_ids, segments)
        pooled = []
        for indices, group in layers_between(self.variables["params"], 0, max(layers) + 1):
            x, found = _run_layers(
                self._unbound_layer(), group, indices, x, segments, sequences=sequences, count=count
            )
            pooled.append(found)
        return jnp.concatenate(pooled)[jnp.array(layers)].transpose(2, 0, 1, 3)

    def state_at(self, input_ids: jax.Array, places: jax.Array) -> jax.Array:
        """[B, D] the states at `places` [B] of unpadded rows [B, T]. The last layer computes no others."""
        mask = jnp.ones(input_ids.shape[:2], jnp.int32)
        last = self.config.layers - 1
        x = self.encode(self.embed(input_ids, mask), mask, stop=last)
        [(_, layers)] = layers_between(self.variables["params"], last, last + 1)
        params = layers[0] if isinstance(layers, list) else jax.tree.map(lambda stack: stack[0], layers)
        states = self._unbound_layer().apply({"params": params}, x, mask, last, places=places)
        return self._finished(cast(jax.Array, states))

    @nn.nowrap
    def _finished(self, states: jax.Array) -> jax.Array:
        return self.final_norm(states) if self.config.norm_first else states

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
