"""The sixteen contours of IS09: their value in each frame, their smoothing and their deltas."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.features import spectra
from jaxdecept.features.framing import Framing
from jaxdecept.features.pitch import track_pitch, voicing_and_pitch

FRAMING = Framing(window=400, step=160, keep_partial=False)
CONTOURS = (
    "pcm_RMSenergy{}",
    *(f"pcm_fftMag_mfcc{{}}[{order}]" for order in range(1, 13)),
    *("pcm_zcr{}", "voiceProb{}", "F0{}"),
)

_FFT_SIZE = 512
_FULL_SCALE = 32767


@jax.jit
def measure_frames(block: jax.Array) -> jax.Array:
    """A block of samples -> [F, 16], with the untracked pitch in the place of F0."""
    levels = jnp.trunc(jnp.clip(block * (_FULL_SCALE + 1), -_FULL_SCALE - 1, _FULL_SCALE))  # as 16-bit audio
    frames = FRAMING.split(levels)
    previous = jnp.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    window = (np.hamming(FRAMING.window) / _FULL_SCALE).astype(np.float32)
    windowed = (frames - spectra.PRE_EMPHASIS * previous) * window
    power = spectra.power_spectrum(windowed, _FFT_SIZE)

    energy = jnp.sqrt((windowed**2).mean(axis=1))
    bin_mels = spectra.hertz_to_mel(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE))
    filters = _FULL_SCALE * spectra.triangles(bin_mels, spectra.mel_edges(SAMPLE_RATE))
    cepstra = spectra.cepstral_coefficients(jnp.maximum(spectra.project(jnp.sqrt(power), filters), 1))
    return jnp.column_stack([energy, cepstra, _crossing_rate(frames), *voicing_and_pitch(power)])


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


def _crossing_rate(frames: jax.Array) -> jax.Array:
    before, here, after = frames[:, :-2], frames[:, 1:-1], frames[:, 2:]
    crosses = (before * here < 0) | ((here == 0) & (before * after <= 0))
    return _divided(crosses.sum(axis=1, dtype=jnp.float32), FRAMING.window)


def _shifted(contours: jax.Array, offset: int) -> jax.Array:
    """The frame `offset` later along axis 1: the first frame before the start, and zeros after the end."""
    length = contours.shape[1]
    if offset > 0:
        return jnp.pad(contours, ((0, 0), (0, offset), (0, 0)))[:, offset:]
    return jnp.pad(contours, ((0, 0), (-offset, 0), (0, 0)), mode="edge")[:, :length]


def _divided(values: jax.Array, divisor: int) -> jax.Array:
    """A true division. XLA would multiply by the reciprocal, which breaks ties unlike openSMILE."""
    return values / jax.lax.optimization_barrier(jnp.float32(divisor))
