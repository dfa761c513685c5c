"""GeMAPS's formants: the roots of a linear predictor of each 20 ms frame.

The frame is low-passed first, so the predictor is ill-conditioned, and rounding moves a formant by over 1% in
one frame of a hundred. To agree with openSMILE, every step up to the predictor rounds as openSMILE's does.
That rules out `jnp.fft` and matrix products. Arrays have the frames on their last axis.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.features.acoustic import spectra
from jaxdecept.features.acoustic.contours import ratio
from jaxdecept.features.acoustic.exact import as_samples, product

FORMANTS = 3
WINDOW = 320

_POINTS = 256  # complex ones, which hold a frame between 96 zeros on each side
_RATE = 11000
_BINS = 110  # up to 3.4 kHz
_RESAMPLED = 220
_ORDER = 11
_ROOT_STEPS = 16
_UNROLL = 5
_ANGLE = np.float32(np.pi / _POINTS)


def formants(frames: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[F, 320] levels -> [F, 3] frequencies and bandwidths in Hz, with zeros for those that are missing."""
    windowed = product(as_samples(frames), np.hamming(WINDOW).astype(np.float32)).T
    margin = _POINTS - WINDOW // 2
    sums = _autocorrelation(_resampled(*_spectrum(jnp.pad(windowed, ((margin, margin), (0, 0))))))
    # The textbook's polynomial has the opposite sign, so these are openSMILE's formants, and not the voice's.
    real, imaginary = _roots(-spectra.predictor(sums)[0])
    hertz = jnp.arctan2(imaginary, real) * (_RATE / (2 * np.pi))
    widths = jnp.abs(jnp.log(real**2 + imaginary**2)) * (_RATE / (2 * np.pi))
    kept = (hertz >= 50) & (hertz <= 5450) & jnp.isfinite(widths) & (sums[0] > 0)
    rank = jnp.sum(kept[:, None] & (hertz[:, None] < hertz), axis=0)
    chosen = kept & (rank == np.arange(FORMANTS)[:, None, None])
    return jnp.where(chosen, hertz, 0).sum(axis=1).T, jnp.where(chosen, widths, 0).sum(axis=1).T


def _spectrum(frames: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[512, F] -> the cosine and the sine sums of the first 110 bins, by a split-radix FFT."""

    def halve(
        values: tuple[jax.Array, jax.Array], level: tuple[jax.Array, ...]
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        odd, cosine, sine = level
        (real, upper_real), (imaginary, upper_imaginary) = (jnp.split(part[:, None], 2) for part in values)
        signs = np.array([[1], [-1]], np.float32)
        real += signs * jnp.where(odd, -upper_imaginary, upper_real)
        imaginary += signs * jnp.where(odd, upper_real, upper_imaginary)
        # At 45 degrees, the common factor is applied after the sum.
        diagonal = jnp.abs(cosine) == jnp.abs(sine)
        factor = jnp.where(diagonal, sine, 1)
        turned = _turned(
            real, imaginary, jnp.where(diagonal, jnp.sign(cosine), cosine), jnp.where(diagonal, 1, sine)
        )
        real, imaginary = ((factor * part).reshape(_POINTS, -1) for part in turned)
        return (real, imaginary), None

    (real, imaginary), _ = jax.lax.scan(
        halve, (frames[::2], frames[1::2]), tuple(map(jnp.asarray, _levels()))
    )

    # Each bin and its mirror image hold the transforms of the even and the odd samples. The order is
    # bit-reversed.
    places = np.array([int(f"{number:08b}"[::-1], 2) for number in range(_POINTS)])
    bins = np.arange(_BINS)
    own = places[bins]
    mirrored = places[-bins]
    circle = np.where(bins <= 64, _on_circle(bins), 1j * _on_circle(128 - bins).conj())[:, None]
    excess = _turned(
        real[own] - real[mirrored],
        imaginary[own] + imaginary[mirrored],
        0.5 - circle.imag / 2,
        circle.real / 2,
    )
    return real[own] - excess[0], imaginary[own] - excess[1]


def _turned(
    real: jax.Array, imaginary: jax.Array, cosine: jax.Array | np.ndarray, sine: jax.Array | np.ndarray
) -> tuple[jax.Array, jax.Array]:
    return product(real, cosine) - product(imaginary, sine), product(imaginary, cosine) + product(real, sine)


@functools.cache
def _levels() -> tuple[np.ndarray, ...]:
    """For each of 8 levels and 128 butterflies: whether it makes odd bins, and its two outputs' twiddles.

    A butterfly joins places p and p + 128 into 2p and 2p + 1, so the low bits of p name its sub-transform.
    """
    places = np.arange(_POINTS // 2)
    odd_parts = np.array([False])
    odd = []
    twiddles = []
    for level in range(8):
        odd.append(odd_parts[places % 2**level])
        steps = (places >> level << level) // 2
        twiddles.append(np.where(odd[-1], _twiddles(level)[:, steps], 1).T)
        odd_parts = np.column_stack([np.zeros_like(odd_parts), ~odd_parts]).ravel()
    table = np.array(twiddles, np.complex64)[..., None]
    return np.array(odd)[..., None, None], table.real, table.imag


def _twiddles(level: int) -> np.ndarray:
    """[2, 65]: a quarter circle, and three times its angles, rounded as in Ooura's FFT."""
    steps = 2 * np.arange(33)
    once = _on_circle(steps)
    thrice = np.exp(1j * (3 * _ANGLE * steps.astype(np.float32)).astype(float)).astype(np.complex64)
    thrice[32] = 1j * once[32]
    if level == 1:  # every other one is interpolated
        for row, step in ((once, 2), (thrice, 6)):
            row[1::2] = (row[:-1:2] + row[2::2]) * np.float32(0.5 / np.cos(step * np.pi / _POINTS))
    if level == 2 or level >= 4:  # small transforms reuse what is symmetric
        thrice[16] = 1j * once[16].conj()
    if level >= 4:
        once[24] = thrice[8]
        thrice[24] = 1j * once[8]
    return np.stack(
        [np.append(once, 1j * once[-2::-1].conj()), np.append(thrice, -1j * thrice[-2::-1].conj())]
    )


def _on_circle(steps: np.ndarray) -> np.ndarray:
    """Points at steps of 1/512 of a turn, from angles in float32."""
    points = np.exp(1j * (_ANGLE * steps.astype(np.float32)).astype(float))
    return np.where(steps == 64, points.real * (1 + 1j), points).astype(np.complex64)


def _resampled(cosine_sums: jax.Array, sine_sums: jax.Array) -> jax.Array:
    """[220, F] at 11 kHz, which cover the padding and only the frame's first 14 ms."""
    angles = 2 * np.pi * np.outer(np.arange(_BINS), np.arange(_RESAMPLED))[..., None] / 352

    def add_bin(total: jax.Array, terms: list[jax.Array]) -> tuple[jax.Array, None]:
        cosine_sum, sine_sum, cosine, sine = terms
        return total + product(cosine_sum, cosine) + product(sine_sum, sine), None

    terms = [cosine_sums, sine_sums, *(jnp.asarray(wave(angles), jnp.float32) for wave in (np.cos, np.sin))]
    start = jnp.zeros((_RESAMPLED, cosine_sums.shape[1]), jnp.float32)
    return jax.lax.scan(add_bin, start, terms, unroll=_UNROLL)[0] / _POINTS


def _autocorrelation(signal: jax.Array) -> jax.Array:
    """[12, F], summed from first to last."""
    padded = jnp.pad(signal, ((0, _ORDER), (0, 0)))

    def add_sample(time: jax.Array, sums: jax.Array) -> jax.Array:
        following = jax.lax.dynamic_slice_in_dim(padded, time, _ORDER + 1)
        return sums + product(following[0], following)

    return jax.lax.fori_loop(
        jnp.uint32(0), jnp.uint32(len(signal)), add_sample, jnp.zeros_like(padded[: _ORDER + 1])
    )


def _roots(coefficients: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The real and imaginary parts [P, F] of the roots of z^P + c[0] z^(P-1) + ..., by Aberth's method."""

    def inverse(z: jax.Array) -> jax.Array:
        return z.conj() * ratio(1, z.real**2 + z.imag**2)

    def improve(_: jax.Array, roots: jax.Array) -> jax.Array:
        value = jnp.ones_like(roots)
        slope = jnp.zeros_like(roots)
        for coefficient in coefficients:
            slope = slope * roots + value
            value = value * roots + coefficient
        repulsion = sum(inverse(roots - other) for other in roots)
        return roots - value * inverse(slope - value * repulsion)

    circle = 0.9 * np.exp(2j * np.pi * (np.arange(len(coefficients)) + 0.3) / len(coefficients))
    start = jnp.broadcast_to(circle.astype(np.complex64)[:, None], coefficients.shape)
    roots = jax.lax.fori_loop(0, _ROOT_STEPS, improve, start)
    return roots.real, roots.imag
