"""The forms in which checkpoints come, and the ways in which they are wrong."""

import json
import subprocess
import sys

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn.pretrained.bert_config import BertConfig
from jaxdecept.nn.pretrained.bert_weights import load_bert, read_bert_config
from jaxdecept.nn.pretrained.hub import read_tensors

SMALL = "google/bert_uncased_L-2_H-128_A-2"
CONFIG = {
    "model_type": "bert",
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 512,
}
KEY = "encoder.layer.1.attention.self.key.weight"


@pytest.fixture
def tensors():
    return read_tensors(SMALL)


@pytest.fixture(scope="module")
def expected():
    return load_bert(SMALL)[1]


def write(folder, tensors=None, **config):
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    if tensors:
        save_file(tensors, folder / "model.safetensors")
    return folder


def assert_loads_as(folder, expected):
    def same(ours, theirs):
        np.testing.assert_array_equal(ours, theirs, strict=True)

    jax.tree.map(same, load_bert(folder)[1], expected)


@pytest.mark.parametrize("prefix", ["bert.", ""])
def test_gamma_and_beta_load_with_or_without_the_prefix(tmp_path, tensors, expected, prefix):
    def rename(name):
        return (
            name.replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta")
            .replace("bert.", prefix)
        )

    assert_loads_as(write(tmp_path, {rename(name): tensor for name, tensor in tensors.items()}), expected)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_files_load_as_float32(tmp_path, tensors, expected, dtype):
    write(tmp_path, {name: tensor.astype(dtype) for name, tensor in tensors.items()})
    assert_loads_as(
        tmp_path, jax.tree.map(lambda x: np.asarray(x).astype(dtype).astype(np.float32), expected)
    )


def test_shards_load_and_a_lost_one_is_named(tmp_path, tensors, expected):
    shard_of = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_loads_as(write(tmp_path), expected)
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(DataError, match="part-1"):
        load_bert(tmp_path)


@pytest.mark.parametrize("name", [f"bert.{KEY}", "cls.predictions.transform.dense.bias"])
def test_a_missing_weight_is_named(tmp_path, tensors, name):
    del tensors[name]
    with pytest.raises(DataError, match=f"lacks the weight {name.removeprefix('bert.')}"):
        load_bert(write(tmp_path, tensors))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (np.zeros((128, 64), np.float32), r"\(128, 64\).*\(128, 128\)"),
        (np.zeros((128, 128), np.int8), "int8"),
    ],
)
def test_a_misshapen_or_quantised_weight_is_named(tmp_path, tensors, tensor, message):
    with pytest.raises(DataError, match=f"{KEY}.*{message}"):
        load_bert(write(tmp_path, tensors | {f"bert.{KEY}": tensor}))


def test_a_layer_is_not_dropped_in_silence(tmp_path, tensors):
    with pytest.raises(DataError, match=r"encoder\.layer\.1\."):
        load_bert(write(tmp_path, tensors, num_hidden_layers=1))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model_type", "deberta-v2", "deberta-v2 model.*modernbert"),
        ("hidden_act", "gelu_new", "hidden_act = 'gelu_new'"),
        ("position_embedding_type", "relative_key", "position_embedding_type"),
        ("is_decoder", True, "is_decoder"),
        ("tie_word_embeddings", False, "tie_word_embeddings"),
        ("hidden_size", "wide", "hidden_size"),
    ],
)
def test_an_unsupported_config_is_refused_by_name(tmp_path, key, value, message):
    with pytest.raises(ConfigError, match=message):
        load_bert(write(tmp_path, **{key: value}))


def test_a_config_is_read_without_weights(tmp_path):
    write(tmp_path, model_type="roberta", max_position_embeddings=514, hidden_dropout_prob=0.2)
    assert read_bert_config(tmp_path) == BertConfig(
        hidden_size=128, layers=2, heads=2, intermediate_size=512, position_offset=2, hidden_dropout=0.2
    )


def test_absent_and_damaged_files_are_named(tmp_path):
    with pytest.raises(DataError, match=r"has no config\.json"):
        load_bert(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(DataError, match="not valid JSON"):
        load_bert(tmp_path)
    with pytest.raises(DataError, match=r"has no model\.safetensors"):
        load_bert(write(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(DataError, match="damaged"):
        load_bert(tmp_path)


def test_a_name_that_cannot_be_fetched_is_explained(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="absent' is not a folder"):
        load_bert(tmp_path / "absent")

    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(DataError, match=r"(?s)some/model.*network.*no route"):
        load_bert("some/model")


def test_loading_imports_neither_pytorch_nor_transformers(tmp_path, tensors):
    write(tmp_path, {name: tensor.astype(jnp.bfloat16) for name, tensor in tensors.items()})
    script = (
        "import sys; from jaxdecept.nn import load_bert; load_bert(sys.argv[1]);"
        "assert not {'torch', 'transformers', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
