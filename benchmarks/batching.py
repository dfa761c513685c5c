"""How the peers batch: sorted by length to predict, and padded to the longest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.case import Case

Inputs = dict[str, np.ndarray]  # any of acoustic, values and lengths


def sizes_to_try(case: Case, accelerator: bool) -> list[int]:
    """Batch sizes for prediction. On a CPU, sizes outside these were slower."""
    sizes = {"bert": [1, 2, 4], "blstm-mfcc": [64], "dnn": [512, 2048]}.get(case.kind, [256, 1024])
    return [size * factor for size in sizes for factor in (4, 16)] if accelerator else sizes


def in_order(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def by_length(lengths: np.ndarray, size: int, *, equal: bool = False) -> list[np.ndarray]:
    """Batches of neighbours in length. With `equal`, a batch holds one length and needs no padding."""
    order = np.argsort(-lengths, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if equal else [order]
    return [batch for run in runs for batch in in_order(run, size)]


def padded(
    acoustic: np.ndarray | None, sequences: Sequence[np.ndarray] | None, rows: np.ndarray, steps: int = 0
) -> Inputs:
    inputs = {} if acoustic is None else {"acoustic": acoustic[rows]}
    if sequences is not None:
        lengths, sample = np.array([len(sequences[row]) for row in rows]), sequences[0]
        values = np.zeros((len(rows), max(lengths.max(), steps), *sample.shape[1:]), sample.dtype)
        values[np.arange(values.shape[1]) < lengths[:, None]] = np.concatenate(
            [sequences[row] for row in rows]
        )
        inputs |= {"values": values, "lengths": lengths}
    return inputs


def predict_in_batches(batches: list[np.ndarray], predict: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Outputs in the order of the rows."""
    outputs = [predict(rows) for rows in batches]
    return np.concatenate([np.asarray(x) for x in outputs])[np.argsort(np.concatenate(batches))]


def training_batches(case: Case) -> list[np.ndarray]:
    """The shuffled batches that jaxdecept trained on."""
    return [rows[rows >= 0] for rows in case.arrays["batches"]]


def grouped_batches(case: Case) -> list[np.ndarray]:
    """The same rows in batches of the same size, each of neighbours in length."""
    return by_length(case.arrays["lengths"], case.facts["config"]["train"]["batch_size"])
