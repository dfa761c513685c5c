"""The LSTM's scan over time. T is steps, B lanes, H units and N the directions that share a scan.

Every direction runs forward here: the caller reverses the steps of a backward one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.nn.linear import stored_transpose

States = tuple[jax.Array, jax.Array]  # h and c, in float32

_Pair = tuple[jax.Array, jax.Array]
_Step = TypeVar("_Step")
_Stored = TypeVar("_Stored")

_FEW_UNITS = 64  # up to here, a faster product for the kernel's gradient does not pay for its transpose


class Direction(NamedTuple):
    """What the scan needs of one direction. Inputs are `raw`, or `projected`, or `ids` of a `table`."""

    kernel: jax.Array  # [H, 4H]; with raw inputs [H + D, 4H], so that they share the state's product
    bias: jax.Array  # [4H]
    keep: jax.Array  # [T, B, 1], 0 where the state restarts
    raw: jax.Array | None = None  # [T, B, D]
    projected: jax.Array | None = None  # [T, B, 4H]
    ids: jax.Array | None = None  # [T, B]
    table: jax.Array | None = None  # [V, 4H], projected
    targets: jax.Array | None = None  # [T, B], the row of the sums to which each step's states are added


class _Inputs(NamedTuple):
    """The fields of a direction that a scan reads step by step."""

    keep: jax.Array
    raw: jax.Array | None
    projected: jax.Array | None
    ids: jax.Array | None


class _Slopes(NamedTuple):
    """The derivatives of one step, each [N, B, H]. With them stored, the backward scan only multiplies."""

    c_by_input: jax.Array
    c_by_forget: jax.Array
    c_by_candidate: jax.Array
    c_by_previous: jax.Array
    h_by_output: jax.Array
    h_by_c: jax.Array


@jax.custom_jvp
def project(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """As a product of two matrices: with more axes, XLA transposes the larger operand for the gradient."""
    rows = x.reshape(-1, len(kernel)).astype(kernel.dtype)
    return jnp.dot(rows, kernel, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


@project.defjvp
def _project_jvp(primals: _Pair, tangents: _Pair) -> _Pair:
    (x, kernel), (dx, d_kernel) = primals, tangents
    return project(x, kernel), project.fun(dx, kernel) + _by_kernel(x, d_kernel)


def _by_kernel(x: jax.Array, d_kernel: jax.Array) -> jax.Array:
    """`project(x, d_kernel)`, in the form whose transpose, the kernel's gradient, is fastest."""
    rows = x.reshape(-1, len(d_kernel)).astype(d_kernel.dtype)
    if d_kernel.shape[1] <= 4 * _FEW_UNITS:
        columns = rows.T
    else:
        columns = jax.lax.platform_dependent(rows, cpu=stored_transpose, default=jnp.transpose)
    change = jnp.einsum("ir,io->ro", columns, d_kernel, preferred_element_type=jnp.float32)
    return change.reshape(*x.shape[:-1], -1)


def run(directions: Sequence[Direction], count: int | None = None) -> list[States]:
    """Each direction's states [T, B, H] at every step.

    With a `count`, it is their sums [count, H] by `targets` instead. A target of `count` goes nowhere.
    """
    h, c = _states(tuple(directions), count)
    return list(zip(jnp.unstack(h, axis=-3), jnp.unstack(c, axis=-3), strict=True))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _states(directions: tuple[Direction, ...], count: int | None) -> States:
    """[T, N, B, H] at every step, or the sums [N, count, H]."""
    return _forward(directions, count)[0]


def _forward(
    directions: tuple[Direction, ...], count: int | None
) -> tuple[States, tuple[_Slopes, tuple[jax.Array, ...]]]:
    """The states, and for their derivatives the slopes and the vectors that met each direction's kernel."""
    kernel = jnp.stack([direction.kernel for direction in directions])
    bias = jnp.stack([direction.bias for direction in directions])[:, None]
    tables = [direction.table for direction in directions if direction.table is not None]

    def advance(states: States, step: _Inputs) -> tuple[States, tuple[_Slopes, tuple[jax.Array, ...]]]:
        keep, raw, projected, ids = step
        # Stored in float32: to write one step of a bfloat16 array, a CPU converts all of it, twice.
        seen = _joined(keep * states[0], raw)
        z = jnp.matmul(seen.astype(kernel.dtype), kernel, preferred_element_type=jnp.float32) + bias
        if projected is not None:
            z += projected
        if ids is not None:
            z += jnp.stack([table[own] for table, own in zip(tables, ids, strict=True)])
        states, slopes = _cell(z, states[1], keep)
        return states, (slopes, jnp.unstack(seen))

    steps = _side_by_side([_Inputs(one.keep, one.raw, one.projected, one.ids) for one in directions])
    return _scan(advance, steps, directions, count)


def _cell(z: jax.Array, c: jax.Array, keep: jax.Array) -> tuple[States, _Slopes]:
    """One step from the gates' inputs z [N, B, 4H], in PyTorch's order: input, forget, candidate, output."""
    # The sigmoid is a scaled tanh, so one pass serves all four gates.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), c.shape[-1])
    i, f, g, o = jnp.split(scale * jnp.tanh(scale * z) + (1 - scale), 4, axis=-1)
    previous = keep * c
    c = f * previous + i * g
    squashed = jnp.tanh(c)
    slopes = _Slopes(
        c_by_input=g * i * (1 - i),
        c_by_forget=previous * f * (1 - f),
        c_by_candidate=i * (1 - g * g),
        c_by_previous=f * keep,
        h_by_output=squashed * o * (1 - o),
        h_by_c=o * (1 - squashed * squashed),
    )
    return (o * squashed, c), slopes


@_states.defjvp
def _states_jvp(
    count: int | None, primals: tuple[tuple[Direction, ...]], tangents: tuple[tuple[Direction, ...]]
) -> tuple[States, States]:
    """A linear scan, which JAX transposes for gradients."""
    (directions,), (changes,) = primals, tangents
    states, (slopes, seen) = _forward(directions, count)
    # The weights' part stays outside the scan, so that their gradient is one product and not one per step.
    direct = []
    for direction, change, vectors in zip(directions, changes, seen, strict=True):
        dz = _by_kernel(vectors, change.kernel) + change.bias
        if change.projected is not None:
            dz += change.projected
        if change.table is not None:
            dz += change.table[direction.ids]
        direct.append(dz)
    # Transposed once here, or a CPU would do it in every step of the backward scan.
    transposed = jnp.stack([direction.kernel.T for direction in directions])

    def advance(
        d_states: States, step: tuple[jax.Array, jax.Array | None, list[jax.Array], _Slopes]
    ) -> tuple[States, None]:
        keep, d_raw, direct, slope = step
        d_seen = _joined(keep * d_states[0], d_raw).astype(transposed.dtype)
        dz = jnp.einsum("nbk,nzk->nbz", d_seen, transposed, preferred_element_type=jnp.float32)
        di, df, dg, do = jnp.split(dz + jnp.stack(direct), 4, axis=-1)
        dc = slope.c_by_previous * d_states[1]
        dc += slope.c_by_input * di + slope.c_by_forget * df + slope.c_by_candidate * dg
        return (slope.h_by_output * do + slope.h_by_c * dc, dc), None

    keep = _side_by_side([direction.keep for direction in directions])
    steps = keep, _side_by_side([change.raw for change in changes]), direct, slopes
    return states, _scan(advance, steps, directions, count)[0]


def _scan(
    advance: Callable[[States, _Step], tuple[States, _Stored]],
    steps: _Step,
    directions: tuple[Direction, ...],
    count: int | None,
) -> tuple[States, _Stored]:
    """Advance from zero states. It gives them at every step or summed, and what `advance` stores."""
    number, lanes, units = len(directions), directions[0].keep.shape[1], len(directions[0].bias) // 4
    start = _zeros(number, lanes, units)
    if count is None:

        def keeping(states: States, step: _Step) -> tuple[States, tuple[States, _Stored]]:
            states, stored = advance(states, step)
            return states, (states, stored)

        return jax.lax.scan(keeping, start, steps)[1]

    def summing(
        carry: tuple[States, States], step: tuple[_Step, jax.Array]
    ) -> tuple[tuple[States, States], _Stored]:
        states, stored = advance(carry[0], step[0])
        sums = jax.tree.map(functools.partial(_add_rows, step[1]), carry[1], states)
        return (states, sums), stored

    # All directions share one table of sums, in which each has a spare row for the states that do not count.
    targets = cast(jax.Array, _side_by_side([direction.targets for direction in directions]))
    targets += (count + 1) * np.arange(number)[:, None]
    carry = start, _zeros(number * (count + 1), units)
    (_, sums), stored = jax.lax.scan(summing, carry, (steps, targets.reshape(len(targets), -1, 1)))
    return jax.tree.map(lambda total: total.reshape(number, count + 1, units)[:, :count], sums), stored


def _zeros(*shape: int) -> States:
    return jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32)


def _add_rows(targets: jax.Array, total: jax.Array, states: jax.Array) -> jax.Array:
    """Add states [N, B, H] to the rows `targets` [N * B, 1] of `total`."""
    rows = states.reshape(-1, states.shape[-1])
    # `total.at[]` would reshape the targets, and a gradient would do that in a scan of its own.
    axes = jax.lax.ScatterDimensionNumbers((1,), (0,), (0,))
    return jax.lax.scatter_add(total, targets, rows, axes, mode="promise_in_bounds")


def _side_by_side(each: Sequence[_Step]) -> _Step:
    """Each direction's arrays [T, ...] as arrays [T, N, ...]."""
    return jax.tree.map(lambda *arrays: jnp.stack(arrays, axis=1), *each)


def _joined(h: jax.Array, raw: jax.Array | None) -> jax.Array:
    return h if raw is None else jnp.concatenate([h, raw], axis=-1)
