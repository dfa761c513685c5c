"""Finished runs and cross-validations side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import read_configs
from jaxdecept.data import Corpus
from jaxdecept.runs.identity import match_rows
from jaxdecept.runs.run_folder import Row, RunFolder
from jaxdecept.runs.training import train

# The rows of Table 4 in Mendels et al. (2017), in its order.
_TABLE_4 = [
    f"paper/{name}"
    for name in ("ngram", "forest", "forest-ngram", "dnn-is13", "dnn", "blstm-mfcc", "blstm-words", "hybrid")
]

Outcomes = tuple[list[Row], np.ndarray]  # the test rows, and the share of seeds that got each right


def train_table_4(corpus: Corpus, out: Path, *, overrides: Mapping[str, Any], **flags: bool) -> list[Path]:
    """Train the paper's eight models, each into a run under `out`. `flags` are those of `train`."""
    corpus.require("audio", "text", "label", purpose="Table 4")
    corpus.recordings("Table 4")
    configs = read_configs(_TABLE_4, overrides)
    for config in configs.values():
        make_classifier(config).check_sources()
    for name, config in configs.items():
        train(
            config, corpus, out / name, overrides=None, optimizer=None, callbacks=(), start_from=None, **flags
        )
    return [out / name for name in configs]


def compare(runs: Sequence[str | Path] | str | Path) -> list[dict[str, Any]]:
    """Each run's scores, and a paired test against the first run on the test rows that the two share.

    `runs` are folders. Raises `RunError` if one is no finished run.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    names = [folder.path.resolve().name for folder in folders]
    outcomes = [_outcomes(folder) for folder in folders]
    lines = []
    for folder, name, own in zip(folders, names, outcomes, strict=True):
        results = folder.read_metrics()
        line = {key: results[key] for key in ("data", "test", "test_intervals")}
        paired = None if own is outcomes[0] else _paired(outcomes[0], own)
        lines.append(line | {"name": name if names.count(name) == 1 else str(folder.path), "paired": paired})
    return lines


def _outcomes(folder: RunFolder) -> Outcomes:
    folder.require_finished()
    rows = folder.read_rows()
    signatures = folder.read_signatures()
    if signatures and rows[0].speaker is None and len(set(signatures.recordings)) > 1:
        # The segments of a recording are no more independent than a speaker's rows.
        rows = [row._replace(speaker=key) for row, key in zip(rows, signatures.recordings, strict=True)]
    rows = [row for row in rows if row.split == "test" or row.split.startswith("fold ")]
    guesses = metrics.decide(folder.read_heads()["main"]).reshape(-1, len(rows))
    right = (guesses == [row.label for row in rows]).mean(0)
    return rows, right


def _paired(first: Outcomes, other: Outcomes) -> dict[str, float] | None:
    first_rows, first_right = first
    other_rows, other_right = other
    pairs = match_rows(first_rows, other_rows)
    shared = {one: two for one, two in pairs.items() if first_rows[one].label == other_rows[two].label}
    if not shared:
        return None
    gains = other_right[list(shared.values())] - first_right[list(shared)]
    p = metrics.paired_p_value(gains, [first_rows[one].speaker or "" for one in shared])
    return {"n": len(shared), "accuracy_gain": float(gains.mean()), "p": p}
