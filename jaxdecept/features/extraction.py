"""Acoustic features of waveforms and of audio files, from either back end."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxdecept.data.audio import Clip, clip_fingerprints, read_clips, to_samples
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.acoustic import reference
from jaxdecept.features.acoustic.blocks import Extractor, Item
from jaxdecept.features.acoustic.framing import Framing
from jaxdecept.features.acoustic.is09 import IS09_NAMES, stream_is09
from jaxdecept.features.acoustic.mfcc import FFT_SIZE, MFCC_NAMES, STEP, WINDOW, mfcc_framing, stream_mfcc
from jaxdecept.features.cache import FeatureCache
from jaxdecept.settings import suggest

KINDS = ("mfcc", *reference.SMILE_SETS)
BACKENDS = ("jax", "reference")

_QUIET_SECONDS = 1


def is09(waveforms: Iterable[np.ndarray], sample_rate: int, *, backend: str = "jax") -> np.ndarray:
    """[N, 384] float32 features of N waveforms, in the order of `IS09_NAMES`."""
    return _in_order(_extractor("is09", backend)(_samples(waveforms, sample_rate)), "is09")


def mfcc(
    waveforms: Iterable[np.ndarray],
    sample_rate: int,
    *,
    backend: str = "jax",
    window: int = WINDOW,
    step: int = STEP,
    fft_size: int = FFT_SIZE,
) -> list[np.ndarray]:
    """[T, 13] float32 frames of each waveform. Sizes count samples at 16 kHz; no window is cut."""
    extractor = _extractor("mfcc", backend, mfcc_framing(window, step, fft_size))
    return _in_order(extractor(_samples(waveforms, sample_rate)), "mfcc")


def extract(
    clips: Sequence[Clip], kind: str, *, backend: str = "jax", cache: bool = True, progress: bool = False
) -> Any:
    """Features of audio files in input order: [N, F] float32, or for "mfcc" a list of [T, 13].

    One `DataError` names all the bad files, after the features of the good ones have been cached.
    """
    extractor = _extractor(kind, backend)
    items = _through_cache(extractor, clips, kind, backend) if cache else _from_files(extractor, clips)
    if progress:  # shown on a terminal, once the work has taken a moment
        items = iter(
            tqdm(items, kind, len(clips), unit="clip", leave=False, delay=_QUIET_SECONDS, disable=None)
        )
    return _in_order(items, kind)


def feature_names(kind: str) -> tuple[str, ...]:
    """The names of the columns that `extract` gives for this kind."""
    _check_choice("kind of features", kind, KINDS)
    return {"is09": IS09_NAMES, "mfcc": MFCC_NAMES}.get(kind) or reference.smile_names(kind)


def _check_choice(what: str, choice: str, known: Sequence[str]) -> None:
    if choice not in known:
        raise ConfigError(f"Unknown {what} '{choice}'. {suggest(str(choice).lower(), known)}")


def _extractor(kind: str, backend: str, framing: Framing | None = None) -> Extractor:
    _check_choice("kind of features", kind, KINDS)
    _check_choice("feature back end", backend, BACKENDS)
    framing = framing or mfcc_framing()
    match kind, backend:
        case "is09", "jax":
            return stream_is09
        case "mfcc", "jax":
            return partial(stream_mfcc, framing)
        case "mfcc", "reference":
            return reference.mfcc_extractor(
                window=framing.window, step=framing.step, fft_size=framing.fft_size
            )
        case _, "reference":
            return reference.smile_extractor(kind)
    raise ConfigError(
        f"The jax back end computes is09 and mfcc, not {kind}. Use openSMILE for it: "
        'set features.backend = "reference" (in Python, backend="reference").'
    )


def _samples(waveforms: Iterable[np.ndarray], sample_rate: int) -> Iterator[Item]:
    for index, waveform in enumerate(waveforms):
        if np.ndim(waveform) == 0:
            raise DataError("Give a list of waveforms. For a single one, write [waveform].")
        try:
            yield index, to_samples(waveform, sample_rate)
        except DataError as error:
            raise DataError(f"Waveform {index}: {error}") from error


def _from_files(extractor: Extractor, clips: Sequence[Clip]) -> Iterator[Item]:
    """Features of the good clips, and only then the reader's error, which would lose those under way."""
    refusals: list[DataError] = []

    def good_clips() -> Iterator[Item]:
        try:
            yield from read_clips(clips)
        except DataError as error:
            refusals.append(error)

    yield from extractor(good_clips())
    if refusals:
        raise refusals[0]


def _through_cache(extractor: Extractor, clips: Sequence[Clip], kind: str, backend: str) -> Iterator[Item]:
    cache = FeatureCache(kind, backend, _fingerprints(clips))
    found = dict(cache.read())
    missing = [index for index in range(len(clips)) if index not in found]
    computed = _from_files(extractor, [clips[index] for index in missing])
    return chain(found.items(), cache.keep((missing[at], values) for at, values in computed))


def _fingerprints(clips: Sequence[Clip]) -> list[str | None]:
    """Each clip's fingerprint, or None if its file cannot be opened: the reader names it with the rest."""
    with suppress(DataError):
        return [*clip_fingerprints(clips)]
    if len(clips) == 1:
        return [None]
    return _fingerprints(clips[: len(clips) // 2]) + _fingerprints(clips[len(clips) // 2 :])


def _in_order(items: Iterable[Item], kind: str) -> Any:
    by_index = dict(items)
    ordered = [by_index[index] for index in range(len(by_index))]
    width = len(feature_names(kind))
    if kind == "mfcc":
        return [frames.reshape(-1, width) for frames in ordered]
    return np.array(ordered, np.float32).reshape(-1, width)
