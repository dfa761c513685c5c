"""A scikit-learn forest as plain arrays, which can be stored without pickle."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.ensemble import RandomForestClassifier

Rows: TypeAlias = "np.ndarray | csr_matrix"

_WALKS_AT_ONCE = 1 << 18


def as_arrays(forest: "RandomForestClassifier", columns: np.ndarray) -> dict[str, np.ndarray]:
    """The nodes of all trees in one table. `columns` says which input column each of its features is."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = [np.stack([tree.children_left, tree.children_right], 1) for tree in trees]
    used, feature = np.unique(np.concatenate([tree.feature.clip(0) for tree in trees]), return_inverse=True)
    return {
        "roots": roots,
        "columns": columns[used],
        "children": np.vstack(
            [np.where(c < 0, -1, c + root) for c, root in zip(children, roots, strict=True)], dtype=np.int32
        ),
        "feature": feature.astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "p_deceptive": np.concatenate([tree.value[:, 0, 1] for tree in trees]),
    }


def votes(forest: dict[str, np.ndarray], x: Rows) -> np.ndarray:
    """[N] the trees' mean probability of deception, for dense or sparse rows."""
    x = x[:, forest["columns"]]
    size = max(_WALKS_AT_ONCE // len(forest["roots"]), 1)
    blocks = (x[first : first + size] for first in range(0, x.shape[0], size))
    return np.concatenate([_walk(forest, b if isinstance(b, np.ndarray) else b.toarray()) for b in blocks])


def _walk(forest: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Take every row down every tree, a level at a time."""
    children = forest["children"]
    nodes = np.repeat(forest["roots"], len(x))
    walking = np.arange(len(nodes))
    while len(walking := walking[children[nodes[walking], 0] >= 0]):
        at = nodes[walking]
        goes_right = x[walking % len(x), forest["feature"][at]] > forest["threshold"][at]
        nodes[walking] = children[at, goes_right.astype(np.intp)]
    return forest["p_deceptive"][nodes].reshape(-1, len(x)).mean(0)
