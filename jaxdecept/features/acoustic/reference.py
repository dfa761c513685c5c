"""The reference back end: the opensmile and python_speech_features packages, on all cores.

Worker processes import this module, so it does not import JAX.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.errors import import_extra
from jaxdecept.features.acoustic.blocks import Extractor, Item, at_least, grouped

_SAMPLES_PER_TASK = 20 * SAMPLE_RATE
_HIGHEST_SAMPLE = 32767 / 32768  # the opensmile package wraps +1.0 around to -32768


@dataclass(frozen=True)
class SmileSet:
    """One of the opensmile package's sets of functionals."""

    name: str
    shortest_ms: int
    """openSMILE gives NaN for a shorter clip."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(_smile(self.name).feature_names)

    def extractor(self) -> Extractor:
        """Gives each clip's [F] functionals."""
        _smile(self.name)  # a missing package is reported before any work
        return functools.partial(_on_all_cores, self._functionals)

    def _functionals(self, samples: np.ndarray) -> np.ndarray:
        padded = at_least(samples, self.shortest_ms * SAMPLE_RATE // 1000)
        return _smile(self.name)(np.minimum(padded, _HIGHEST_SAMPLE), SAMPLE_RATE).ravel()


class SpeechFeaturesMfcc:
    """The MFCC of python_speech_features."""

    names = ("log_energy", *(f"mfcc_{order}" for order in range(1, 13)))

    def extractor(self, **sizes: int) -> Extractor:
        """Gives each clip's [T, 13] frames, of the sizes that `mfcc_framing` takes."""
        from jaxdecept.features.acoustic.mfcc import mfcc_framing

        framing = mfcc_framing(**sizes)
        mfcc = import_extra("python_speech_features", extra="opensmile").mfcc
        window = framing.window / SAMPLE_RATE
        step = framing.step / SAMPLE_RATE
        fft_size = framing.fft_size

        def compute(samples: np.ndarray) -> np.ndarray:
            return mfcc(at_least(samples, 1), SAMPLE_RATE, window, step, nfft=fft_size)

        return functools.partial(_on_all_cores, compute)


@functools.cache
def _smile(name: str) -> Any:
    opensmile = import_extra("opensmile", extra="opensmile")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Feature set .* is deprecated")  # it was asked for by name
        return opensmile.Smile(opensmile.FeatureSet[name])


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
