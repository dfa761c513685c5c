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

    A weight of 0 holds a row out. Each set centres the features on its own weighted mean, since a shared one
    would carry the held-out rows' class weights, and so their labels. All sets add the first's mean target.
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
    x = x.astype(jnp.float32)
    means = x.mean(axis=0)
    x = x - means
    deviations = jnp.sqrt(jnp.mean(x**2, axis=0))
    rows_differ = deviations.mean() > jnp.finfo(jnp.float16).eps * jnp.abs(means).mean()  # beyond rounding
    deviations = jnp.maximum(deviations, _LEAST_DEVIATION * deviations.mean())
    scales = jnp.where(rows_differ, 1 / (deviations * x.shape[1] ** 0.5), 0)
    x = x * scales
    gram = x @ x.T if by_gram else None

    def scores_from(coefficients: jax.Array) -> jax.Array:
        return (coefficients @ x) @ x.T if gram is None else coefficients @ gram

    def solve(weights: jax.Array, penalty: jax.Array) -> jax.Array:
        roots = jnp.sqrt(weights)
        shares = weights / weights.sum()

        def coefficients_from(solution: jax.Array) -> jax.Array:
            return roots * solution - shares * (roots @ solution)

        def centred(scores: jax.Array) -> jax.Array:
            return roots * (scores - shares @ scores)

        solution, _ = jax.scipy.sparse.linalg.cg(
            lambda v: centred(scores_from(coefficients_from(v))) + penalty * v,
            centred(targets),
            tol=_TOLERANCE,
            maxiter=_MOST_STEPS,
        )
        return coefficients_from(solution)

    coefficients = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(weights, penalties)
    scores = scores_from(coefficients)
    shares = weights / weights.sum(axis=1, keepdims=True)
    intercepts = shares[0] @ targets - jnp.einsum("sn,spn->sp", shares, scores)
    kernels = (coefficients[0] @ x) * scales
    return scores + intercepts[..., None], kernels, intercepts[0] - kernels @ means
