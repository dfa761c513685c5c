"""What a model takes and gives on the device, and the same inputs for a whole corpus on the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdecept.errors import DataError

Array = jax.Array | np.ndarray
Variables = dict[str, Any]  # nested by collection and module, as Flax has them
Weights = dict[str, Any]  # host or device arrays by path, such as "params/head/kernel"


class Packed(NamedTuple):
    """The sequences of a batch of B rows, laid end to end in L lanes of T steps.

    Window `w` of row `r` has the segment id `1 + r + w * B`. Padding has 0.
    """

    values: jax.Array  # [L, T] token ids, or [L, T, D] frames
    segments: jax.Array  # [L, T]
    places: jax.Array | None = None  # [L, T] where each step would be if the rows simply followed each other

    def rows(self, count: int) -> jax.Array:
        """[L, T] the row of each step, counted from 1, with 0 at padding."""
        return jnp.where(self.segments > 0, (self.segments - 1) % count + 1, 0)


class Batch(NamedTuple):
    """B rows, some of which may be filler: rows that only top a batch up, and count for nothing.

    `real` [B] is false for filler, `inputs` has each branch's vectors [B, F] or `Packed` sequences, and
    `labels` [B] is 1 for deceptive. `from_padded` makes one from ordinary arrays.
    """

    real: jax.Array  # [B] False for filler
    inputs: Mapping[str, jax.Array | Packed]  # vectors [B, F], not yet standardised, or sequences
    labels: jax.Array | None = None  # [B], 1 is deceptive

    @property
    def acoustic(self) -> jax.Array:
        """The batch's one input of vectors. Raises `DataError` if it has none or several."""
        return self._only([x for x in self.inputs.values() if not isinstance(x, Packed)], "vectors")

    @property
    def sequence(self) -> Packed:
        """The batch's one input of sequences. Raises `DataError` if it has none or several."""
        return self._only([x for x in self.inputs.values() if isinstance(x, Packed)], "sequences")

    def _only(self, found: list[Any], kind: str) -> Any:
        if len(found) != 1:
            raise DataError(
                f"This model reads one input of {kind}, and the batch has {len(found)}. "
                "Give it one, or name each input after the branch that reads it."
            )
        return found[0]

    @classmethod
    def from_padded(
        cls,
        named: Mapping[str, Array | tuple[Array, Array]] | None = None,
        *,
        acoustic: Array | None = None,
        sequences: Array | None = None,
        lengths: Array | None = None,
    ) -> Self:
        """A batch of B real rows from ordinary arrays.

        >>> batch = Batch.from_padded(sequences=np.array([[7, 8], [9, 0]]), lengths=np.array([2, 1]))
        >>> batch.sequence.segments.tolist()
        [[1, 1], [2, 0]]

        Args:
            named: For any branches, by name: vectors [B, F], or a pair of sequences and lengths.
            acoustic: Vectors [B, F], for a model with one such input.
            sequences: [B, T] ids or [B, T, D] frames, padded on the right, for a model with one such input.
            lengths: [B] steps in each of the `sequences`.

        Raises:
            DataError: There is no input, sequences lack their lengths, or the rows differ in number.
        """
        given = dict(named or {})
        if acoustic is not None:
            given["acoustic"] = acoustic
        if sequences is not None:
            if lengths is None:
                raise DataError("Padded sequences need their lengths.")
            given["sequence"] = sequences, jnp.asarray(lengths)
        if not given:
            raise DataError("A batch needs acoustic features, sequences or both.")
        counts = [array.shape[0] for array in jax.tree.leaves(given)]
        if any(count != counts[0] for count in counts):
            raise DataError(f"A batch's arrays have {counts} rows. Give each one row for every example.")
        inputs = {name: _packed(*x) if isinstance(x, tuple) else jnp.asarray(x) for name, x in given.items()}
        return cls(jnp.ones(counts[0], bool), inputs)


def _packed(sequences: Array, lengths: Array) -> Packed:
    count, steps = sequences.shape[:2]
    inside = jnp.arange(steps) < lengths[:, None]
    return Packed(jnp.asarray(sequences), jnp.where(inside, 1 + jnp.arange(count)[:, None], 0))


class Logits(NamedTuple):
    """[B, 2] scores for truthful and deceptive, from each head."""

    main: jax.Array
    auxiliary: jax.Array | None = None


@dataclass(frozen=True, eq=False)
class Sequences:
    """A sequence for each of N rows, in one array. A row has one window, or several if its text is long.

    `of` makes one. `values` holds all steps, cut by `window_edges` into windows and those by `row_edges` into
    rows.
    """

    values: np.ndarray  # [1 + steps] or [1 + steps, D]: a step of zeros for padding, and then each window
    window_edges: np.ndarray  # [windows + 1] into `values`
    row_edges: np.ndarray  # [N + 1] into the windows

    @classmethod
    def of(cls, rows: Sequence[np.ndarray] | Sequence[Sequence[np.ndarray]]) -> Self:
        """From each row's array, [T] or [T, D], or from a list of such windows for each row.

        >>> Sequences.of([np.array([4, 5, 6]), np.array([7])]).lengths.tolist()
        [3, 1]
        """
        by_row = [[row] if isinstance(row, np.ndarray) else row for row in rows]
        windows = [window for row in by_row for window in row]
        padding = np.zeros((1, *windows[0].shape[1:]), windows[0].dtype)
        return cls(
            np.concatenate([padding, *windows]),
            np.cumsum([1, *map(len, windows)]),
            np.cumsum([0, *map(len, by_row)]),
        )

    def __len__(self) -> int:
        return len(self.row_edges) - 1

    def __getitem__(self, row: int) -> list[np.ndarray]:
        """A row's windows."""
        windows = range(self.row_edges[row], self.row_edges[row + 1])
        return [self.values[self.window_edges[at] : self.window_edges[at + 1]] for at in windows]

    @cached_property
    def lengths(self) -> np.ndarray:
        """[N] steps in each row, over all of its windows."""
        return np.diff(self.window_edges[self.row_edges])

    @cached_property
    def longest_windows(self) -> np.ndarray:
        """[N] steps in each row's longest window."""
        return np.maximum.reduceat(np.diff(self.window_edges), self.row_edges[:-1])


Values = np.ndarray | Sequences  # one input of N rows: vectors [N, F], or sequences


@dataclass(frozen=True, eq=False)
class Examples:
    """N rows on the host, with each input under the name of the branch that reads it."""

    inputs: Mapping[str, Values]
    labels: np.ndarray | None = None  # [N]

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> "Examples":
        """The rows at these indices."""
        inputs = {
            name: Sequences.of([values[row] for row in rows])
            if isinstance(values, Sequences)
            else values[rows]
            for name, values in self.inputs.items()
        }
        return Examples(inputs, None if self.labels is None else self.labels[rows])

    @cached_property
    def sequences(self) -> dict[str, Sequences]:
        return {name: values for name, values in self.inputs.items() if isinstance(values, Sequences)}

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """Each input as one array, of rows or of steps."""
        return {name: x.values if isinstance(x, Sequences) else x for name, x in self.inputs.items()}

    @cached_property
    def lengths(self) -> np.ndarray:
        """[N] steps in each row, over all of its sequences."""
        count = len(next(iter(self.inputs.values())))
        return sum((each.lengths for each in self.sequences.values()), np.zeros(count, np.int64))


def flat(variables: Mapping[str, Any]) -> Weights:
    """Flax's nested variables by path."""
    return flatten_dict(dict(variables), sep="/")


def nested(*parts: Weights) -> Variables:
    """Flax's form of the weights in all of the parts."""
    return unflatten_dict({path: x for part in parts for path, x in part.items()}, sep="/")
