"""A BERT checkpoint of random weights, in transformers' layout."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import BertWordPieceTokenizer

_SPECIAL = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"


def write_random_encoder(
    folder: Path,
    words: Sequence[str],
    *,
    layers: int = 12,
    width: int = 768,
    heads: int = 12,
    positions: int = 512,
    dropout: float = 0.1,
    masked_lm: bool = False,
) -> Path:
    """Each of `words` is one piece. The default sizes are BERT-base's."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces, inner = [*_SPECIAL, *words], 4 * width
    tables = {"word": len(pieces), "position": positions, "token_type": 2}
    shapes: dict[str, tuple[int, ...]] = {
        f"embeddings.{name}_embeddings": (n, width) for name, n in tables.items()
    }
    shapes["embeddings.LayerNorm"] = (width,)
    layer: dict[str, tuple[int, ...]] = {
        **{
            f"attention.{name}": (width, width)
            for name in ("self.query", "self.key", "self.value", "output.dense")
        },
        "attention.output.LayerNorm": (width,),
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": (width,),
    }
    shapes |= {f"encoder.layer.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    if masked_lm:
        shapes["cls.predictions.transform.dense"] = width, width
        shapes["cls.predictions.transform.LayerNorm"] = (width,)

    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        noise = (2 * random.random(shape, np.float32) - 1) * width**-0.5
        weights[f"{name}.weight"] = noise + name.endswith("LayerNorm")
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    if masked_lm:
        weights["cls.predictions.bias"] = np.zeros(len(pieces), np.float32)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))
    config = {
        "model_type": "bert",
        "vocab_size": len(pieces),
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": positions,
        "hidden_dropout_prob": dropout,
        "attention_probs_dropout_prob": dropout,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
