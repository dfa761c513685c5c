"""PyTorch: eager, compiled, and as it is usually written. On a GPU it runs in bfloat16, as jaxdecept does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import batching
from benchmarks.case import Case, Way
from benchmarks.sides.torch_models import Classifier

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
_DENSE_ROWS = 32_768 if GPU else 2048

Features = tuple[np.ndarray | None, Sequence[np.ndarray] | None]  # acoustic rows, and sequences


def load(case: Case) -> Classifier:
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # as XLA does; gradients that fade over long sequences are slow otherwise
    return Classifier(case).to(DEVICE).eval()


def precision() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=GPU)


def eager(case: Case) -> dict[str, Way]:
    return _tuned(case, load(case))


def compiled(case: Case) -> dict[str, Way]:
    model, mode = load(case), "reduce-overhead" if GPU else "default"  # the first uses CUDA graphs
    parts: Any = [model.dense]
    if case.kind == "bert":  # on a CPU the layers share one compilation; a CUDA graph must span them all
        parts = [model.encoder] if GPU else model.encoder.encoder.layer
    for part in parts:
        part.compile(mode=mode, dynamic=True if case.kind == "bert" and not case.is_training else None)
    return _tuned(case, model)


def untuned(case: Case) -> dict[str, Way]:
    """Shuffled batches of the training size, padded to the longest."""
    model = load(case)
    if model.lstm and case.kind in ("bert", "blstm-mfcc"):
        model.lstm.layout = "flipped"
    if case.is_training:
        return {"": _training(case, model, case.sequences, batching.training_batches(case))}
    batches = batching.in_order(
        np.arange(len(case.arrays["labels"])), case.facts["config"]["train"]["batch_size"]
    )
    return {"": Way(partial(predict, model, (case.arrays.get("acoustic"), case.sequences), batches))}


def _tuned(case: Case, model: Classifier) -> dict[str, Way]:
    if not case.is_training:
        return sorted_ways(case, model, lambda: (case.arrays.get("acoustic"), case.sequences))
    shuffled = batching.training_batches(case)
    if case.kind == "bert":
        return {"length-grouped": _training(case, model, _perfectly_grouped(case), shuffled)}
    if case.kind == "dnn":
        return {"": _training(case, model, None, shuffled)}
    grouped = batching.grouped_batches(case)
    ways = {}
    if case.kind == "blstm-mfcc":
        ways["length-grouped, padded"] = _training(case, model, case.sequences, grouped, "flipped")
    else:
        ways["shuffled, packed"] = _training(case, model, case.sequences, shuffled, "packed")
    # On a CPU, packed sequences as long as MFCC's train about ten times slower than padded ones.
    if GPU or case.kind != "blstm-mfcc":
        ways["length-grouped, packed"] = _training(case, model, case.sequences, grouped, "packed")
    return ways


def _perfectly_grouped(case: Case) -> list[np.ndarray]:
    """Each batch's tokens, cut again into rows of one length: the best that length grouping can do."""
    sequences = list(case.sequences or ())
    for rows in batching.training_batches(case):
        tokens = np.concatenate([sequences[row] for row in rows])
        for row, equal in zip(rows, np.resize(tokens, (len(rows), len(tokens) // len(rows))), strict=True):
            sequences[row] = equal
    return sequences


def sorted_ways(case: Case, model: Classifier, features: Callable[[], Features]) -> dict[str, Way]:
    if model.lstm and case.kind == "bert":
        model.lstm.layout = "flipped"

    def way(size: int) -> Way:
        return Way(lambda: predict_sorted(model, *features(), size))

    return {f"batches of {size}": way(size) for size in batching.sizes_to_try(case, GPU)}


def predict_sorted(
    model: Classifier, acoustic: np.ndarray | None, sequences: Sequence[np.ndarray] | None, size: int
) -> np.ndarray:
    lengths, heard = np.array([len(x) for x in sequences or (() if acoustic is None else acoustic)]), None
    if model.kind == "hybrid" and acoustic is not None and len(acoustic) > size:
        # The dense branch goes first, in large batches, so that grouping by length does not shrink them.
        with torch.inference_mode(), precision():
            blocks = torch.from_numpy(acoustic).to(DEVICE).split(_DENSE_ROWS)
            heard = torch.cat([model.hear(block).clone() for block in blocks])
    # Without padding, a CPU's LSTM takes its fast path. Long transcripts have too many lengths for that.
    equal = not GPU and model.kind != "bert" and len(set(lengths)) <= len(lengths) / 8
    batches = batching.by_length(lengths, size, equal=equal)
    return predict(model, (acoustic if heard is None else None, sequences), batches, heard)


def _on_device(features: Features, rows: np.ndarray) -> dict[str, torch.Tensor]:
    """A padded batch. Its lengths stay on the host, where packing needs them."""
    return {
        name: torch.from_numpy(x).to("cpu" if name == "lengths" else DEVICE, non_blocking=True)
        for name, x in batching.padded(*features, rows).items()
    }


def _logits(
    model: Classifier, batch: dict[str, torch.Tensor], heard: torch.Tensor | None = None
) -> list[torch.Tensor]:
    if GPU:
        torch.compiler.cudagraph_mark_step_begin()
    with precision():
        return [logits.float() for logits in model(**batch, heard=heard)]


def predict(
    model: Classifier, features: Features, batches: list[np.ndarray], heard: torch.Tensor | None = None
) -> np.ndarray:
    outputs = []
    with torch.inference_mode(), precision():  # entered once, it casts each weight once
        for rows in batches:
            logits = _logits(model, _on_device(features, rows), None if heard is None else heard[rows])
            outputs.append(logits[0].softmax(-1)[:, 1])
    return torch.cat(outputs).cpu().numpy()[np.argsort(np.concatenate(batches))]


def _training(
    case: Case,
    model: Classifier,
    sequences: Sequence[np.ndarray] | None,
    batches: list[np.ndarray],
    layout: str = "",
) -> Way:
    """An epoch, on batches that are padded and put on the device before the timing."""
    settings = case.facts["config"]["train"]
    acoustic = case.arrays.get("acoustic")
    labels = torch.from_numpy(case.arrays["labels"]).to(DEVICE)
    staged = [(_on_device((acoustic, sequences), rows), labels[rows]) for rows in batches]
    kind: Any = torch.optim.SGD if settings["optimizer"] == "sgd" else torch.optim.AdamW
    rate = settings["encoder_learning_rate" if case.kind == "bert" else "learning_rate"]
    decay = settings["weight_decay"] + 2 * settings["l2"] / len(labels)
    optimizer = kind(model.parameters(), lr=rate, weight_decay=decay, fused=True)
    shares = [1 - settings["auxiliary_weight"], settings["auxiliary_weight"]] if len(model.heads) > 1 else [1]

    def epoch() -> float:
        model.train()
        if model.lstm and layout:
            model.lstm.layout = layout
        for batch, truth in staged:
            optimizer.zero_grad()
            losses = [torch.nn.functional.cross_entropy(x, truth) for x in _logits(model, batch)]
            loss: Any = sum(share * part for share, part in zip(shares, losses, strict=True))
            loss.backward()
            if settings["clip_norm"]:
                torch.nn.utils.clip_grad_norm_(model.parameters(), settings["clip_norm"], foreach=True)
            optimizer.step()
        return loss.item()

    def before_training() -> np.ndarray:
        with torch.compiler.set_stance("force_eager"):
            return predict_sorted(model.eval(), acoustic, case.sequences, 1 if case.kind == "bert" else 64)

    return Way(epoch, before_training)
