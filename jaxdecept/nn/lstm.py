"""A bidirectional LSTM over padded or packed sequences."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

PROJECTIONS = "projections"

States = tuple[jax.Array, jax.Array]  # h and c


def _gates(z: jax.Array) -> tuple[jax.Array, ...]:
    """[..., 4H] to the input, forget, candidate and output gates, in PyTorch's order."""
    i, f, g, o = jnp.split(z, 4, axis=-1)
    i, f, o = (0.5 * jnp.tanh(0.5 * x) + 0.5 for x in (i, f, o))  # the sigmoid, without a division
    return i, f, jnp.tanh(g), o


def _project(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.dot(x.astype(kernel.dtype), kernel, preferred_element_type=jnp.float32)


def _zero_states(keep: jax.Array, kernel: jax.Array) -> States:
    zeros = jnp.zeros((keep.shape[1], len(kernel)), jnp.float32)
    return zeros, zeros


def _scan(inputs: jax.Array, kernel: jax.Array, keep: jax.Array, reverse: bool) -> tuple[States, jax.Array]:
    def step(states: States, x: tuple[jax.Array, jax.Array]) -> tuple[States, tuple[States, jax.Array]]:
        (h, c), (projected, kept) = states, x
        z = projected + kept * _project(h, kernel)
        i, f, g, o = _gates(z)
        c = f * kept * c + i * g
        states = o * jnp.tanh(c), c
        return states, (states, z)

    return jax.lax.scan(step, _zero_states(keep, kernel), (inputs, keep), reverse=reverse)[1]


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _recur(inputs: jax.Array, kernel: jax.Array, keep: jax.Array, reverse: bool) -> States:
    """States [T, B, H] from projected inputs [T, B, 4H]. Where `keep` [T, B, 1] is 0, they restart."""
    return _scan(inputs, kernel, keep, reverse)[0]


@_recur.defjvp
def _recur_jvp(
    reverse: bool, primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[States, States]:
    """The kernel's part stays outside the scan, so its gradient is one product and not one per step."""
    inputs, kernel, keep = primals
    (h, c), z = _scan(inputs, kernel, keep, reverse)
    h_before, c_before = (keep * jnp.roll(x, -1 if reverse else 1, axis=0) for x in (h, c))
    i, f, g, o = _gates(z)
    squashed = jnp.tanh(c)
    slopes = g * i * (1 - i), c_before * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)
    carried, exposed = f * keep, o * (1 - squashed * squashed)

    def step(states: States, x: tuple) -> tuple[States, States]:
        (dh, dc), (dz, kept, slopes, carried, exposed) = states, x
        dz = dz + _project(kept * dh, kernel)
        di, df, dg, do = (slope * part for slope, part in zip(slopes, jnp.split(dz, 4, axis=-1), strict=True))
        dc = carried * dc + di + df + dg
        states = exposed * dc + do, dc
        return states, states

    dz = tangents[0] + _project(h_before, tangents[1])
    steps = dz, keep, slopes, carried, exposed
    return (h, c), jax.lax.scan(step, _zero_states(keep, kernel), steps, reverse=reverse)[1]


def _initial_bias(key: jax.Array, units: int) -> jax.Array:
    return jnp.zeros(4 * units).at[units : 2 * units].set(1)  # the forget gate starts open


class LSTM(nn.Module):
    """One direction, time first: x [T, B, D] and segments [T, B] to h and c [T, B, units] in float32.

    With a `table` [V, D], x is [T, B] and indexes it. A call that may write the `PROJECTIONS` collection
    stores the whole table's projection there, and calls that are given the collection only look it up.
    """

    units: int
    reverse: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, segments: jax.Array, table: jax.Array | None = None) -> States:
        uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        kernel = self.param("kernel", uniform, ((x if table is None else table).shape[-1], 4 * self.units))
        recurrent = self.param("recurrent", uniform, (self.units, 4 * self.units))
        bias = self.param("bias", _initial_bias, self.units)

        def project(vectors: jax.Array) -> jax.Array:
            return _project(vectors, kernel.astype(self.dtype)) + bias

        storing = self.is_mutable_collection(PROJECTIONS) and not self.is_initializing()
        if table is not None and (storing or self.has_variable(PROJECTIONS, "table")):
            inputs = self.variable(PROJECTIONS, "table", project, table).value[x]
        else:
            inputs = project(x if table is None else table[x])
        before = jnp.roll(segments, -1 if self.reverse else 1, axis=0)
        keep = (segments == before).at[-1 if self.reverse else 0].set(False)[..., None]
        return _recur(inputs, recurrent.astype(self.dtype), keep.astype(jnp.float32), self.reverse)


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
        (forward, _), (backward, _) = self._states(x, segments, table)
        outputs = jnp.concatenate([forward, backward], axis=-1).swapaxes(0, 1)
        return jnp.where(segments[..., None] > 0, outputs, 0).astype(self.dtype)

    def final_states(
        self, x: jax.Array, segments: jax.Array, count: int, table: jax.Array | None = None
    ) -> jax.Array:
        """[count, 4 * units] the last h and c, forward then backward, of the segments 1 to `count`."""
        ids = segments.T.reshape(-1).astype(jnp.int32) - 1
        places = jnp.arange(ids.size)
        ends = jax.ops.segment_max(places, ids, count), jax.ops.segment_min(places, ids, count)
        finals = [
            state.reshape(-1, self.units)[end.clip(0, ids.size - 1)]
            for states, end in zip(self._states(x, segments, table), ends, strict=True)
            for state in states
        ]
        return jnp.where(ends[0][:, None] >= 0, jnp.concatenate(finals, axis=-1), 0).astype(self.dtype)

    def _states(self, x: jax.Array, segments: jax.Array, table: jax.Array | None) -> tuple[States, States]:
        x = jnp.where(segments[..., None] > 0 if table is None else segments > 0, x, 0).swapaxes(0, 1)
        return self.forward(x, segments.T, table), self.backward(x, segments.T, table)
