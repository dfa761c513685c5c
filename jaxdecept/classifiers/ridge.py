"""Ridge regression on standardised features, for several penalties and several sets of rows at once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.devices import in_full_precision

_MOST_ROWS_FOR_GRAM = 16_000  # past this, the rows' inner products cost more than they save
_TOLERANCE = 1e-4
_MOST_STEPS = 500
_LEAST_DEVIATION = 0.05  # of the mean one: a feature that hardly varies here must not explode on new text


class Ridges(NamedTuple):
    scores: np.ndarray  # [sets, penalties, N] of every row, fitted or not
    kernels: np.ndarray  # [penalties, F] on features as they were given, from the first set
    biases: np.ndarray  # [penalties]


def fit_ridges(x: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalties: np.ndarray) -> Ridges:
    """Fit `targets` [N] from `x` [N, F], under each of the `penalties` and each set of `weights` [sets, N].

    A weight of 0 holds a row out. The first set gives the features' means and the intercept for all.
    Rows are scaled to a mean squared length of about 1, so a penalty means the same for any F.
    """
    arrays = (np.asarray(each, np.float32) for each in (targets, weights, penalties))
    return Ridges(*jax.device_get(_fit(x, *arrays, by_gram=len(x) <= _MOST_ROWS_FOR_GRAM)))


@functools.partial(jax.jit, static_argnames="by_gram")
@in_full_precision
def _fit(
    x: jax.Array, targets: jax.Array, weights: jax.Array, penalties: jax.Array, *, by_gram: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """It solves for a coefficient of each row, since features usually outnumber rows."""
    shares = weights[0] / weights[0].sum()
    x = x.astype(jnp.float32)
    means = shares @ x
    x = x - means
    deviations = jnp.sqrt(jnp.mean(x**2, axis=0))
    deviations = jnp.maximum(deviations, _LEAST_DEVIATION * deviations.mean())
    scales = jnp.where(deviations > 0, 1 / (deviations * x.shape[1] ** 0.5), 0)
    x = x * scales
    intercept = shares @ targets
    gram = x @ x.T if by_gram else None

    def scores_from(coefficients: jax.Array) -> jax.Array:
        return (coefficients @ x) @ x.T if gram is None else coefficients @ gram

    def solve(roots: jax.Array, penalty: jax.Array) -> jax.Array:
        solution, _ = jax.scipy.sparse.linalg.cg(
            lambda v: roots * scores_from(roots * v) + penalty * v,
            roots * (targets - intercept),
            tol=_TOLERANCE,
            maxiter=_MOST_STEPS,
        )
        return roots * solution

    coefficients = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(jnp.sqrt(weights), penalties)
    kernels = (coefficients[0] @ x) * scales
    return scores_from(coefficients) + intercept, kernels, intercept - kernels @ means
