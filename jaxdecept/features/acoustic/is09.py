"""The 384 features of the INTERSPEECH 2009 Emotion Challenge, in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic import functionals, spectra
from jaxdecept.features.acoustic.contours import Contours, deltas, smoothed
from jaxdecept.features.acoustic.driver import Clips, StatisticalSet
from jaxdecept.features.acoustic.framing import FULL_SCALE, Framing, to_levels
from jaxdecept.features.acoustic.pitch import periodicity, track_pitch

FRAMING = Framing(window=400, step=160, fft_size=512, keep_partial=False)
CONTOURS = (
    "pcm_RMSenergy{}",
    *(f"pcm_fftMag_mfcc{{}}[{order}]" for order in range(1, 13)),
    *("pcm_zcr{}", "voiceProb{}", "F0{}"),
)
STATISTICS = (
    *("max", "min", "range", "maxPos", "minPos", "amean"),
    *("linregc1", "linregc2", "linregerrQ", "stddev", "skewness", "kurtosis"),
)
IS09_NAMES = functionals.column_names(CONTOURS, ("_sma", "_sma_de"), STATISTICS)


@jax.jit
def is09_padded(samples: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """IS09 as a pure function.

    Args:
        samples: [B, S] at 16 kHz, as floats within ±1 or as signed integers.
        lengths: [B], the samples that each row holds. What follows them is ignored.

    Returns:
        [B, 384] float32, in the order of `IS09_NAMES`.

    Raises:
        DataError: The shapes or the type of the samples are wrong.
    """
    return IS09.padded(samples, lengths)


def _measure_frames(block: jax.Array) -> jax.Array:
    """A block of samples -> [F, 16], with the untracked pitch in the place of F0."""
    levels = to_levels(block)
    power = spectra.power_spectrum(_emphasized_frames(levels))
    bin_mels = spectra.hertz_to_mel(np.fft.rfftfreq(FRAMING.fft_size, 1 / SAMPLE_RATE))
    filters = FULL_SCALE * spectra.triangles(bin_mels, spectra.mel_edges(SAMPLE_RATE))
    bands = jnp.maximum(spectra.project(jnp.sqrt(power), filters), 1)
    cepstra = spectra.cepstral_coefficients(jnp.log(bands))
    energy, voicing, pitch = periodicity(power)
    return jnp.column_stack(
        [jnp.sqrt(energy / FRAMING.window), cepstra, FRAMING.crossing_rate(levels), voicing, pitch]
    )


def _summarize(clips: Clips) -> jax.Array:
    """[T, B, 16] frame measures -> [B, 384]."""
    pitch = track_pitch(clips.measures[..., -1], clips.counts)
    measures = clips.measures.at[..., -1].set(pitch)
    counts = clips.counts[:, None]
    smooth = smoothed(measures, counts)
    # openSMILE's statistics leave out the last two frames, whose deltas are incomplete.
    return describe(Contours(jnp.concatenate([smooth, deltas(smooth)], axis=-1), jnp.maximum(counts - 2, 1)))


def describe(contours: Contours) -> jax.Array:
    """[B, 12 C]: the `STATISTICS` of each contour."""
    values = functionals.extremes(contours) | functionals.moments(contours) | functionals.regression(contours)
    return functionals.columns(values, STATISTICS)


def _emphasized_frames(levels: jax.Array) -> jax.Array:
    """[F, 512] frames, pre-emphasized and windowed. A frame's first sample is its own predecessor."""
    taper = np.hamming(FRAMING.window) / FULL_SCALE
    rest = FRAMING.split(levels, taper[1:], offset=1) - FRAMING.split(
        levels, spectra.PRE_EMPHASIS * taper[1:]
    )
    first = FRAMING.by_step(levels)[: len(rest), :1] * float((1 - spectra.PRE_EMPHASIS) * taper[0])
    # The first sample goes last, to save shifting the rest: a rotation does not change the power spectrum.
    return jnp.where(np.arange(FRAMING.fft_size) == FRAMING.fft_size - 1, first, rest)


IS09 = StatisticalSet(IS09_NAMES, FRAMING, _measure_frames, _summarize, cpu_rows=32)
