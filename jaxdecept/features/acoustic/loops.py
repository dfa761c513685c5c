"""Loops over time whose cost follows the longest clip of a batch, and not the width that it is padded to."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

State = TypeVar("State")


def loop(step: Callable[[State, jax.Array], State], start: State, counts: jax.Array) -> State:
    """The state after `step(state, time)` for each time below the greatest of `counts`."""
    steps = counts.max().astype(jnp.uint32)  # an unsigned index needs no check for counting from the end
    return jax.lax.fori_loop(jnp.uint32(0), steps, lambda time, state: step(state, time), start)


def scan(
    step: Callable[[State, jax.Array], tuple[State, jax.Array]], start: State, counts: jax.Array, width: int
) -> tuple[State, jax.Array]:
    """As `loop`, for a step that also gives an output. These are stacked, with zeros up to `width`."""
    output = jax.eval_shape(step, start, jnp.uint32(0))[1]

    def keep_output(carried: tuple[State, jax.Array], time: jax.Array) -> tuple[State, jax.Array]:
        state, value = step(carried[0], time)
        return state, jax.lax.dynamic_update_index_in_dim(carried[1], value, time, 0)

    return loop(keep_output, (start, jnp.zeros((width, *output.shape), output.dtype)), counts)


def accumulate(
    combine: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
    values: jax.Array,
    *,
    axis: int = 0,
    reach: int | None = None,
) -> jax.Array:
    """Running results along an axis in logarithmically many steps, which compile as one.

    `combine(earlier, later, distance)` must be associative. Zeros precede the values, and those more than
    `reach` places back may be ignored.
    """
    length = values.shape[axis]
    steps = (min(length, reach or length) - 1).bit_length()
    farthest = (1 << steps) // 2
    padding = [(0, 0)] * values.ndim
    padding[axis] = (farthest, 0)

    def double(step: jax.Array, later: jax.Array) -> jax.Array:
        distance = 1 << step
        earlier = jax.lax.dynamic_slice_in_dim(jnp.pad(later, padding), farthest - distance, length, axis)
        return combine(earlier, later, distance)

    return jax.lax.fori_loop(0, steps, double, values)


def running_sum(values: jax.Array, *, axis: int = 0) -> jax.Array:
    """`jnp.cumsum`, which is slower on a CPU, both to compile and to run."""
    return accumulate(lambda earlier, later, _: earlier + later, values, axis=axis)


def fill_forward(values: jax.Array, *, axis: int = 0) -> jax.Array:
    """Each zero replaced by the last value before it that is not zero, if there is one."""
    return accumulate(lambda earlier, later, _: jnp.where(later == 0, earlier, later), values, axis=axis)
