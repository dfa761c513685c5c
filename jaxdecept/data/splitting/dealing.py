"""Joining rows into groups, and dealing the groups into parts of given shares."""

import array
import itertools
from collections.abc import Sequence

import numpy as np

_STARTS = 32
_CANDIDATES = 128
_NEAR_ENOUGH = 1e-5
_EMPTY_COST = 1e12


def join_rows(count: int, *keys: Sequence[str]) -> np.ndarray:
    """A group number for each row. Rows that share a non-empty value in any of `keys` share a group."""
    parents = array.array("q", range(count))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in keys:
        firsts: dict[str, int] = {}
        for row, key in enumerate(column):
            if key and (first := firsts.setdefault(key, row)) != row:
                parents[root(row)] = root(first)
    roots = np.array(parents)
    while (roots[roots] != roots).any():
        roots = roots[roots]
    return np.cumsum(roots == np.arange(count))[roots] - 1


def class_counts(group: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[groups, 2] rows per class."""
    return np.bincount(2 * group + labels, minlength=2 * group.max(initial=0) + 2).reshape(-1, 2)


def deal(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A part for each group, such that each part holds nearly its share of each class.

    `counts` is [groups, 2] rows per class. Every part gets both classes whenever that is possible.
    """
    sizes = counts / counts.sum(0)
    best_cost = np.inf
    best = np.zeros(len(counts), int)
    for _ in range(_STARTS if len(counts) < _CANDIDATES else 1):
        parts = _deal_at_random(sizes, shares, rng)
        cost = _improve(parts, counts, shares, rng)
        if cost < best_cost - 1e-12:
            best_cost = cost
            best = parts
        if best_cost < _NEAR_ENOUGH:
            break
    return best


def _deal_at_random(sizes: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    parts = np.empty(len(sizes), int)
    leaning = sizes.argmax(1)
    for label in np.unique(leaning):
        order = rng.permutation(np.flatnonzero(leaning == label))
        size = sizes[order].sum(1)
        position = (size.cumsum() - size * rng.random(len(size))) / size.sum()
        parts[order] = np.searchsorted(shares.cumsum()[:-1], position)
    return parts


def _improve(parts: np.ndarray, counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> float:
    """Move and swap groups in place while that helps, and return the cost that is left."""
    totals = counts.sum(0)
    kinds = np.unique(counts[:, 0] * (totals[1] + 1) + counts[:, 1], return_inverse=True)[1]
    kinds = kinds.astype(np.min_scalar_type(kinds.max()))  # Narrow integers sort in linear time.
    with_nothing = np.vstack([counts, [0, 0]])  # A move is a swap with group -1, which is empty.

    def cost(held: np.ndarray, part: int) -> np.ndarray:
        return ((held / totals - shares[part]) ** 2 / shares[part] + _EMPTY_COST * (held == 0)).sum(-1)

    def candidates(part: int) -> np.ndarray:
        members = rng.permutation(np.flatnonzero(parts == part))
        unlike = members[np.sort(np.unique(kinds[members], return_index=True)[1])]
        return np.append(unlike[:_CANDIDATES], -1)

    in_parts = np.array([(parts == part) @ counts for part in range(len(shares))])  # [parts, 2]
    improved = True
    while improved:
        improved = False
        for one, other in itertools.combinations(range(len(shares)), 2):
            leaving = candidates(one)
            coming = candidates(other)
            change = with_nothing[coming] - with_nothing[leaving][:, None]  # [leaving, coming, 2]
            costs = cost(in_parts[one] + change, one) + cost(in_parts[other] - change, other)
            out, back = np.unravel_index(costs.argmin(), costs.shape)
            if costs[out, back] < costs[-1, -1] - 1e-12:
                improved = True
                in_parts[one] += change[out, back]
                in_parts[other] -= change[out, back]
                for group, part in ((leaving[out], other), (coming[back], one)):
                    if group >= 0:
                        parts[group] = part
    return float(sum(cost(in_parts[part], part) for part in range(len(shares))))
