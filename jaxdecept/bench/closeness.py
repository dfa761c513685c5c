"""One rule for whether two computations agree. It imports no JAX."""

import numpy as np

TOLERANCES = {"float32": 0.02, "bfloat16": 0.25}  # for a model's outputs, in deviations across rows


def as_matrix(outputs: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """[rows, columns], from one entry for each row or from a list of frames for each."""
    if isinstance(outputs, list):
        return np.vstack(outputs)
    return np.reshape(outputs, (len(outputs), -1))


def share_close(found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The share of a matrix's values that are within `tolerance` deviations of their expected column.

    A single row has no deviation. It is taken for probabilities, and judged by its distance from 0.5.
    """
    deviation = expected.std(0) if len(expected) > 1 else np.abs(expected - 0.5)
    return float(np.mean(np.abs(found - expected) <= tolerance * deviation + 1e-6))
