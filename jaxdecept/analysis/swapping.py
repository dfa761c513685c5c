"""Hiding acoustic features or a whole branch: each row takes their values from another row, its donor.

The model then reads only values that occur, and they say nothing of the row's own label. Zeros or means would
be values that it has never seen, and would push all rows to one class.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxdecept.analysis.feature_groups import groups_of_features
from jaxdecept.batch import Sequences
from jaxdecept.classifiers.protocol import BranchInputs, Classifier, Encoded
from jaxdecept.data import Corpus
from jaxdecept.errors import DataError

_ROWS_AT_ONCE = 2048
_ENOUGH_SWAPS = 1000  # few rows get several donors each, so that the luck of the draw averages out
_MOST_DONORS = 10


class Hidden(NamedTuple):
    """What a model says of N rows with something hidden, and with as much hidden at random."""

    kind: Literal["none", "tag", "features", "branch"]
    name: str
    amount: float  # words or features in a row
    p: np.ndarray  # [draws, N] probabilities of deceptive
    control: np.ndarray  # [any number of draws, N]


def swap_inputs(
    model: Classifier, rows: Corpus, groups: Sequence[str], *, branches: bool, seed: int
) -> list[Hidden]:
    """Each of the `groups` that the model has features of and, with `branches`, each of its branches."""
    if len(rows) < 2:
        raise DataError(
            f"{rows.source} has one held-out row, and ablate swaps values between rows. Add more."
        )
    random = np.random.default_rng(seed)
    draws = min(math.ceil(_ENOUGH_SWAPS / len(rows)), _MOST_DONORS)
    order = random.permutation(len(rows))  # donors come from a row's own chunk, so chunks must be mixed
    parts: dict[tuple[str, str], list[Hidden]] = defaultdict(list)
    for chunk in np.array_split(order, math.ceil(len(rows) / _ROWS_AT_ONCE)):
        inputs = model.branch_inputs(rows.take(chunk))
        donors = [_other_rows(len(chunk), random) for _ in range(draws)]
        found = list(_without_groups(inputs, groups, donors, seed))
        if branches:
            found += _without_branches(inputs, donors)
        for hidden in found:
            parts[hidden.kind, hidden.name].append(hidden)
    back = np.argsort(order)
    return [
        own[0]._replace(
            p=np.hstack([each.p for each in own])[:, back],
            control=np.hstack([each.control for each in own])[:, back],
        )
        for own in parts.values()
    ]


def _other_rows(count: int, random: np.random.Generator) -> np.ndarray:
    """[count] a donor for each row. Each row gives once, and not to itself."""
    ring = random.permutation(count)
    return np.roll(ring, 1)[np.argsort(ring)]


def _without_groups(
    inputs: BranchInputs, groups: Sequence[str], donors: list[np.ndarray], seed: int
) -> Iterator[Hidden]:
    """The control draws as many features of the same branches, anew for each row and donor."""
    feature_groups = {branch: groups_of_features(names) for branch, names in inputs.acoustic_names.items()}

    def predict(masks: Mapping[str, np.ndarray], own_donors: np.ndarray) -> np.ndarray:
        return inputs.predict(
            {
                branch: _with_features(inputs.values[branch], own_donors, mask)
                for branch, mask in masks.items()
            }
        )

    for group in groups:
        masks = {
            branch: np.tile(own == group, (len(donors[0]), 1))
            for branch, own in feature_groups.items()
            if group in own
        }
        if not masks:
            continue
        random = np.random.default_rng([seed, *group.encode()])
        p = [predict(masks, own) for own in donors]
        control = [
            predict({branch: random.permuted(mask, axis=1) for branch, mask in masks.items()}, own)
            for own in donors
        ]
        count = sum(int(mask[0].sum()) for mask in masks.values())
        yield Hidden("features", group, count, np.array(p), np.array(control))


def _without_branches(inputs: BranchInputs, donors: list[np.ndarray]) -> list[Hidden]:
    """The control is a branch drawn at random, and so the mean over all of them."""
    p = {
        branch: np.array([inputs.predict({branch: _of_rows(values, own)}) for own in donors])
        for branch, values in inputs.values.items()
    }
    control = np.vstack(list(p.values()))
    return [Hidden("branch", branch, 0, own, control) for branch, own in p.items()]


def _of_rows(values: Encoded, rows: np.ndarray) -> Encoded:
    return Sequences.of([values[row] for row in rows]) if isinstance(values, Sequences) else values[rows]


def _with_features(values: Encoded, donors: np.ndarray, mask: np.ndarray) -> Encoded:
    """The donor's features where the mask [N, F] is set. Its frames are cut or repeated to fit."""
    if not isinstance(values, Sequences):
        return np.where(mask, values[donors], values)
    rows = []
    for row, donor in enumerate(donors):
        given = np.vstack(values[donor])
        rows.append([np.where(mask[row], np.resize(given, own.shape), own) for own in values[row]])
    return Sequences.of(rows)
