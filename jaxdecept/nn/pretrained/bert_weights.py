"""Reads transformers' checkpoints into `Bert`, by their family's tables and without PyTorch."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.batch import Variables, flat, nested
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn.pretrained.bert import Bert
from jaxdecept.nn.pretrained.bert_config import BertConfig
from jaxdecept.nn.pretrained.families import FAMILIES, Family
from jaxdecept.nn.pretrained.hub import find_file, read_json, read_tensors
from jaxdecept.settings import build


class Source(NamedTuple):
    """The stored tensors that make one of our weights, side by side. Each has `shape`."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    transposed: bool


def read_bert_config(name_or_folder: str | Path) -> BertConfig:
    """The config of a Hub model or a folder, without fetching its weights."""
    return read_family(name_or_folder)[1]


def read_family(name_or_folder: str | Path) -> tuple[Family, BertConfig]:
    """The family and the config of a Hub model or a folder."""
    # Read as plain JSON: transformers' config classes import PyTorch wherever it is installed.
    path = find_file(name_or_folder, "config.json", mend="Give a text encoder that transformers saved.")
    stored = read_json(path)
    model_type = str(stored.get("model_type", "bert"))  # the oldest BERT configs do not say
    if model_type not in FAMILIES:
        raise ConfigError(
            f"'{name_or_folder}' is a {model_type} model. Choose an encoder of one of these types: "
            f"{', '.join(FAMILIES)}. One is google-bert/bert-base-uncased."
        )
    family = FAMILIES[model_type]
    for key, supported in family.required.items():
        if stored.get(key, supported) != supported:
            raise ConfigError(f"'{name_or_folder}' sets {key} = {stored[key]!r}; only {supported!r} works.")
    fields = dict(family.defaults)
    fields |= {ours: stored[theirs] for ours, theirs in family.keys.items() if theirs in stored}
    try:
        fields |= family.derive(stored, fields)
    except (ConfigError, TypeError, AttributeError, ZeroDivisionError) as error:  # JSON holds any values
        raise ConfigError(f"The config.json of '{name_or_folder}' cannot be used. {error}") from error
    return family, build(BertConfig, fields, prefix=f"{path}: ")


def load_bert(name_or_folder: str | Path, *, dtype: DTypeLike = jnp.float32) -> tuple[Bert, Variables]:
    """A pretrained encoder and its float32 variables.

    It reads BERT, RoBERTa, XLM-R, CamemBERT, DistilBERT and ModernBERT. The masked-LM head is loaded where
    the checkpoint has one. A pooler or a task's head is left out.

    Args:
        name_or_folder: A model on the Hugging Face Hub, or a folder, with config.json and safetensors.
        dtype: The type of the arithmetic.

    Raises:
        ConfigError: The checkpoint has another architecture.
        DataError: A file or a weight is missing, damaged or misshapen.
    """
    family, config = read_family(name_or_folder)
    checkpoint = _Checkpoint(name_or_folder, family)
    sources = weight_sources(family, config)
    head = {path: source for path, source in sources.items() if path.startswith("mlm_head/")}
    if not checkpoint.has_head([name for source in head.values() for name in source.names]):
        sources = {path: source for path, source in sources.items() if path not in head}
    weights = {path: checkpoint.take(source) for path, source in sources.items()}
    checkpoint.check_no_layer_left()
    return Bert(config, dtype), {"params": nested(weights)}


def weight_sources(family: Family, config: BertConfig) -> dict[str, Source]:
    """Where each of the encoder's weights is in a checkpoint, by its path among the params."""
    shapes = _shapes_with_one_layer(config)
    in_table_order = sorted(shapes, key=lambda path: list(family.weights).index(_entry(family, path)))
    layers = [("layer", f"layer_{index}", index) for index in range(config.layers)]
    parts = [
        ("embedder", "embedder", 0),
        *layers,
        ("final_norm", "final_norm", 0),
        ("mlm_head", "mlm_head", 0),
    ]
    sources = {}
    for kind, name, index in parts:
        for path in in_table_order:
            if path.startswith(kind):
                sources[path.replace(kind, name, 1)] = _source(family, path, shapes[path], index)
    if config.norm_first:
        for path, source in sources.items():
            if path.startswith("layer_0/attention_norm/"):
                sources[path] = source._replace(names=())  # `BertLayer` does not use it
    return sources


def _shapes_with_one_layer(config: BertConfig) -> dict[str, tuple[int, ...]]:
    """The shape of each weight, as the modules declare it. The one layer is named `layer`."""
    encoder = Bert(dataclasses.replace(config, layers=1))
    ids = np.ones((1, 1), np.int32)

    def initialise() -> Variables:
        return dict(encoder.init(jax.random.key(0), method=lambda bert: bert.mlm_logits(bert(ids, ids))))

    params = flat(jax.eval_shape(initialise)["params"])
    return {path.replace("layer_0/", "layer/"): x.shape for path, x in params.items()}


def _entry(family: Family, path: str) -> str:
    """The key in the family's table that covers a weight: its own path, or its module's."""
    return path if path in family.weights else path.rpartition("/")[0]


def _source(family: Family, path: str, shape: tuple[int, ...], layer: int) -> Source:
    entry = _entry(family, path)
    stored = family.weights[entry]
    names = [name.format(layer) for name in ([stored] if isinstance(stored, str) else stored)]
    if entry != path:
        names = [name + (".bias" if path.endswith("/bias") else ".weight") for name in names]
    transposed = path.endswith("/kernel") and entry != "layer/contract"  # we keep that one as PyTorch does
    outputs, *others = shape[::-1] if transposed else shape
    return Source(tuple(names), (outputs // len(names), *others), transposed)


class _Checkpoint:
    """Hands out each stored tensor once, checked against the shape that the config implies."""

    def __init__(self, name_or_folder: str | Path, family: Family) -> None:
        self.name = name_or_folder
        self.family = family
        self.tensors = {self._plain(name): tensor for name, tensor in read_tensors(name_or_folder).items()}
        for name, twin in family.tied.items():
            if twin in self.tensors:
                self.tensors.setdefault(name, self.tensors.pop(twin))

    def has_head(self, names: list[str]) -> bool:
        """Whether it has the masked-LM head. A classifier may hold a part of that, as ModernBERT's does."""
        present = [name in self.tensors for name in names]
        return all(present) if "classifier.weight" in self.tensors else any(present)

    def take(self, source: Source) -> jax.Array:
        if not source.names:
            return jnp.ones(source.shape, jnp.float32)
        parts = [self._tensor(name, source.shape) for name in source.names]
        weight = jnp.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts))
        return weight.T if source.transposed else weight

    def check_no_layer_left(self) -> None:
        layers = str(self.family.weights["layer/expand"]).partition(".")[0] + "."
        if unused := sorted(name for name in self.tensors if name.startswith(layers)):
            raise DataError(
                f"The checkpoint '{self.name}' has the weight {unused[0]}, for which its config.json "
                "leaves no place."
            )

    def _plain(self, name: str) -> str:
        name = name.removeprefix(self.family.prefix)
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))

    def _tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.tensors:
            raise DataError(f"The checkpoint '{self.name}' lacks the weight {name}.")
        tensor = self.tensors.pop(name)
        if tensor.shape != shape:
            raise DataError(
                f"In the checkpoint '{self.name}', the weight {name} has shape {tensor.shape}, "
                f"but config.json implies {shape}."
            )
        if not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise DataError(
                f"In the checkpoint '{self.name}', the weight {name} is quantised to {tensor.dtype}."
            )
        return tensor.astype(np.float32, copy=False)
