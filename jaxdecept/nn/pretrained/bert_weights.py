"""Maps transformers' BERT and RoBERTa checkpoints onto `Bert`, without PyTorch."""

import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn.pretrained.bert import Bert, BertConfig
from jaxdecept.nn.pretrained.hub import find_file, read_json, read_tensors
from jaxdecept.settings import build

_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_length": "max_position_embeddings",
    "token_types": "type_vocab_size",
    "layer_norm_epsilon": "layer_norm_eps",
    "hidden_dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}
_ONLY_SUPPORTED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}
# The masked-LM head's dense layer, layer norm and bias, in BERT and in RoBERTa.
_HEAD_NAMES = {
    "cls.predictions.": ("transform.dense", "transform.LayerNorm", "bias"),
    "lm_head.": ("dense", "layer_norm", "bias"),
}


def read_bert_config(name_or_folder: str | Path) -> BertConfig:
    """The config of a Hub model or a folder, without fetching its weights."""
    # Read as plain JSON: transformers' config classes import PyTorch wherever it is installed.
    path = find_file(name_or_folder, "config.json", mend="Give a BERT or RoBERTa checkpoint of transformers.")
    stored = read_json(path)
    architecture = stored.get("model_type", "bert")  # the oldest BERT configs do not say
    if architecture not in ("bert", "roberta"):
        raise ConfigError(
            f"'{name_or_folder}' is a {architecture} model. Only bert and roberta checkpoints load, "
            "such as google-bert/bert-base-uncased and FacebookAI/roberta-base."
        )
    for key, supported in _ONLY_SUPPORTED.items():
        if stored.get(key, supported) != supported:
            raise ConfigError(f"'{name_or_folder}' sets {key} = {stored[key]!r}; only {supported!r} works.")
    table = {ours: stored[theirs] for ours, theirs in _CONFIG_KEYS.items() if theirs in stored}
    if architecture == "roberta":
        table["position_offset"] = stored.get("pad_token_id", 1) + 1
        table["max_length"] = table.get("max_length", BertConfig.max_length) - table["position_offset"]
    return build(BertConfig, table, prefix=f"{path}: ")


def load_bert(name_or_folder: str | Path, *, dtype: DTypeLike = jnp.float32) -> tuple[Bert, dict[str, Any]]:
    """A pretrained encoder and its float32 variables, from a Hub name or a folder.

    The masked-LM head is loaded where the checkpoint has one. A pooler or a task's head is left out.

    `name_or_folder` holds safetensors, and `dtype` is that of the arithmetic. Raises a `JaxdeceptError` for
    another architecture, and for a weight that is missing or misshapen.
    """
    config = read_bert_config(name_or_folder)
    weights = _Weights(name_or_folder, config)
    params = {"embedder": weights.embedder()}
    params |= {f"layer_{index}": weights.layer(index) for index in range(config.layers)}
    if head := weights.mlm_head():
        params["mlm_head"] = head
    weights.check_none_left()
    return Bert(config, dtype), {"params": params}


def _plain_name(name: str) -> str:
    name = re.sub(r"^(bert|roberta)\.", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


class _Weights:
    """Hands out each stored tensor once, checked against the shape that the config implies."""

    def __init__(self, source: str | Path, config: BertConfig) -> None:
        self.source = source
        self.config = config
        self.tensors = {_plain_name(name): tensor for name, tensor in read_tensors(source).items()}

    def take(self, name: str, *shape: int) -> jax.Array:
        if name not in self.tensors:
            raise DataError(f"The checkpoint '{self.source}' lacks the weight {name}.")
        tensor = self.tensors.pop(name)
        if tensor.shape != shape:
            raise DataError(
                f"In the checkpoint '{self.source}', the weight {name} has shape {tensor.shape}, "
                f"but config.json implies {shape}."
            )
        if not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise DataError(
                f"In the checkpoint '{self.source}', the weight {name} is quantised to {tensor.dtype}."
            )
        return jnp.asarray(tensor.astype(np.float32, copy=False))

    def dense(self, name: str, inputs: int, outputs: int) -> dict[str, jax.Array]:
        return {
            "kernel": self.take(f"{name}.weight", outputs, inputs).T,
            "bias": self.take(f"{name}.bias", outputs),
        }

    def norm(self, name: str) -> dict[str, jax.Array]:
        width = self.config.hidden_size
        return {"scale": self.take(f"{name}.weight", width), "bias": self.take(f"{name}.bias", width)}

    def embedder(self) -> dict[str, Any]:
        config = self.config

        def table(name: str, rows: int) -> jax.Array:
            return self.take(f"embeddings.{name}_embeddings.weight", rows, config.hidden_size)

        return {
            "words": table("word", config.vocab_size),
            "positions": table("position", config.position_offset + config.max_length),
            "token_types": table("token_type", config.token_types),
            "norm": self.norm("embeddings.LayerNorm"),
        }

    def layer(self, index: int) -> dict[str, Any]:
        name = f"encoder.layer.{index}"
        width, inner = self.config.hidden_size, self.config.intermediate_size
        qkv = [
            self.dense(f"{name}.attention.self.{part}", width, width) for part in ("query", "key", "value")
        ]
        return {
            "attention": {
                "qkv": jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *qkv),
                "output": self.dense(f"{name}.attention.output.dense", width, width),
            },
            "attention_norm": self.norm(f"{name}.attention.output.LayerNorm"),
            "expand": self.dense(f"{name}.intermediate.dense", width, inner),
            "contract": {
                "kernel": self.take(f"{name}.output.dense.weight", width, inner),
                "bias": self.take(f"{name}.output.dense.bias", width),
            },
            "output_norm": self.norm(f"{name}.output.LayerNorm"),
        }

    def mlm_head(self) -> dict[str, Any] | None:
        width = self.config.hidden_size
        for prefix, (dense, norm, bias) in _HEAD_NAMES.items():
            if any(name.startswith(prefix) for name in self.tensors):
                return {
                    "transform": self.dense(prefix + dense, width, width),
                    "norm": self.norm(prefix + norm),
                    "bias": self.take(prefix + bias, self.config.vocab_size),
                }
        return None

    def check_none_left(self) -> None:
        if unused := sorted(name for name in self.tensors if name.startswith("encoder.")):
            raise DataError(
                f"The checkpoint '{self.source}' has the weight {unused[0]}, for which its config.json "
                "leaves no place."
            )
