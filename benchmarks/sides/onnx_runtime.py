"""ONNX Runtime, on the PyTorch models as exported. It predicts only."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import batching
from benchmarks.case import Case, Way

_GPU = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def full_precision(case: Case) -> dict[str, Way]:
    return _ways(case, _exported(case))


def int8(case: Case) -> dict[str, Way]:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(_exported(case), case.folder / "int8.onnx", ["MatMul"])
    return _ways(case, case.folder / "int8.onnx")


def _exported(case: Case) -> Path:
    path = case.folder / "model.onnx"
    if path.exists():
        return path
    import torch

    from benchmarks.sides.torch_models import Classifier

    model = Classifier(case).eval()
    if model.lstm:
        model.lstm.layout = "always packed"  # exports as an LSTM that is given each row's length
    rows = np.argsort(-case.arrays["lengths"])[[-len(case.arrays["lengths"]) // 4, -1]]
    inputs = batching.padded(case.arrays.get("acoustic"), case.sequences, rows)
    axes = {name: {0: "rows", 1: "steps"} if name == "values" else {0: "rows"} for name in inputs}
    tensors = {name: torch.from_numpy(x) for name, x in inputs.items()}
    with warnings.catch_warnings(action="ignore"):  # tracing warns of every branch on a shape
        torch.onnx.export(
            model, (), path, kwargs=tensors, input_names=list(inputs), dynamic_axes=axes, dynamo=False
        )
    return path


def _ways(case: Case, path: Path) -> dict[str, Way]:
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"] if _GPU else ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(path, providers=providers)
    main_head = [session.get_outputs()[0].name]

    def predict(rows: np.ndarray) -> np.ndarray:
        (logits,) = session.run(main_head, batching.padded(case.arrays.get("acoustic"), case.sequences, rows))
        return 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))

    def work(size: int) -> np.ndarray:
        return batching.predict_in_batches(batching.by_length(case.arrays["lengths"], size), predict)

    return {f"batches of {size}": Way(partial(work, size)) for size in batching.sizes_to_try(case, _GPU)}
