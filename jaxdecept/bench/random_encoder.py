"""A checkpoint of random weights, in transformers' layout, for any family of encoders."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import BertWordPieceTokenizer

from jaxdecept.nn.pretrained.bert_weights import read_family, weight_sources
from jaxdecept.nn.pretrained.families import FAMILIES

_SPECIAL = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"


def write_random_encoder(
    folder: Path,
    words: Sequence[str],
    *,
    model_type: str = "bert",
    layers: int = 12,
    width: int = 768,
    inner_width: int = 0,
    heads: int = 12,
    positions: int = 512,
    vocab_size: int = 0,
    dropout: float = 0.1,
    masked_lm: bool = False,
) -> Path:
    """Each of `words` is one piece, under BERT's kind of tokenizer. The default sizes are BERT-base's.

    `inner_width` is by default four times `width`, and `vocab_size` just holds the pieces.
    """
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [*_SPECIAL, *words]
    (folder / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))

    keys = FAMILIES[model_type].keys
    fields = {
        "vocab_size": vocab_size or len(pieces),
        "hidden_size": width,
        "intermediate_size": inner_width or 4 * width,
        "layers": layers,
        "heads": heads,
        "max_length": positions,
    }
    stored = {keys[name]: value for name, value in fields.items()}
    rates = {key: dropout for name, key in keys.items() if name.endswith("_dropout")}
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, **stored, **rates}))

    random = np.random.default_rng(0)
    weights = {}
    for path, source in weight_sources(*read_family(folder)).items():
        if path.startswith("mlm_head/") and not masked_lm:
            continue
        for name in source.names:
            if path.endswith("/bias"):
                weights[name] = np.zeros(source.shape, np.float32)
            else:
                noise = (2 * random.random(source.shape, np.float32) - 1) * width**-0.5
                weights[name] = noise + path.endswith("/scale")
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder
