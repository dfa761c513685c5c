"""The 6,373 features of the Computational Paralinguistics Challenge, as of 2013 (IS13) and 2016, in JAX."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.features.acoustic import descriptors, functionals, peaks, spectra, subharmonics
from jaxdecept.features.acoustic.contours import (
    Contours,
    deltas,
    deltas_without_zeros,
    ratio,
    smoothed,
    smoothed_without_zeros,
    times,
    without_zeros,
)
from jaxdecept.features.acoustic.cycles import Search, perturbations
from jaxdecept.features.acoustic.descriptors import FRAMING, INCOMPLETE_FRAMES
from jaxdecept.features.acoustic.driver import Clips, StatisticalSet
from jaxdecept.features.acoustic.framing import to_levels
from jaxdecept.features.acoustic.functionals import Statistics, column_names, columns

PITCH = subharmonics.PitchRange(lowest=52, highest=620, pending=30)
SEARCH = Search(PITCH.lowest, margin=0.25)

_VOICE = (
    "F0final{}",
    "voicingFinalUnclipped{}",
    "jitterLocal{}",
    "jitterDDP{}",
    "shimmerLocal{}",
    "logHNR{}",
)
_ENERGY = ("audspec_lengthL1norm{}", "audspecRasta_lengthL1norm{}", "pcm_RMSenergy{}", "pcm_zcr{}")
_SHAPE = (
    *("fband250-650", "fband1000-4000", *(f"spectralRollOff{share}.0" for share in (25, 50, 75, 90))),
    *("spectralFlux", "spectralCentroid", "spectralEntropy", "spectralVariance", "spectralSkewness"),
    *("spectralKurtosis", "spectralSlope", "psySharpness", "spectralHarmonicity"),
)
_CEPSTRA = 14
_SPECTRAL = (
    *(f"audSpec_Rfilt{{}}[{band}]" for band in range(spectra.MEL_BANDS)),
    *(f"pcm_fftMag_{name}{{}}" for name in _SHAPE),
    *(f"mfcc{{}}[{order}]" for order in range(1, _CEPSTRA + 1)),
)

_EXTREMES = ("range", "maxPos", "minPos")
_DISTRIBUTION = (
    *("quartile1", "quartile2", "quartile3", "iqr1-2", "iqr2-3", "iqr1-3"),
    *("percentile1.0", "percentile99.0", "pctlrange0-1", "stddev", "skewness", "kurtosis"),
)
_SEGMENTS = ("meanSegLen", "maxSegLen", "minSegLen", "segLenStddev")
_TIMES = ("upleveltime25", "upleveltime50", "upleveltime75", "upleveltime90", "risetime", "leftctime")
_PREDICTION = ("lpgain", "lpc0", "lpc1", "lpc2", "lpc3", "lpc4")
_REGRESSION = ("linregc1", "linregc2", "linregerrQ", "qregc1", "qregc2", "qregc3", "qregerrQ", "centroid")
_PEAKS = (
    *("meanPeakDist", "peakDistStddev", "peakRangeAbs", "peakRangeRel", "peakMeanAbs", "peakMeanMeanDist"),
    *("peakMeanRel", "minRangeRel", "meanRisingSlope", "stddevRisingSlope"),
    *("meanFallingSlope", "stddevFallingSlope"),
)
_OF_ALL = (*_EXTREMES, *_DISTRIBUTION, *_SEGMENTS, *_TIMES, *_PREDICTION)
_OF_VOICE = (
    *("amean", "flatness", "posamean", "rqmean"),
    *(*_EXTREMES, *_REGRESSION, *_DISTRIBUTION, *_TIMES, *_PREDICTION),
)
_OF_PITCH = ("nnz", *_SEGMENTS)
_OF_SMOOTHED = ("amean", "flatness", "rqmean", *_PEAKS, *_REGRESSION)
_OF_DELTAS = ("flatness", "posamean", "rqmean", *_PEAKS)

_STAGES = ("_sma", "_sma_de")
NAMES = (
    *column_names(_ENERGY, _STAGES, _OF_ALL),
    *column_names(_SPECTRAL, _STAGES, _OF_ALL),
    *column_names(_VOICE, _STAGES, _OF_VOICE),
    *column_names(_VOICE[:1], ["_sma_ff0"], _OF_PITCH),
    *column_names(_ENERGY + _SPECTRAL, _STAGES[:1], _OF_SMOOTHED),
    *column_names(_ENERGY + _SPECTRAL, _STAGES[1:], _OF_DELTAS),
)

_PLAIN = len(_ENERGY) + len(_SPECTRAL)  # contours that keep their zeros


@jax.jit
def is13_padded(samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """IS13 as a pure function: as `is09_padded`, but [B, 6373] in the order of `feature_names("is13")`.

    `samples` are [B, S] and `lengths` [B].
    """
    return IS13.padded(samples, lengths)


@jax.jit
def compare_2016_padded(samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """ComParE 2016 as a pure function: as `is13_padded`, with the same names.

    `samples` are [B, S] and `lengths` [B].
    """
    return COMPARE_2016.padded(samples, lengths)


def measure_frames(block: jax.Array) -> jax.Array:
    """A block of samples -> [F, 71]: pitch candidates, mel bands, and contours that need no other frame."""
    levels = to_levels(block)
    power, flux = descriptors.power_and_flux(levels, slice(1, None))
    bands = descriptors.mel_bands(power)
    return jnp.column_stack(
        [
            subharmonics.candidates(levels, PITCH),
            bands,
            descriptors.auditory_spectrum(bands).mean(axis=1),
            jnp.sqrt(descriptors.mean_square(levels)),
            FRAMING.crossing_rate(levels),
            descriptors.spectral_shape(power, flux),
            descriptors.cepstra(bands, _CEPSTRA),
        ]
    )


def plain_contours(clips: Clips) -> jax.Array:
    """[T, B, 59]: the smoothed contours of energy and of the spectrum."""
    edges = np.cumsum([subharmonics.MEASURES, spectra.MEL_BANDS, 1, 2, _SHAPE.index("spectralFlux"), 1])
    _, bands, loudness, energy, before, flux, after = jnp.split(clips.measures, edges, axis=-1)
    filtered = descriptors.auditory_spectrum(descriptors.rasta(bands))
    flux = descriptors.flux_from_predecessor(flux)
    parts = [loudness, filtered.mean(axis=-1, keepdims=True), energy, filtered, before, flux, after]
    of_long_frames = np.arange(_PLAIN) == _ENERGY.index("pcm_zcr{}")
    counts = clips.counts[:, None] - np.where(of_long_frames, INCOMPLETE_FRAMES, 0)
    smooth = smoothed(jnp.concatenate(parts, axis=-1), counts)
    # The contours of energy are smoothed with frames beyond the last long one, but end with it.
    ended = times(smooth) >= clips.counts[:, None] - INCOMPLETE_FRAMES
    return jnp.where(ended & (np.arange(_PLAIN) < len(_ENERGY)), 0, smooth)


def _voice_contours(clips: Clips, is13: jax.Array | bool) -> tuple[jax.Array, jax.Array]:
    """[T, B, 6] smoothed contours of the voice, and [B, 1] frames whose pitch was settled."""
    counts = clips.counts - INCOMPLETE_FRAMES
    pitch = subharmonics.track(clips.measures[..., : subharmonics.MEASURES], counts, PITCH)
    settled = pitch.settled[:, None]
    tracked = smoothed_without_zeros(jnp.stack([pitch.hertz, pitch.voicing], axis=-1), counts[:, None])
    cycles = smoothed_without_zeros(perturbations(clips.levels, pitch.hertz, SEARCH, is13), settled)
    return jnp.concatenate([tracked, cycles], axis=-1), settled


def _summarize(clips: Clips, is13: jax.Array | bool) -> jax.Array:
    voice, settled = _voice_contours(clips, is13)
    return _describe(plain_contours(clips), voice, clips.counts[:, None], settled, is13)


def _describe(
    plain: jax.Array, voice: jax.Array, counts: jax.Array, settled: jax.Array, is13: jax.Array | bool
) -> jax.Array:
    """[B, 6373] from the smoothed contours, and from [B, 1] counts of short frames and of settled ones."""
    voiced = jnp.concatenate([voice, deltas_without_zeros(voice)], axis=-1)
    voiced, voiced_counts = without_zeros(voiced, jnp.maximum(settled - 2, 1))
    values = jnp.concatenate([plain, deltas(plain), voiced], axis=-1)

    # openSMILE takes its functionals before the last frames arrive, and so each group reads its own number.
    def frames(smooth: jax.Array, delta: jax.Array) -> Contours:
        parts = [jnp.broadcast_to(jnp.maximum(part, 1), plain.shape[1:]) for part in (smooth, delta)]
        return Contours(values, jnp.concatenate([*parts, voiced_counts], axis=-1))

    long_counts = counts - INCOMPLETE_FRAMES
    own_counts = jnp.where(np.arange(_PLAIN) < len(_ENERGY), long_counts, counts)
    spread = _distribution(frames(own_counts - 2, own_counts - 2))
    course = _course(frames(long_counts, long_counts - 2), is13)
    of_voice = {
        name: jnp.where(voiced_counts > 0, value[:, 2 * _PLAIN :], 0)
        for name, value in (spread | course).items()
    }
    pitch = Contours(voice[..., :1], settled)
    energy = len(_ENERGY)
    return jnp.concatenate(
        [
            columns(spread, _OF_ALL, slice(energy)),
            columns(spread, _OF_ALL, slice(_PLAIN, _PLAIN + energy)),
            columns(spread, _OF_ALL, slice(energy, _PLAIN)),
            columns(spread, _OF_ALL, slice(_PLAIN + energy, 2 * _PLAIN)),
            columns(of_voice, _OF_VOICE),
            columns(functionals.means(pitch) | peaks.runs(pitch, most=100), _OF_PITCH),
            columns(course, _OF_SMOOTHED, slice(_PLAIN)),
            columns(course, _OF_DELTAS, slice(_PLAIN, 2 * _PLAIN)),
        ],
        axis=1,
    )


def _distribution(x: Contours) -> Statistics:
    """The functionals that `_OF_ALL` names."""
    lowest, first, second, third, highest = functionals.percentiles(x, (1, 25, 50, 75, 99))
    statistics = functionals.extremes(x) | functionals.moments(x) | functionals.shares_of_time(x)
    statistics |= functionals.linear_prediction(x, order=5) | peaks.segments(x)
    for name in ("maxPos", "minPos"):
        statistics[name] = ratio(statistics[name], x.counts.reshape(x.shape))
    return statistics | {
        "quartile1": first,
        "quartile2": second,
        "quartile3": third,
        "iqr1-2": second - first,
        "iqr2-3": third - second,
        "iqr1-3": third - first,
        "percentile1.0": lowest,
        "percentile99.0": highest,
        "pctlrange0-1": highest - lowest,
    }


def _course(x: Contours, is13: jax.Array | bool) -> Statistics:
    """Means, peaks and regression. The edition of 2016 limits or scales those that can grow without bound."""
    statistics = functionals.means(x) | functionals.regression(x) | peaks.peaks(x)
    statistics |= x.by_clip({"amean": x.mean})
    mean = statistics["amean"]
    relative = ratio(statistics["peakMeanAbs"], mean)
    statistics["peakMeanRel"] = jnp.where(mean == 0, statistics["peakMeanAbs"], relative)

    lowest = x.limits[0].reshape(x.shape)
    spread = x.spread.reshape(x.shape)
    per_second = np.where(np.arange(x.shape[1]) < 2 * _PLAIN, 100, 1).astype(np.float32)

    def coefficient(name: str, limit: jax.Array, degree: int) -> jax.Array:
        return ratio(_softened(statistics[name], limit, limit + 0.01) * per_second**degree, spread)

    of_2016 = {
        "peakMeanRel": jnp.where(mean == 0, 20, _softened(relative, 10, 10)),
        "centroid": statistics["absCentroid"],
        "linregc1": coefficient("linregc1", spread / 10, 1),
        "qregc1": coefficient("qregc1", jnp.sqrt(spread / 10), 2),
        "qregc2": coefficient("qregc2", spread / 10, 1),
        "linregc2": ratio(statistics["linregc2"] - lowest, spread),
        "qregc3": ratio(statistics["qregc3"] - lowest, spread),
        "linregerrQ": ratio(statistics["linregerrQ"], spread**2),
        "qregerrQ": ratio(statistics["qregerrQ"], spread**2),
    }
    return statistics | {name: jnp.where(is13, statistics[name], value) for name, value in of_2016.items()}


def _softened(values: jax.Array, limit: jax.Array | float, excess: jax.Array | float) -> jax.Array:
    """Values beyond ±`limit`, squeezed into a further `excess`."""
    beyond = jnp.abs(values) - limit
    root = beyond / (jnp.sqrt(beyond + 1) + 1)  # sqrt(beyond + 1) - 1, without losing a tiny `beyond`
    return jnp.where(beyond > 0, jnp.sign(values) * (limit + excess * jnp.tanh(2 * root / excess)), values)


IS13 = StatisticalSet(
    NAMES, FRAMING, measure_frames, _summarize, cpu_rows=16, reads_samples=True, switches=(True,)
)
COMPARE_2016 = dataclasses.replace(IS13, switches=(False,))
