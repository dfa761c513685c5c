"""PyTorch loops over masked variants, and over the 48 places of a GAN's samples."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from benchmarks import batching
from benchmarks.case import Case, Way
from benchmarks.sides import pytorch

_LENGTH, _TOP_K, _SPECIAL = 48, 100, 5
_START, _END, _MASK = 2, 3, 4  # in the random encoder's vocabulary


def _variants(case: Case) -> Callable[[], pytorch.Features]:
    tokenizer = Tokenizer.from_file(str(case.folder / "model" / "tokenizer.json"))

    def encode() -> pytorch.Features:
        texts = [
            (np.array(x.ids, np.int32), *np.array(x.offsets).T)
            for x in tokenizer.encode_batch(case.facts["texts"])
        ]
        masked = []
        for row, spans in case.facts["variants"]:
            (ids, starts, ends), (firsts, lasts) = texts[row], np.reshape(spans, (-1, 2)).T[..., None]
            masked.append(np.where(((starts < lasts) & (ends > firsts)).any(0), _MASK, ids))
        return None, masked

    return encode


def sorted_variants(case: Case) -> dict[str, Way]:
    return pytorch.sorted_ways(case, pytorch.load(case), _variants(case))


def padded_variants(case: Case) -> dict[str, Way]:
    """Batches of 8 in the variants' own order, padded to the longest."""
    model, encode = pytorch.load(case), _variants(case)
    assert model.lstm is not None
    model.lstm.layout = "flipped"
    batches = batching.in_order(np.arange(case.facts["count"]), 8)
    return {"": Way(lambda: pytorch.predict(model, encode(), batches))}


def _sampling(case: Case, *, head_everywhere: bool) -> dict[str, Way]:
    folder, count = case.facts["config"]["model"]["encoder"], case.facts["count"]
    model: Any = transformers.BertForMaskedLM.from_pretrained(folder)
    model, rows = model.to(pytorch.DEVICE).eval(), torch.arange(count, device=pytorch.DEVICE)
    blank = torch.tensor([[_START, *[_MASK] * (1 + _LENGTH), _END]] * count, device=pytorch.DEVICE)

    def scores(ids: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        if head_everywhere:
            return model(ids).logits[rows, places].float()
        return model.cls(model.bert(ids).last_hidden_state[rows, places]).float()

    def sample() -> np.ndarray:
        ids = blank.clone()
        ids[:, 1] = torch.randint(_SPECIAL, model.config.vocab_size, (count,))
        for places in 2 + torch.rand(_LENGTH, count, device=pytorch.DEVICE).argsort(0):
            best, choices = scores(ids, places)[:, _SPECIAL:].topk(_TOP_K)
            ids[rows, places] = _SPECIAL + choices[rows, torch.multinomial(best.softmax(1), 1)[:, 0]]
        return ids.cpu().numpy()

    def inferring(work: Callable[[], np.ndarray]) -> np.ndarray:
        with torch.inference_mode(), pytorch.precision():
            return work()

    def first_scores() -> np.ndarray:
        return scores(blank, 2 + rows % _LENGTH)[:, -100:].cpu().numpy()

    return {"": Way(partial(inferring, sample), partial(inferring, first_scores))}


def sampling(case: Case) -> dict[str, Way]:
    """The vocabulary head reads the chosen places alone, as jaxdecept's does."""
    return _sampling(case, head_everywhere=False)


def usual_sampling(case: Case) -> dict[str, Way]:
    """A batched loop over transformers' masked-LM model as it comes."""
    return _sampling(case, head_everywhere=True)
