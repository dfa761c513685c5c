"""The reference back end: the opensmile and python_speech_features packages, on all cores.

Worker processes import this module, so it does not import JAX.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.errors import import_extra
from jaxdecept.features.acoustic.blocks import Extractor, Item, at_least, grouped


class SmileSet(NamedTuple):
    name: str
    shortest_ms: int
    """openSMILE gives NaN for a shorter clip."""


SMILE_SETS = {
    smile_set.name.lower(): smile_set
    for smile_set in (
        SmileSet("IS09", 25),
        *(SmileSet(name, 70) for name in ("IS10", "IS11", "IS12")),
        *(SmileSet(name, 60) for name in ("IS13", "ComParE_2016", "GeMAPSv01a", "GeMAPSv01b")),
        *(SmileSet(name, 60) for name in ("eGeMAPSv01a", "eGeMAPSv01b", "eGeMAPSv02")),
        SmileSet("emobase", 40),
    )
}

_SAMPLES_PER_TASK = 20 * SAMPLE_RATE
_HIGHEST_SAMPLE = 32767 / 32768  # the opensmile package wraps +1.0 around to -32768


def smile_names(kind: str) -> tuple[str, ...]:
    return tuple(_smile(kind).feature_names)


def smile_extractor(kind: str) -> Extractor:
    """Gives each clip's [F] functionals."""
    _smile(kind)  # a missing package is reported before any work
    return functools.partial(_on_all_cores, functools.partial(_smile_functionals, kind))


def mfcc_extractor(*, window: int, step: int, fft_size: int) -> Extractor:
    """Gives each clip's [T, 13] frames."""
    mfcc = import_extra("python_speech_features", extra="opensmile").mfcc

    def compute(samples: np.ndarray) -> np.ndarray:
        return mfcc(
            at_least(samples, 1), SAMPLE_RATE, window / SAMPLE_RATE, step / SAMPLE_RATE, nfft=fft_size
        )

    return functools.partial(_on_all_cores, compute)


@functools.cache
def _smile(kind: str) -> Any:
    opensmile = import_extra("opensmile", extra="opensmile")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Feature set .* is deprecated")  # it was asked for by name
        return opensmile.Smile(opensmile.FeatureSet[SMILE_SETS[kind].name])


def _smile_functionals(kind: str, samples: np.ndarray) -> np.ndarray:
    padded = at_least(samples, SMILE_SETS[kind].shortest_ms * SAMPLE_RATE // 1000)
    return _smile(kind)(np.minimum(padded, _HIGHEST_SAMPLE), SAMPLE_RATE).ravel()


def _on_all_cores(compute: Callable[[np.ndarray], np.ndarray], clips: Iterable[Item]) -> Iterator[Item]:
    # joblib starts fresh interpreters: it neither forks a process that runs JAX nor reruns the user's script.
    import joblib

    groups = grouped(clips, _SAMPLES_PER_TASK)
    first_groups = list(islice(groups, 2))
    workers = -1 if len(first_groups) > 1 else 1  # one task is done sooner than a process starts
    parallel = joblib.Parallel(workers, backend="loky", return_as="generator", batch_size=1, max_nbytes=None)
    for results in parallel(
        joblib.delayed(_run_task)(compute, group) for group in chain(first_groups, groups)
    ):
        yield from results


def _run_task(compute: Callable[[np.ndarray], np.ndarray], group: list[Item]) -> list[Item]:
    return [(index, compute(samples).astype(np.float32)) for index, samples in group]
