"""The sixteen contours of IS09: their value in each frame, their smoothing and their deltas."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.framing import Framing
from jaxdecept.features.acoustic.pitch import periodicity, track_pitch

FRAMING = Framing(window=400, step=160, fft_size=512, keep_partial=False)
CONTOURS = (
    "pcm_RMSenergy{}",
    *(f"pcm_fftMag_mfcc{{}}[{order}]" for order in range(1, 13)),
    *("pcm_zcr{}", "voiceProb{}", "F0{}"),
)

_FULL_SCALE = 32767


def measure_frames(block: jax.Array) -> jax.Array:
    """A block of samples -> [F, 16], with the untracked pitch in the place of F0."""
    levels = jnp.trunc(jnp.clip(block * (_FULL_SCALE + 1), -_FULL_SCALE - 1, _FULL_SCALE))  # as 16-bit audio
    power = spectra.power_spectrum(_emphasized_frames(levels))
    bin_mels = spectra.hertz_to_mel(np.fft.rfftfreq(FRAMING.fft_size, 1 / SAMPLE_RATE))
    filters = _FULL_SCALE * spectra.triangles(bin_mels, spectra.mel_edges(SAMPLE_RATE))
    bands = jnp.maximum(spectra.project(jnp.sqrt(power), filters), 1)
    cepstra = spectra.cepstral_coefficients(jnp.log(bands))
    energy, voicing, pitch = periodicity(power)
    return jnp.column_stack(
        [jnp.sqrt(energy / FRAMING.window), cepstra, _crossing_rate(levels), voicing, pitch]
    )


def smooth_and_differentiate(measures: jax.Array, counts: jax.Array) -> jax.Array:
    """[B, T, 16] frame measures -> [B, T, 32]. Only frames before max(counts - 2, 1) are meaningful."""
    real = (jnp.arange(measures.shape[1]) < counts[:, None])[..., None]
    measures = jnp.concatenate([measures[..., :-1], track_pitch(measures[..., -1])[..., None]], axis=-1)
    measures = jnp.where(real, measures, 0)
    # The last frame is its own successor, except that openSMILE puts zeros after a clip of one frame.
    repeats = (jnp.arange(measures.shape[1]) == counts[:, None] - 1) & (counts[:, None] > 1)
    following = jnp.where(repeats[..., None], measures, _shifted(measures, 1))
    smooth = jnp.where(real, _divided(measures + _shifted(measures, -1) + following, 3), 0)
    near, far = (_shifted(smooth, reach) - _shifted(smooth, -reach) for reach in (1, 2))
    return jnp.concatenate([smooth, _divided(near + 2 * far, 10)], axis=-1)


def _emphasized_frames(levels: jax.Array) -> jax.Array:
    """[F, 512] frames, pre-emphasized and windowed. A frame's first sample is its own predecessor."""
    taper = np.hamming(FRAMING.window) / _FULL_SCALE
    rest = FRAMING.split(levels, taper[1:], offset=1) - FRAMING.split(
        levels, spectra.PRE_EMPHASIS * taper[1:]
    )
    first = _by_step(levels)[: len(rest), :1] * float((1 - spectra.PRE_EMPHASIS) * taper[0])
    # The first sample goes last, to save shifting the rest: a rotation does not change the power spectrum.
    return jnp.where(np.arange(FRAMING.fft_size) == FRAMING.fft_size - 1, first, rest)


def _crossing_rate(levels: jax.Array) -> jax.Array:
    """[F] from a block. A frame's first and last samples lack a neighbour, and are not counted."""
    before, here, after = levels[:-2], levels[1:-1], levels[2:]
    crosses = _by_step((before * here < 0) | ((here == 0) & (before * after <= 0))).astype(jnp.float32)
    # A frame is two whole steps and the start of a third, so each sample is examined only once.
    whole, start = crosses.sum(axis=1), crosses[:, : FRAMING.window - 2 - 2 * FRAMING.step].sum(axis=1)
    return _divided(whole[:-3] + whole[1:-2] + start[2:-1], FRAMING.window)


def _by_step(block: jax.Array) -> jax.Array:
    """[F + 3, 160]: the whole steps of a block."""
    return block[: len(block) // FRAMING.step * FRAMING.step].reshape(-1, FRAMING.step)


def _shifted(contours: jax.Array, offset: int) -> jax.Array:
    """The frame `offset` later along axis 1: the first frame before the start, and zeros after the end."""
    length = contours.shape[1]
    if offset > 0:
        return jnp.pad(contours, ((0, 0), (0, offset), (0, 0)))[:, offset:]
    return jnp.pad(contours, ((0, 0), (-offset, 0), (0, 0)), mode="edge")[:, :length]


def _divided(values: jax.Array, divisor: int) -> jax.Array:
    """A true division. XLA would multiply by the reciprocal, which breaks ties unlike openSMILE."""
    return values / jax.lax.optimization_barrier(jnp.full_like(values, divisor))
