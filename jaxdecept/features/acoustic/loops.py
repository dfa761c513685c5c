"""Loops over time whose cost follows the longest clip of a batch, and not the width that it is padded to."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp

State = TypeVar("State")

_RADIX = 4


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


def reduce_rows(
    combine: Callable[[jax.Array, jax.Array], jax.Array], terms: Sequence[jax.Array], start: float = 0
) -> list[jax.Array]:
    """Each of the terms reduced over its last axis, in one pass. A CPU vectorizes only integer sums."""
    starts = [jnp.array(start, term.dtype) for term in terms]

    def combine_each(left: list[jax.Array], right: list[jax.Array]) -> list[jax.Array]:
        return list(map(combine, left, right))

    return jax.lax.reduce(list(terms), starts, combine_each, [terms[0].ndim - 1])


def first_maximum(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The greatest value along the last axis, and its first place. A CPU's `argmax` is not vectorized."""
    size = values.shape[-1]
    greatest = values.max(axis=-1)
    return greatest, jnp.where(values == greatest[..., None], jnp.arange(size), size).min(axis=-1)


def accumulate(
    combine: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
    values: jax.Array,
    *,
    axis: int = 0,
    reach: int | None = None,
) -> jax.Array:
    """Running results along an axis in logarithmically many steps, which compile as one.

    Each step joins a few results. `combine(earlier, later, distance)` must be associative. Zeros
    precede the values, and those more than `reach` places back may be ignored.
    """
    length = values.shape[axis]
    steps = 0
    while _RADIX**steps < min(length, reach or length):
        steps += 1

    def widen(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, covered = state
        results = values
        for multiple in range(1, _RADIX):
            room = multiple * _RADIX ** max(steps - 1, 0)
            padded = jnp.pad(values, [(room, 0) if each == axis else (0, 0) for each in range(values.ndim)])
            distance = multiple * covered
            results = combine(
                jax.lax.dynamic_slice_in_dim(padded, room - distance, length, axis), results, distance
            )
        return results, _RADIX * covered

    return jax.lax.fori_loop(0, steps, widen, (values, jnp.uint32(1)))[0]


def running_sum(values: jax.Array, *, axis: int = 0) -> jax.Array:
    """`jnp.cumsum`, which is slower on a CPU, both to compile and to run."""
    return accumulate(lambda earlier, later, _: earlier + later, values, axis=axis)


def fill_forward(values: jax.Array, *, axis: int = 0) -> jax.Array:
    """Each zero replaced by the last value before it that is not zero, if there is one."""
    return accumulate(lambda earlier, later, _: jnp.where(later == 0, earlier, later), values, axis=axis)
