"""openSMILE and python_speech_features on every core, alone and in front of PyTorch."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import soundfile

from benchmarks.case import Case, Way

_RATE = 16_000
# openSMILE's name for each set, and the samples of its longest window, to which shorter clips are padded.
_SETS = {"is09": ("IS09", 400), "is13": ("IS13", 960), "egemapsv02": ("eGeMAPSv02", 960)}


@functools.cache
def _smile(kind: str) -> Any:
    import opensmile

    return opensmile.Smile(opensmile.FeatureSet[_SETS[kind][0]])


def _statistics(path: str, kind: str = "is09") -> np.ndarray:
    samples = soundfile.read(path, dtype="float32")[0]
    if (missing := _SETS[kind][1] - len(samples)) > 0:
        samples = np.pad(samples, (0, missing))
    return _smile(kind)(samples, _RATE).ravel()  # calling it skips the pandas frames of `process_file`


def _mfcc(path: str) -> np.ndarray:
    from python_speech_features import mfcc

    samples = soundfile.read(path, dtype="float32")[0]
    return mfcc(samples, _RATE, 256 / _RATE, 100 / _RATE, nfft=512).astype(np.float32)


def _on_all_cores(compute: Callable[[str], np.ndarray], case: Case) -> Callable[[], list[np.ndarray]]:
    """The pool starts once, outside the timing, with one BLAS thread in each process."""
    import joblib  # it counts the cores that a container may use

    before = dict(os.environ)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    pool = multiprocessing.get_context("spawn").Pool(joblib.cpu_count())
    os.environ.clear()
    os.environ.update(before)
    paths = case.facts["paths"]
    return lambda: pool.map(compute, paths, max(len(paths) // (32 * joblib.cpu_count()), 1))


def opensmile_alone(case: Case) -> dict[str, Way]:
    return {"": Way(_on_all_cores(functools.partial(_statistics, kind=case.job.removesuffix("-long")), case))}


def mfcc_alone(case: Case) -> dict[str, Way]:
    return {"": Way(_on_all_cores(_mfcc, case))}


def opensmile_and_pytorch(case: Case) -> dict[str, Way]:
    extract = _on_all_cores(_statistics, case)
    from benchmarks.sides import pytorch, text

    model, encode = pytorch.load(case), text.encoder(case)
    return {
        "": Way(lambda: pytorch.predict_sorted(model, np.stack(extract()), encode(case.facts["texts"]), 256))
    }


def one_at_a_time(case: Case) -> dict[str, Way]:
    from benchmarks.sides import pytorch, text

    model, encode = pytorch.load(case), text.encoder(case)

    def predict(path: str, words: str) -> np.ndarray:
        return pytorch.predict_sorted(model, _statistics(path)[None], encode([words]), 1)

    return {"": Way(lambda: np.hstack(list(map(predict, case.facts["paths"], case.facts["texts"]))))}
