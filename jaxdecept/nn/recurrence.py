"""The LSTM's scan over time, in one direction. T is steps, B lanes and H units."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

States = tuple[jax.Array, jax.Array]  # h and c, in float32


class Steps(NamedTuple):
    """What the scan reads. Inputs come either `projected`, or `raw` to share one product with the state."""

    keep: jax.Array  # [T, B, 1], 0 where the state restarts
    projected: Any = None  # [T, B, 4H]
    raw: Any = None  # [T, B, D]; the kernel is then [H + D, 4H]


def project(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """As a product of two matrices: with more axes, XLA transposes the larger operand for the gradient."""
    rows = x.reshape(-1, len(kernel)).astype(kernel.dtype)
    return jnp.dot(rows, kernel, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def _cell(z: jax.Array, c: jax.Array) -> States:
    i, f, g, o = jnp.split(z, 4, axis=-1)  # input, forget, candidate, output: PyTorch's order
    i, f, o = (0.5 * jnp.tanh(0.5 * x) + 0.5 for x in (i, f, o))  # the sigmoid, without a division
    c = f * c + i * jnp.tanh(g)
    return o * jnp.tanh(c), c


def _activate(h: jax.Array, step: Steps, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gates before their nonlinearities, and the vector that met the kernel."""
    seen = step.keep * h if step.raw is None else jnp.concatenate([step.keep * h, step.raw], axis=-1)
    z = project(seen, kernel)
    return z if step.projected is None else z + step.projected, seen


def _zeros(rows: int, kernel: jax.Array) -> States:
    zeros = jnp.zeros((rows, kernel.shape[1] // 4), jnp.float32)
    return zeros, zeros


def _scan(steps: Steps, kernel: jax.Array, reverse: bool) -> tuple[States, tuple[jax.Array, ...]]:
    def advance(states: States, step: Steps) -> tuple[States, Any]:
        (z, seen), c = _activate(states[0], step, kernel), step.keep * states[1]
        states = _cell(z, c)
        return states, (states, (z, seen, c))

    return jax.lax.scan(advance, _zeros(steps.keep.shape[1], kernel), steps, reverse=reverse)[1]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def all_states(steps: Steps, kernel: jax.Array, reverse: bool) -> States:
    """[T, B, H] the states at every step."""
    return _scan(steps, kernel, reverse)[0]


@all_states.defjvp
def _all_states_jvp(reverse: bool, primals: tuple, tangents: tuple) -> tuple[States, States]:
    """The kernel's part stays outside the scan, so its gradient is one product and not one per step."""
    (steps, kernel), (d_steps, d_kernel) = primals, tangents
    states, (z, seen, c_before) = _scan(steps, kernel, reverse)
    recurrent, direct = jnp.split(kernel, [kernel.shape[1] // 4])
    d_inputs = d_steps.projected if steps.raw is None else project(d_steps.raw, direct)

    @partial(jax.checkpoint, prevent_cse=False)  # the gates' slopes cost less to recompute than to store
    def advance(d_states: States, step: tuple[jax.Array, ...]) -> tuple[States, States]:
        (dh, dc), (keep, z, c, dz) = d_states, step
        d_states = jax.jvp(_cell, (z, c), (dz + project(keep * dh, recurrent), keep * dc))[1]
        return d_states, d_states

    known = steps.keep, z, c_before, d_inputs + project(seen, d_kernel)
    return states, jax.lax.scan(advance, _zeros(z.shape[1], kernel), known, reverse=reverse)[1]


def summed_states(
    steps: Steps, kernel: jax.Array, reverse: bool, targets: jax.Array, count: int, table: jax.Array | None
) -> States:
    """[count, H] the sums of the states that `targets` [T, B] sends to each row; other targets go nowhere.

    Nothing is stored per step. With a `table` [V, 4H], `steps.projected` is [T, B] and indexes it.
    """

    def advance(carried: tuple[States, States], x: tuple[Steps, jax.Array]) -> tuple[Any, None]:
        ((h, c), sums), (step, target) = carried, x
        step = step if table is None else step._replace(projected=table[step.projected])
        states = _cell(_activate(h, step, kernel)[0], step.keep * c)
        return (
            states,
            jax.tree.map(lambda total, x: total.at[target].add(x, mode="drop"), sums, states),
        ), None

    start = _zeros(steps.keep.shape[1], kernel), _zeros(count, kernel)
    return jax.lax.scan(advance, start, (steps, targets), reverse=reverse)[0][1]
