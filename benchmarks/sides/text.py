"""A tokenizer in front of PyTorch."""

import json
from collections.abc import Callable

import numpy as np

from benchmarks.case import Case, Way
from benchmarks.sides import pytorch


def encoder(case: Case) -> Callable[[list[str]], list[np.ndarray]]:
    if case.kind == "bert":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(case.folder / "model" / "tokenizer.json"))
        return lambda texts: [np.array(x.ids, np.int32) for x in tokenizer.encode_batch_fast(texts)]
    words = json.loads((case.folder / "model" / "vocabulary.json").read_bytes())["words"]
    ids = {word: number for number, word in enumerate(words)}
    return lambda texts: [
        np.array([ids.get(word, 1) for word in text.lower().split()], np.int32) for text in texts
    ]


def tokenizer_and_pytorch(case: Case) -> dict[str, Way]:
    encode = encoder(case)
    return pytorch.sorted_ways(case, pytorch.load(case), lambda: (None, encode(case.facts["texts"])))
