"""Whether features, training and prediction on this machine's devices agree with its CPU's.

Kernels are chosen by the default back end, so the CPU's side runs in a process that sees no other.
"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np

import jaxdecept
from jaxdecept import features
from jaxdecept.bench.closeness import TOLERANCES, as_matrix, share_close
from jaxdecept.bench.random_encoder import write_random_encoder
from jaxdecept.data import Corpus, read_corpus, synthetic_corpus
from jaxdecept.devices import compute_dtype
from jaxdecept.errors import ConfigError

_ROWS, _CLIPS = 160, 48
_CORES_PER_WORKER = 4
_FEATURE_TOLERANCE = 0.01  # in deviations of the feature across clips
_LEAST_SHARE = 0.95  # rounding moves a peak or a pitch mark now and then
_LOSS_TOLERANCE = 0.2  # as a share of how far the CPU's loss falls

# Dropout is off, since its masks may differ between devices. The hybrid holds the DNN and the word BLSTM.
_TRAINING = {
    "train.epochs": 4,
    "train.batch_size": 16,
    "train.patience": 0,
    "features.cache": False,
    "split.validation": 0.2,
    "split.test": 0.1,
    "train.learning_rate": 3e-3,
}
_MODELS: dict[str, dict[str, Any]] = {
    "hybrid": {"model.dense.dropout": 0, "model.lstm.dropout": 0, "model.lstm.input_dropout": 0},
    "blstm-mfcc": {"model.lstm.dropout": 0},
    "bert": {"model.bert.dropout": 0, "model.bert.lstm_units": 32, "train.encoder_learning_rate": 5e-4},
}


@dataclass(frozen=True)
class Check:
    check: str
    agrees: bool
    finding: str
    seconds: float


class Trained(NamedTuple):
    run: Path
    losses: np.ndarray  # on the training part, for each epoch
    predictions: np.ndarray


def names() -> list[str]:
    """The models, and the feature sets that have a JAX back end."""
    return [*_MODELS, *filter(_has_jax_backend, features.KINDS)]


def check(chosen: Sequence[str], folder: Path) -> Iterator[Check]:
    """Compare each of the `chosen` names on synthetic data, which is written into `folder`.

    An error on the device is reported as a check that fails, and the others still run.
    """
    seconds = np.linspace(0.3, 1.0, _ROWS)
    corpus = read_corpus(synthetic_corpus(folder / "data", rows=_ROWS, seed=0, durations=seconds))
    words = sorted({word for text in corpus.texts or () for word in text.split()})
    encoder = write_random_encoder(folder / "encoder", words, layers=2, width=128, heads=2, dropout=0)
    workers = max(joblib.cpu_count() // _CORES_PER_WORKER, 1)
    cpu = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_cpu_alone)
    threads = ThreadPoolExecutor(workers)
    try:
        on_cpu = {name: cpu.submit(_compute, name, corpus, encoder, folder / "cpu") for name in chosen}
        here = {name: partial(_compute, name, corpus, encoder, folder / "here") for name in chosen}
        # Compiling takes most of the time, so the features compile while the models train.
        ahead = {name: threads.submit(here[name]).result for name in chosen if name not in _MODELS}
        for name in chosen:
            yield _compare(name, corpus, ahead.get(name, here[name]), on_cpu[name].result)
    finally:
        threads.shutdown(cancel_futures=True)
        cpu.shutdown(cancel_futures=True)


def compare_features(kind: str, found: np.ndarray, expected: np.ndarray) -> tuple[bool, str]:
    """Whether two [rows, features] matrices agree, and what was found."""
    if not np.isfinite(found).all():
        return False, "some values are not finite"
    # Linear prediction over a contour is ill-conditioned, so it differs with any change in rounding.
    stable = ["_lpc" not in name and "_lpgain" not in name for name in features.feature_names(kind)]
    share = share_close(found[:, stable], expected[:, stable], _FEATURE_TOLERANCE)
    return share >= _LEAST_SHARE, f"{share:.1%} of the values agree"


def compare_models(
    losses: np.ndarray, predictions: dict[str, np.ndarray], expected: Trained
) -> tuple[bool, str]:
    """`losses` are of training here. `predictions` are made here with the CPU's weights, by precision."""
    gap = np.abs(losses - expected.losses).max()
    fall = np.ptp(expected.losses)
    agrees = bool(gap <= _LOSS_TOLERANCE * fall)
    findings = [f"the loss falls by {fall:.3f} and differs by {gap:.3f}"]
    for precision, found in predictions.items():
        share = share_close(as_matrix(found), as_matrix(expected.predictions), TOLERANCES[precision])
        agrees = agrees and share >= _LEAST_SHARE
        findings.append(f"{share:.0%} of the predictions agree in {precision}")
    return agrees, "; ".join(findings)


def _has_jax_backend(kind: str) -> bool:
    try:
        features.extract([], kind, backend="jax", cache=False)
    except ConfigError:
        return False
    return True


def _use_cpu_alone() -> None:
    jax.config.update("jax_platforms", "cpu")  # of the helper process, which nobody else uses


def _compute(name: str, corpus: Corpus, encoder: Path, folder: Path) -> np.ndarray | Trained:
    if name not in _MODELS:
        clips = (corpus.clips or ())[-_CLIPS:]
        return as_matrix(features.extract(clips, name, backend="jax", cache=False))
    overrides = _TRAINING | _MODELS[name]
    if name == "bert":
        overrides["model.encoder"] = str(encoder)
    model = jaxdecept.train(name, corpus, folder / name, overrides=overrides)
    history = json.loads((folder / name / "metrics.json").read_bytes())["training"]["history"]
    losses = np.array([epoch["train_loss"] for epoch in history], float)
    return Trained(folder / name, losses, model.predict_proba(corpus))


def _compare(name: str, corpus: Corpus, here: Callable[[], Any], on_cpu: Callable[[], Any]) -> Check:
    started = time.perf_counter()
    try:
        found = here()
        expected = on_cpu()
        if name in _MODELS:
            predictions = {
                precision: jaxdecept.load(expected.run, {"train.precision": precision}).predict_proba(corpus)
                for precision in sorted({"float32", jnp.dtype(compute_dtype("auto")).name})
            }
            agrees, finding = compare_models(found.losses, predictions, expected)
        else:
            agrees, finding = compare_features(name, found, expected)
    except Exception as error:  # a kernel that a device lacks can fail in any way, and that is the finding
        first_line = str(error).partition("\n")[0]
        agrees, finding = False, f"{type(error).__name__}: {first_line}"
    return Check(name, agrees, finding, time.perf_counter() - started)
