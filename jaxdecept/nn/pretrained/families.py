"""The families of encoders, as data: what their config.json and their weights are called in transformers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxdecept.errors import ConfigError

Table = Mapping[str, Any]  # as read from JSON

# Longer windows cost time as their square, and ModernBERT was trained on this length for the most part.
_USUAL_LENGTH = 1024


@dataclass(frozen=True)
class Family:
    """How to read one `model_type` of transformers.

    `weights` names each of our modules or arrays in the checkpoint. `{}` stands for a layer's number, and
    several names are joined side by side.
    """

    keys: Mapping[str, str]  # a field of `BertConfig`, and its key in config.json
    defaults: Table  # for the fields that config.json leaves out, where they are not `BertConfig`'s
    required: Table  # keys of config.json, with the only value that works
    prefix: str  # before the encoder's own weights, in a checkpoint with any head
    weights: Mapping[str, str | tuple[str, ...]]
    tied: Mapping[str, str] = field(default_factory=dict)  # a second name under which a weight may be saved
    derive: Callable[[Table, Table], Table] = lambda stored, fields: {}  # fields that take a calculation


_TIED_ENCODER = {"is_decoder": False, "add_cross_attention": False, "tie_word_embeddings": True}
_SIZE_KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_length": "max_position_embeddings",
}
_BERT_EMBEDDER = {
    "embedder/words": "embeddings.word_embeddings.weight",
    "embedder/positions": "embeddings.position_embeddings.weight",
    "embedder/token_types": "embeddings.token_type_embeddings.weight",
    "embedder/norm": "embeddings.LayerNorm",
}

BERT = Family(
    keys={
        **_SIZE_KEYS,
        "token_types": "type_vocab_size",
        "layer_norm_epsilon": "layer_norm_eps",
        "hidden_dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    defaults={},
    required={**_TIED_ENCODER, "hidden_act": "gelu", "position_embedding_type": "absolute"},
    prefix="bert.",
    weights={
        **_BERT_EMBEDDER,
        "layer/attention/qkv": (
            "encoder.layer.{}.attention.self.query",
            "encoder.layer.{}.attention.self.key",
            "encoder.layer.{}.attention.self.value",
        ),
        "layer/attention/output": "encoder.layer.{}.attention.output.dense",
        "layer/attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "layer/expand": "encoder.layer.{}.intermediate.dense",
        "layer/contract": "encoder.layer.{}.output.dense",
        "layer/output_norm": "encoder.layer.{}.output.LayerNorm",
        "mlm_head/transform": "cls.predictions.transform.dense",
        "mlm_head/norm": "cls.predictions.transform.LayerNorm",
        "mlm_head/bias": "cls.predictions.bias",
    },
    tied={
        "embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
        "cls.predictions.bias": "cls.predictions.decoder.bias",
    },
)


def _positions_after_padding(stored: Table, fields: Table) -> Table:
    offset = stored.get("pad_token_id", 1) + 1
    return {"position_offset": offset, "max_length": fields["max_length"] - offset}


ROBERTA = replace(
    BERT,
    defaults={"max_length": 512},
    prefix="roberta.",
    weights={
        **BERT.weights,
        "mlm_head/transform": "lm_head.dense",
        "mlm_head/norm": "lm_head.layer_norm",
        "mlm_head/bias": "lm_head.bias",
    },
    tied={
        "embeddings.word_embeddings.weight": "lm_head.decoder.weight",
        "lm_head.bias": "lm_head.decoder.bias",
    },
    derive=_positions_after_padding,
)

XLM_ROBERTA = replace(ROBERTA, defaults={**ROBERTA.defaults, "usual_length": _USUAL_LENGTH})

DISTILBERT = Family(
    keys={
        **_SIZE_KEYS,
        "hidden_size": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={"layers": 6, "token_types": 0, "attention_output_dropout": 0.0},
    required={**_TIED_ENCODER, "activation": "gelu"},
    prefix="distilbert.",
    weights={
        **_BERT_EMBEDDER,
        "layer/attention/qkv": (
            "transformer.layer.{}.attention.q_lin",
            "transformer.layer.{}.attention.k_lin",
            "transformer.layer.{}.attention.v_lin",
        ),
        "layer/attention/output": "transformer.layer.{}.attention.out_lin",
        "layer/attention_norm": "transformer.layer.{}.sa_layer_norm",
        "layer/expand": "transformer.layer.{}.ffn.lin1",
        "layer/contract": "transformer.layer.{}.ffn.lin2",
        "layer/output_norm": "transformer.layer.{}.output_layer_norm",
        "mlm_head/transform": "vocab_transform",
        "mlm_head/norm": "vocab_layer_norm",
        "mlm_head/bias": "vocab_projector.bias",
    },
    tied={"embeddings.word_embeddings.weight": "vocab_projector.weight"},
)


def _local_and_rotary(stored: Table, fields: Table) -> Table:
    """transformers 5 writes `layer_types` and `rope_parameters`, and transformers 4 the other keys."""
    if kinds := stored.get("layer_types"):
        local_layers = [index for index, kind in enumerate(kinds) if kind == "sliding_attention"]
    else:
        period = stored.get("global_attn_every_n_layers", 3)
        local_layers = [index for index in range(fields["layers"]) if index % period]

    def base(kind: str, otherwise: float) -> float:
        rotary = (stored.get("rope_parameters") or {}).get(kind) or {}
        if rotary.get("rope_type", "default") != "default":
            raise ConfigError(f"It sets rope_type = {rotary['rope_type']!r}; only 'default' works.")
        return rotary.get("rope_theta", otherwise)

    global_base = base("full_attention", stored.get("global_rope_theta", 160_000.0))
    return {
        "local_layers": local_layers,
        "local_reach": stored.get("sliding_window") or stored.get("local_attention", 128) // 2,
        "rotary_base": global_base,
        "local_rotary_base": base(
            "sliding_attention", stored.get("local_rope_theta", 10_000.0) or global_base
        ),
    }


MODERNBERT = Family(
    keys={
        **_SIZE_KEYS,
        "layer_norm_epsilon": "norm_eps",
        "norm_bias": "norm_bias",
        "attention_bias": "attention_bias",
        "feed_forward_bias": "mlp_bias",
        "head_bias": "classifier_bias",
        "logit_bias": "decoder_bias",
        "head_activation": "classifier_activation",
        "embedding_dropout": "embedding_dropout",
        "attention_dropout": "attention_dropout",
        "attention_output_dropout": "attention_dropout",
        "intermediate_dropout": "mlp_dropout",
    },
    defaults={
        "vocab_size": 50368,
        "layers": 22,
        "intermediate_size": 1152,
        "max_length": 8192,
        "usual_length": _USUAL_LENGTH,
        "token_types": 0,
        "norm_first": True,
        "gated": True,
        "layer_norm_epsilon": 1e-5,
        "norm_bias": False,
        "attention_bias": False,
        "feed_forward_bias": False,
        "head_bias": False,
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
    },
    required={**_TIED_ENCODER, "hidden_activation": "gelu", "rope_scaling": None},
    prefix="model.",
    weights={
        "embedder/words": "embeddings.tok_embeddings.weight",
        "embedder/norm": "embeddings.norm",
        "layer/attention/qkv": "layers.{}.attn.Wqkv",
        "layer/attention/output": "layers.{}.attn.Wo",
        "layer/attention_norm": "layers.{}.attn_norm",
        "layer/expand": "layers.{}.mlp.Wi",
        "layer/contract": "layers.{}.mlp.Wo",
        "layer/output_norm": "layers.{}.mlp_norm",
        "final_norm": "final_norm",
        "mlm_head/transform": "head.dense",
        "mlm_head/norm": "head.norm",
        "mlm_head/bias": "decoder.bias",
    },
    tied={"embeddings.tok_embeddings.weight": "decoder.weight"},
    derive=_local_and_rotary,
)

FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "modernbert": MODERNBERT,
}
