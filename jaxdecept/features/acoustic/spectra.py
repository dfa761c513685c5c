"""Transforms that the feature sets share. Tables are built in float64 and applied in full float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.features.acoustic.contours import ratio
from jaxdecept.features.acoustic.exact import product, reciprocal

PRE_EMPHASIS = 0.97
MEL_BANDS = 26
LIFTER = 22


def project(values: jax.Array, table: np.ndarray) -> jax.Array:
    """[F, N] @ [N, M]. Accelerators round the operands of a product unless told not to."""
    columns = table.shape[1]
    table = np.pad(table, ((0, 0), (0, -columns % 16))).astype(np.float32)  # whole vectors are quicker
    return jnp.matmul(values, table, precision=jax.lax.Precision.HIGHEST)[:, :columns]


def row_sums(values: jax.Array) -> jax.Array:
    """[F, N] -> [F]. A CPU is much quicker at this product than at a sum."""
    return jnp.matmul(values, np.ones(values.shape[1], np.float32), precision=jax.lax.Precision.HIGHEST)


def power_spectrum(frames: jax.Array) -> jax.Array:
    """[F, N] -> [F, N // 2 + 1]."""
    spectrum = jnp.fft.rfft(frames)
    return spectrum.real**2 + spectrum.imag**2


def hertz_to_mel(hertz: np.ndarray | float) -> np.ndarray:
    return 2595 * np.log10(1 + hertz / 700)


def mel_to_hertz(mel: np.ndarray) -> np.ndarray:
    return 700 * (10 ** (mel / 2595) - 1)


def mel_edges(sample_rate: int, lowest: float = 0) -> np.ndarray:
    """The corners of the triangular bands, in mel, from `lowest` Hz to half the sample rate."""
    return np.linspace(hertz_to_mel(lowest), hertz_to_mel(sample_rate / 2), MEL_BANDS + 2)


def triangles(positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[bins, bands]: band b rises from edges[b] to edges[b + 1] and falls to edges[b + 2]."""
    position, low, peak, high = positions[:, None], edges[:-2], edges[1:-1], edges[2:]
    with np.errstate(divide="ignore", invalid="ignore"):  # a side without width holds no bin
        height = np.where(position < peak, (position - low) / (peak - low), (high - position) / (high - peak))
    return np.where((low <= position) & (position < high), height, 0)


def cepstral_coefficients(logs: jax.Array, count: int = 12) -> jax.Array:
    """[F, 26] logarithms of the bands -> [F, count]: their liftered cosine transform, from order 1."""
    orders = np.arange(1, count + 1)
    cosines = np.sqrt(2 / MEL_BANDS) * np.cos(
        np.pi * np.outer(np.arange(MEL_BANDS) + 0.5, orders) / MEL_BANDS
    )
    lifter = 1 + LIFTER / 2 * np.sin(np.pi * orders / LIFTER)
    # These orders ignore a common offset. Taking it out makes silence exactly 0, not rounding noise.
    return project(logs - logs[:, :1], cosines * lifter)


def vertex(before: jax.Array, middle: jax.Array, after: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The offset from the middle, and the height, of the parabola through three evenly spaced values."""
    shift = ratio(after - before, 2 * ((middle - before) + (middle - after)))
    return shift, middle + (after - before) * shift / 4


def predictor(autocorrelation: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[P + 1, L] -> [P, L] coefficients of linear prediction and the [L] error, by Levinson and Durbin.

    This is often ill-conditioned, so it rounds at the same steps as openSMILE.
    """
    lags = jnp.arange(len(autocorrelation))

    def raise_order(order: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        coefficients, error = state
        # A negative index meets, or reaches, coefficients that are still zero.
        terms = product(coefficients, autocorrelation[order - lags])
        reflection = -reciprocal(error) * functools.reduce(jnp.add, terms)
        coefficients += product(reflection, coefficients[order - lags])
        return coefficients, error * (1 - product(reflection, reflection))

    start = jnp.zeros_like(autocorrelation).at[0].set(1)
    coefficients, error = jax.lax.fori_loop(1, len(lags), raise_order, (start, autocorrelation[0]))
    return coefficients[1:], error
