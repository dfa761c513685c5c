"""Four simulated devices, a private cache, and the fixtures for what may be absent."""

import csv
import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def optional_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return absent(f"{name} is not installed: it comes with the peers extra")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    from jaxdecept.cli.runtime import configure_jax

    os.environ["JAXDECEPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    configure_jax()  # tests that train the same model then compile it once


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("JAXDECEPT_DATA")
    if not folder or not Path(folder).is_dir():
        absent("JAXDECEPT_DATA does not name the folder of real corpora")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return optional_module("torch")


@pytest.fixture(scope="session")
def opensmile():
    return optional_module("opensmile")


@pytest.fixture(scope="session")
def python_speech_features():
    return optional_module("python_speech_features")


@pytest.fixture(scope="session")
def small_manifest(tmp_path_factory):
    """Eighty short synthetic rows by ten speakers."""
    from jaxdecept.data import synthetic_corpus

    seconds = np.random.default_rng(0).uniform(0.05, 0.3, 80)
    path = synthetic_corpus(tmp_path_factory.mktemp("small"), rows=80, seed=1, durations=seconds)
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):  # clips so short would have one word each
        row["text"] = " ".join([row["text"]] * (1 + number % 9) + [f"w{number // 2}", f"v{number % 7}"])
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="session")
def small_corpus(small_manifest):
    import jaxdecept

    return jaxdecept.read_corpus(small_manifest)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, small_corpus):
    """A random two-layer BERT checkpoint without dropout that knows the small corpus's words."""
    from safetensors.numpy import save_file

    folder, width, inner = tmp_path_factory.mktemp("encoder"), 16, 32
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(small_corpus.texts).split()))]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = {
        "model_type": "bert",
        "vocab_size": len(words),
        "hidden_size": width,
        "intermediate_size": inner,
    }
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 32}
    config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    (folder / "config.json").write_text(json.dumps(config))

    tables = {"word": len(words), "position": 32, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings": (rows, width) for name, rows in tables.items()}
    shapes["embeddings.LayerNorm"] = (width,)
    layer = {
        f"attention.{name}": (width, width)
        for name in ("self.query", "self.key", "self.value", "output.dense")
    }
    layer |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    layer |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    shapes |= {f"encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.normal("Norm" in name, 0.2, shape) for name, shape in shapes.items()}
    weights |= {
        f"{name}.bias": np.zeros(shape[0]) for name, shape in shapes.items() if "_embeddings" not in name
    }
    save_file({name: x.astype(np.float32) for name, x in weights.items()}, folder / "model.safetensors")
    return folder
