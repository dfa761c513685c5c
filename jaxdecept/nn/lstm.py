"""A bidirectional LSTM over padded or packed sequences."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxdecept.nn.recurrence import States, Steps, all_states, project, summed_states

PROJECTIONS = "projections"

Summary = Literal["mean", "output", "output-and-state"]

_NARROW = 32  # inputs up to this width cost less to project within the scan than to store projected


def _initial_bias(key: jax.Array, units: int) -> jax.Array:
    return jnp.zeros(4 * units).at[units : 2 * units].set(1)  # the forget gate starts open


def _edges(segments: jax.Array, *, first: bool) -> jax.Array:
    """[T, B] whether each step is the first of its run, or else whether it is the last."""
    return (segments != jnp.roll(segments, 1 if first else -1, axis=0)).at[0 if first else -1].set(True)


class LSTM(nn.Module):
    """One direction, time first: x [T, B, D] and segments [T, B] to h and c [T, B, units] in float32.

    With a `table` [V, D], x is [T, B] and indexes it. A call that may write the `PROJECTIONS` collection
    stores the whole table's projection there, and calls that are given the collection only look it up.
    """

    units: int
    reverse: bool = False
    dtype: DTypeLike = jnp.float32

    def __call__(self, x: jax.Array, segments: jax.Array, table: jax.Array | None = None) -> States:
        steps, kernel, projections = self._prepare(x, segments, table)
        if projections is not None:
            steps = steps._replace(projected=projections[steps.projected])
        return all_states(steps, kernel, self.reverse)

    def summarize(
        self,
        x: jax.Array,
        segments: jax.Array,
        table: jax.Array | None,
        count: int,
        summary: Summary,
        train: bool,
    ) -> jax.Array:
        """[count, units], or twice as wide with the state, for the segments 1 to `count`."""
        counted = segments > 0 if summary == "mean" else (segments > 0) & _edges(segments, first=self.reverse)
        targets = jnp.where(counted, segments - 1, count)

        def total(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values.reshape(targets.size, -1), targets.ravel(), count)

        if train:  # the backward pass needs every step's states anyway
            h, c = map(total, self(x, segments, table))
        else:
            steps, kernel, projections = self._prepare(x, segments, table)
            h, c = summed_states(steps, kernel, self.reverse, targets, count, projections)
        if summary == "mean":
            return h / total(jnp.ones(targets.shape)).clip(1)
        return h if summary == "output" else jnp.concatenate([h, c], axis=-1)

    @nn.compact
    def _prepare(
        self, x: jax.Array, segments: jax.Array, table: jax.Array | None
    ) -> tuple[Steps, jax.Array, jax.Array | None]:
        width = (x if table is None else table).shape[-1]
        uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        kernel = self.param("kernel", uniform, (width, 4 * self.units)).astype(self.dtype)
        recurrent = self.param("recurrent", uniform, (self.units, 4 * self.units)).astype(self.dtype)
        bias = self.param("bias", _initial_bias, self.units)
        keep = ~_edges(segments, first=not self.reverse)[..., None]
        steps = Steps(keep.astype(jnp.float32))

        storing = self.is_mutable_collection(PROJECTIONS) and not self.is_initializing()
        if table is not None and (storing or self.has_variable(PROJECTIONS, "table")):
            projections = self.variable(PROJECTIONS, "table", lambda: project(table, kernel) + bias)
            return steps._replace(projected=x), recurrent, projections.value
        x = x if table is None else table[x]
        if width > _NARROW:
            return steps._replace(projected=project(x, kernel) + bias), recurrent, None
        with_ones = jnp.concatenate([x, jnp.ones(keep.shape)], axis=-1, dtype=jnp.float32)
        return steps._replace(raw=with_ones), jnp.vstack([recurrent, kernel, bias], dtype=self.dtype), None


class BiLSTM(nn.Module):
    """`units` per direction over x [B, T, D], or over the rows of `table` [V, D] that x [B, T] names.

    In `segments` [B, T], 0 is padding and each run of one positive value is a sequence of its own.
    An ordinary 0/1 mask is the case of one sequence per row.
    """

    units: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.forward = LSTM(self.units, dtype=self.dtype)
        self.backward = LSTM(self.units, reverse=True, dtype=self.dtype)

    def __call__(self, x: jax.Array, segments: jax.Array, table: jax.Array | None = None) -> jax.Array:
        """[B, T, 2 * units] outputs, zero at padding."""
        halves = [lstm(*_time_first(x, segments), table)[0] for lstm in (self.forward, self.backward)]
        outputs = jnp.concatenate(halves, axis=-1).swapaxes(0, 1)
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

        It is the mean output, the last output, or the last output and cell state. `train` changes only
        the cost: it makes gradients faster, and without it no state is stored per step.
        """
        inputs = *_time_first(x, segments), table, count, summary, train
        halves = [lstm.summarize(*inputs) for lstm in (self.forward, self.backward)]
        return jnp.concatenate(halves, axis=-1).astype(self.dtype)


def _time_first(x: jax.Array, segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Also clears the padding, where a NaN would reach the gradients."""
    real = jnp.expand_dims(segments > 0, range(2, x.ndim))
    return jnp.where(real, x, 0).swapaxes(0, 1), jnp.asarray(segments, jnp.int32).T
