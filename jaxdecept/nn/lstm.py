"""A bidirectional LSTM over padded or packed sequences."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxdecept.nn.recurrence import Direction, States, project, run

PROJECTIONS = "projections"

Summary = Literal["mean", "output", "output-and-state"]

_NARROW = 64  # inputs up to this width cost less to project within the scan than to store projected


def _initial_bias(key: jax.Array, units: int) -> jax.Array:
    return jnp.zeros(4 * units).at[units : 2 * units].set(1)  # the forget gate starts open


def _edges(segments: jax.Array, *, first: bool) -> jax.Array:
    """[T, B] whether each step is the first of its run, or else whether it is the last."""
    return jnp.pad(segments[1:] != segments[:-1], [(1, 0) if first else (0, 1), (0, 0)], constant_values=True)


class LSTM(nn.Module):
    """One direction, time first: x [T, B, D] and segments [T, B] to h and c [T, B, units] in float32.

    With a `table` [V, D], x is [T, B] and indexes it. A call that may write the `PROJECTIONS` collection
    stores the whole table's projection there, and calls that are given the collection only look it up.

    With `reverse` it reads from the end. `dtype` is that of the arithmetic.
    """

    units: int
    reverse: bool = False
    dtype: DTypeLike = jnp.float32

    def __call__(self, x: jax.Array, segments: jax.Array, table: jax.Array | None = None) -> States:
        return _all_states([self], x, segments, table)[0]

    def summarize(
        self,
        x: jax.Array,
        segments: jax.Array,
        table: jax.Array | None,
        count: int,
        summary: Summary,
        train: bool = False,
    ) -> jax.Array:
        """[count, units], or twice as wide with the state, for the segments 1 to `count`."""
        return _summaries([self], x, segments, table, count, summary)

    @nn.nowrap
    def _in_order(self, values: jax.Array) -> jax.Array:
        """Steps [T, ...] in the order in which this direction reads them, or back again."""
        return jnp.flip(values, 0) if self.reverse else values

    @nn.compact
    def _direction(self, x: jax.Array, segments: jax.Array, table: jax.Array | None) -> Direction:
        width = (x if table is None else table).shape[-1]
        uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        kernel = self.param("kernel", uniform, (width, 4 * self.units)).astype(self.dtype)
        recurrent = self.param("recurrent", uniform, (self.units, 4 * self.units)).astype(self.dtype)
        bias = self.param("bias", _initial_bias, self.units)
        keep = ~_edges(self._in_order(segments), first=True)
        direction = Direction(recurrent, bias, keep[..., None].astype(jnp.float32))

        if table is not None and self._uses_projections():
            projections = self.variable(PROJECTIONS, "table", lambda: project(table, kernel))
            return direction._replace(ids=self._in_order(x), table=jnp.asarray(projections.value))
        x = self._in_order(x if table is None else table[x])
        if width > _NARROW:
            return direction._replace(projected=project(x, kernel))
        return direction._replace(kernel=jnp.vstack([recurrent, kernel]), raw=x.astype(jnp.float32))

    @nn.nowrap
    def _uses_projections(self) -> bool:
        storing = self.is_mutable_collection(PROJECTIONS) and not self.is_initializing()
        return storing or self.has_variable(PROJECTIONS, "table")


def _directions(
    lstms: Sequence[LSTM], x: jax.Array, segments: jax.Array, table: jax.Array | None
) -> list[Direction]:
    if table is not None and not any(lstm._uses_projections() for lstm in lstms):
        x, table = table[x], None  # once for all directions, so that the table's gradient is one scatter
    return [lstm._direction(x, segments, table) for lstm in lstms]


def _all_states(
    lstms: Sequence[LSTM], x: jax.Array, segments: jax.Array, table: jax.Array | None
) -> list[States]:
    found = run(_directions(lstms, x, segments, table))
    return [(lstm._in_order(h), lstm._in_order(c)) for lstm, (h, c) in zip(lstms, found, strict=True)]


def _summaries(
    lstms: Sequence[LSTM],
    x: jax.Array,
    segments: jax.Array,
    table: jax.Array | None,
    count: int,
    summary: Summary,
) -> jax.Array:
    """The summaries of all directions, side by side."""
    directions = []
    for lstm, direction in zip(lstms, _directions(lstms, x, segments, table), strict=True):
        ordered = lstm._in_order(segments)
        counted = (ordered > 0) & (ordered <= count)
        if summary != "mean":
            counted &= _edges(ordered, first=False)
        directions.append(direction._replace(targets=jnp.where(counted, ordered - 1, count)))
    sums = run(directions, count)
    if summary == "output-and-state":
        return jnp.concatenate([part for states in sums for part in states], axis=-1)
    outputs = jnp.concatenate([h for h, _ in sums], axis=-1)
    if summary == "output":
        return outputs
    lengths = jax.ops.segment_sum(jnp.ones(segments.size), segments.ravel() - 1, count)
    return outputs / lengths.clip(1)[:, None]


class BiLSTM(nn.Module):
    """`units` per direction over x [B, T, D], or over the rows of `table` [V, D] that x [B, T] names.

    In `segments` [B, T], 0 is padding and each run of one positive value is a sequence of its own.
    An ordinary 0/1 mask is the case of one sequence per row.

    `dtype` is that of the arithmetic.
    """

    units: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.forward = LSTM(self.units, dtype=self.dtype)
        self.backward = LSTM(self.units, reverse=True, dtype=self.dtype)

    def __call__(self, x: jax.Array, segments: jax.Array, table: jax.Array | None = None) -> jax.Array:
        """[B, T, 2 * units] outputs, zero at padding."""
        halves = _all_states([self.forward, self.backward], *_time_first(x, segments), table)
        outputs = jnp.concatenate([h for h, _ in halves], axis=-1).swapaxes(0, 1)
        return jnp.where(segments[..., None] > 0, outputs, 0).astype(self.dtype)

    def summarize(
        self,
        x: jax.Array,
        segments: jax.Array,
        count: int,
        table: jax.Array | None = None,
        *,
        summary: Summary = "output-and-state",
        train: bool = False,
    ) -> jax.Array:
        """One vector for each of the segments 1 to `count`, forward half first; zero for an absent one.

        It is the mean output, the last output, or the last output and cell state. Only a gradient stores
        states for each step, and `train` changes nothing.
        """
        inputs = *_time_first(x, segments), table, count, summary
        return _summaries([self.forward, self.backward], *inputs).astype(self.dtype)


def _time_first(x: jax.Array, segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Also clears the padding, where a NaN would reach the gradients."""
    real = jnp.expand_dims(segments > 0, range(2, x.ndim))
    return jnp.where(real, x, 0).swapaxes(0, 1), jnp.asarray(segments, jnp.int32).T
