"""Acoustic features of waveforms and of audio files, from either back end."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxdecept.data.audio import Clip, clip_fingerprints, read_clips, to_samples
from jaxdecept.errors import DataError
from jaxdecept.features.acoustic.blocks import Extractor, Item
from jaxdecept.features.acoustic.mfcc import FFT_SIZE, STEP, WINDOW
from jaxdecept.features.cache import FeatureCache
from jaxdecept.features.sets import FeatureSet, feature_set

_QUIET_SECONDS = 1


def is09(waveforms: Iterable[np.ndarray], sample_rate: int, *, backend: str = "jax") -> np.ndarray:
    """[N, 384] float32 features of N waveforms, in the order of `IS09_NAMES`.

    `sample_rate` and the forms of `waveforms` are as in `to_samples`, and `backend` is "jax" or "reference".
    Raises `DataError`, naming a waveform that cannot be used.
    """
    chosen = feature_set("is09")
    return _in_order(chosen.extractor(backend)(_samples(waveforms, sample_rate)), chosen)


def mfcc(
    waveforms: Iterable[np.ndarray],
    sample_rate: int,
    *,
    backend: str = "jax",
    window: int = WINDOW,
    step: int = STEP,
    fft_size: int = FFT_SIZE,
) -> list[np.ndarray]:
    """[T, 13] float32 frames of each waveform. Sizes count samples at 16 kHz; no window is cut.

    The sizes are `window`, `step` and `fft_size`. `waveforms`, `sample_rate`, `backend` and the errors are as
    in `is09`.
    """
    chosen = feature_set("mfcc")
    extractor = chosen.extractor(backend, window=window, step=step, fft_size=fft_size)
    return _in_order(extractor(_samples(waveforms, sample_rate)), chosen)


def extract(
    clips: Sequence[Clip],
    kind: str,
    *,
    backend: str | None = None,
    cache: bool = True,
    progress: bool = False,
) -> Any:
    """Features of audio files, in input order.

    Args:
        clips: The files, or parts of them.
        kind: One of `KINDS`.
        backend: "jax" or "reference". The default is "jax" for the kinds that it computes.
        cache: Whether to read and write the feature cache.
        progress: Whether to show a bar on a terminal, once the work has taken a moment.

    Returns:
        [N, F] float32 in the order of `feature_names(kind)`, or for "mfcc" a list of [T, 13].

    Raises:
        ConfigError: The kind or the back end is unknown, or that back end lacks the kind.
        DataError: It names all the bad files, after the features of the good ones have been cached.
    """
    chosen = feature_set(kind)
    if backend is None:
        backend = chosen.default_backend
    extractor = chosen.extractor(backend)
    if cache:
        store = FeatureCache(kind, backend, _fingerprints(clips), version=chosen.version)
        items = _through_cache(extractor, clips, store)
    else:
        items = _from_files(extractor, clips)
    if progress:
        items = iter(
            tqdm(items, kind, len(clips), unit="clip", leave=False, delay=_QUIET_SECONDS, disable=None)
        )
    return _in_order(items, chosen)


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


def _through_cache(extractor: Extractor, clips: Sequence[Clip], cache: FeatureCache) -> Iterator[Item]:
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


def _in_order(items: Iterable[Item], chosen: FeatureSet) -> Any:
    by_index = dict(items)
    ordered = [by_index[index] for index in range(len(by_index))]
    width = len(chosen.names)
    if chosen.per_frame:
        return [frames.reshape(-1, width) for frames in ordered]
    return np.array(ordered, np.float32).reshape(-1, width)
