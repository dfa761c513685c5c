"""How often each part of speech occurs in samples of each class, and how much that varies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdecept.analysis import tagging
from jaxdecept.data.splitting.splits import CLASSES

COLUMNS = (
    "tag",
    "label",
    "samples",
    "share_holding",
    "mean_where_held",
    "deviation_where_held",
    "mean",
    "deviation",
)

_RESAMPLES = 2000
_FEWEST_GROUPS = 5


def count_tags(texts: Sequence[str]) -> np.ndarray:
    """[N, tags] in the order of `tagging.TAGS`."""
    counts = np.zeros((len(texts), len(tagging.TAGS)), int)
    for row, text in enumerate(texts):
        np.add.at(counts[row], [tagging.TAGS.index(word.tag) for word in tagging.words(text)], 1)
    return counts


def tag_lines(counts: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """For each tag that occurs and each class: its count over the samples that hold it, and over all."""
    lines = []
    for column in np.flatnonzero(counts.any(0)):
        for label, name in enumerate(CLASSES):
            own = counts[labels == label, column]
            line = {"tag": tagging.TAGS[column], "label": name, "samples": len(own)}
            line["share_holding"] = float(np.mean(own > 0)) if len(own) else None
            for suffix, values in ("_where_held", own[own > 0]), ("", own):
                line[f"mean{suffix}"] = float(values.mean()) if len(values) else None
                line[f"deviation{suffix}"] = float(values.std(ddof=1)) if len(values) > 1 else None
            lines.append(line)
    return lines


def variation(counts: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, Any] | None:
    """The deviation of deceptive samples' tag counts over that of truthful ones, with 95% intervals.

    Samples of one group, such as a text's sentences, are resampled together. None if groups are too few.
    """
    random, spreads = np.random.default_rng(0), []
    for label in 0, 1:
        own = (labels == label) & counts.any(1)
        names, group = np.unique(groups[own], return_inverse=True)
        if len(names) < _FEWEST_GROUPS:
            return None
        draws = random.multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES)
        weights = np.vstack([np.ones(len(names)), draws])
        spreads.append(np.array([_variances(counts[own], each[group]) for each in weights]))
    if not spreads[0][0].all():
        return None
    ratios = np.sqrt(spreads[1] / np.maximum(spreads[0], 1e-12))
    return {
        name: {"ratio": float(column[0]), "interval": np.quantile(column[1:], [0.025, 0.975]).tolist()}
        for name, column in zip(("counts", "length_controlled"), ratios.T, strict=True)
    }


def _variances(counts: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Summed over tags: of the counts, and of what is left of them beside the samples' lengths.

    Words drawn from one mix of tags give counts whose mean and variance both grow with length.
    So the second takes away the expected count, and divides by the length.
    """
    lengths, total = counts.sum(1, keepdims=True), weights.sum()
    expected = lengths * (weights @ counts) / (weights @ lengths)
    squares = np.square(counts - weights @ counts / total), np.square(counts - expected) / lengths
    raw, controlled = (float(weights @ each.sum(1) / (total - 1)) for each in squares)
    return raw, controlled
