"""The extended Geneva Minimalistic Acoustic Parameter Set of 88 features, and the 62 of GeMAPS, in JAX."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.features.acoustic import descriptors, functionals, harmonics, peaks, subharmonics
from jaxdecept.features.acoustic.contours import Contours, smoothed, smoothed_without_zeros, without_zeros
from jaxdecept.features.acoustic.cycles import Search, perturbations
from jaxdecept.features.acoustic.descriptors import FRAMING, INCOMPLETE_FRAMES
from jaxdecept.features.acoustic.driver import Clips, StatisticalSet
from jaxdecept.features.acoustic.framing import to_levels
from jaxdecept.features.acoustic.functionals import column_names, columns

PITCH = subharmonics.PitchRange(lowest=55, highest=1000, pending=40)
SEARCH = Search(PITCH.lowest, margin=0.1)

_CEPSTRA = 4
_BALANCE = ("alphaRatio{}", "hammarbergIndex{}", "slope{}0-500", "slope{}500-1500")
_SPECTRAL = ("spectralFlux{}", *(f"mfcc{order}{{}}" for order in range(1, _CEPSTRA + 1)))
_VOICE = (
    *("jitterLocal", "shimmerLocaldB", "HNRdBACF", "logRelF0-H1-H2", "logRelF0-H1-A3"),
    *(
        f"F{number}{measure}"
        for number in (1, 2, 3)
        for measure in ("frequency", "bandwidth", "amplitudeLogRelF0")
    ),
)
_UNVOICED = (*_BALANCE, _SPECTRAL[0])

_MOMENTS = ("amean", "stddevNorm")
_DETAILS = (
    *(*_MOMENTS, "percentile20.0", "percentile50.0", "percentile80.0", "pctlrange0-2"),
    *("meanRisingSlope", "stddevRisingSlope", "meanFallingSlope", "stddevFallingSlope"),
)

NAMES = (
    *column_names(["F0semitoneFrom27.5Hz_sma3nz", "loudness_sma3"], [""], _DETAILS),
    *column_names(_SPECTRAL, ["_sma3"], _MOMENTS),
    *column_names([f"{name}_sma3nz" for name in _VOICE], [""], _MOMENTS),
    *column_names([f"{name}_sma3nz" for name in _BALANCE + _SPECTRAL], ["V"], _MOMENTS),
    *column_names([f"{name}_sma3nz" for name in _UNVOICED], ["UV"], ["amean"]),
    *("loudnessPeaksPerSec", "VoicedSegmentsPerSec", "MeanVoicedSegmentLengthSec"),
    *("StddevVoicedSegmentLengthSec", "MeanUnvoicedSegmentLength", "StddevUnvoicedSegmentLength"),
    "equivalentSoundLevel_dBp",
)
_ONLY_EXTENDED = ("spectralFlux", "mfcc", "F2bandwidth", "F3bandwidth", "equivalentSoundLevel")


@jax.jit
def egemapsv02_padded(samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """eGeMAPS as a pure function: as `is09_padded`, but [B, 88] as in `feature_names("egemapsv02")`.

    `samples` are [B, S] and `lengths` [B].
    """
    return EGEMAPS.padded(samples, lengths)


def measure_frames(block: jax.Array) -> jax.Array:
    """A block of samples -> [F, 24]: pitch candidates, mean square, loudness, `_BALANCE` and `_SPECTRAL`."""
    levels = to_levels(block)
    power, flux = descriptors.power_and_flux(levels, slice(160))
    bands = descriptors.mel_bands(power)
    return jnp.column_stack(
        [
            subharmonics.candidates(levels, PITCH),
            descriptors.mean_square(levels),
            descriptors.auditory_spectrum(bands).mean(axis=1),
            descriptors.spectral_balance(power),
            flux,
            descriptors.cepstra(bands, _CEPSTRA),
        ]
    )


class _Smoothed(NamedTuple):
    sparse: jax.Array  # [T, B, 29], in which zeros do not count: pitch, `_VOICE`, the voiced and the unvoiced
    dense: jax.Array  # [T, B, 6]: loudness and `_SPECTRAL`
    settled: jax.Array  # [B, 1] frames whose pitch was settled


def _contours(clips: Clips) -> _Smoothed:
    """All the smoothed contours, in the order of the names."""
    edges = np.cumsum([subharmonics.MEASURES, 1, 1, len(_BALANCE), 1])
    candidates, _, loudness, balance, flux, cepstra = jnp.split(clips.measures, edges, axis=-1)
    spectral = jnp.concatenate([descriptors.flux_from_predecessor(flux), cepstra], axis=-1)
    long_counts = clips.counts - INCOMPLETE_FRAMES
    pitch = subharmonics.track(candidates, long_counts, PITCH)
    settled = pitch.settled[:, None]
    voiced = pitch.hertz[..., None] > 0

    cycles = perturbations(clips.levels, pitch.hertz, SEARCH, is13=False)
    both = jnp.concatenate([balance, spectral], axis=-1)
    parts = [
        jnp.where(voiced, 12 * jnp.log2(pitch.hertz[..., None] / 27.5), 0),
        cycles[..., :1],
        20 * jnp.log10(1 + cycles[..., 2:3]),
        harmonics.of_voiced_frames(clips.levels, pitch.hertz),
        jnp.where(voiced, both, 0),
        jnp.where(voiced, 0, both[..., : len(_UNVOICED)]),
    ]
    sparse = jnp.concatenate(parts, axis=-1)
    column = np.arange(sparse.shape[-1])
    counts = jnp.where((column >= 1) & (column <= len(_VOICE)), settled, long_counts[:, None])
    dense = smoothed(jnp.concatenate([loudness, spectral], axis=-1), clips.counts[:, None])
    return _Smoothed(smoothed_without_zeros(sparse, counts), dense, settled)


def _summarize(clips: Clips) -> jax.Array:
    sparse, dense, settled = _contours(clips)
    counts = clips.counts[:, None]
    semitones = sparse[..., :1]
    pitch, pitch_counts = without_zeros(semitones, settled)
    pitch_and_loudness = jnp.concatenate([pitch, dense[..., :1]], axis=-1)
    details = _details(Contours(pitch_and_loudness, jnp.concatenate([pitch_counts, counts], axis=-1)))
    energy = clips.measures[..., subharmonics.MEASURES, None]
    of_dense = functionals.moments(Contours(jnp.concatenate([dense[..., 1:], energy], axis=-1), counts))
    of_sparse = functionals.moments_without_zeros(Contours(sparse, settled))
    runs = peaks.runs(Contours(jnp.concatenate([semitones, semitones == 0], axis=-1), settled), most=1000)
    return jnp.column_stack(
        [
            columns(details, _DETAILS),
            columns(of_dense, _MOMENTS, slice(-1)),
            columns(of_sparse, _MOMENTS, slice(1, -len(_UNVOICED))),
            of_sparse["amean"][:, -len(_UNVOICED) :],
            details["peaksPerSec"][:, 1],
            runs["segmentsPerSec"][:, 0],
            columns(runs, ["meanSegLen", "segLenStddev"]),
            10 * jnp.log10(jnp.maximum(of_dense["amean"][:, -1], 1e-12)),
        ]
    )


def _details(x: Contours) -> functionals.Statistics:
    low, middle, high = functionals.percentiles(x, (20, 50, 80))
    named = {
        "percentile20.0": low,
        "percentile50.0": middle,
        "percentile80.0": high,
        "pctlrange0-2": high - low,
    }
    return named | functionals.moments(x) | peaks.peaks(x)


EGEMAPS = StatisticalSet(NAMES, FRAMING, measure_frames, _summarize, cpu_rows=32, reads_samples=True)
GEMAPS = dataclasses.replace(EGEMAPS, left_out=_ONLY_EXTENDED)
