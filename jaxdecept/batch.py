"""What a model takes and gives on the device."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class Packed(NamedTuple):
    """The sequences of a batch of B rows, laid end to end in L lanes of T steps.

    Window `w` of row `r` has the segment id `1 + r + w * B`. Padding has 0.
    """

    values: jax.Array  # [L, T] token ids, or [L, T, D] frames
    segments: jax.Array  # [L, T]

    def rows(self, count: int) -> jax.Array:
        """[L, T] the row of each step, counted from 1, with 0 at padding."""
        return jnp.where(self.segments > 0, (self.segments - 1) % count + 1, 0)


class Batch(NamedTuple):
    """B rows, some of which may be filler."""

    real: jax.Array  # [B] False for filler
    acoustic: jax.Array | None = None  # [B, F], not yet standardised
    sequence: Packed | None = None
    labels: jax.Array | None = None  # [B], 1 is deceptive

    @classmethod
    def from_padded(
        cls,
        *,
        acoustic: jax.Array | None = None,
        sequences: jax.Array | None = None,
        lengths: jax.Array | None = None,
    ) -> Self:
        """A batch of `acoustic` [B, F], right-padded `sequences` [B, T, ...] with `lengths` [B], or both."""
        if sequences is None:
            if acoustic is None:
                raise ValueError("A batch needs acoustic features, sequences or both.")
            return cls(jnp.ones(len(acoustic), bool), acoustic)
        if lengths is None:
            raise ValueError("Padded sequences need their lengths.")
        count, steps = sequences.shape[:2]
        inside = jnp.arange(steps) < jnp.asarray(lengths)[:, None]
        segments = inside * jnp.arange(1, count + 1)[:, None]
        return cls(jnp.ones(count, bool), acoustic, Packed(jnp.asarray(sequences), segments))


class Logits(NamedTuple):
    """[B, 2] scores for truthful and deceptive, from each head."""

    main: jax.Array
    auxiliary: jax.Array | None = None
