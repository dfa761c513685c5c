"""Tables of predictions, for rows or for groups of rows."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus
from jaxdecept.data.tables.writing import unguard
from jaxdecept.runs.row_groups import RowGroups

Predictions = dict[str, Sequence[object] | np.ndarray]  # each column's values, by its name

_OURS = ("id", "p_deceptive", "prediction", "label", "speaker", "rows", "seed")
_HEADER = re.compile(r"id,p_deceptive,prediction(,start,end)?(,label)?(,speaker)?")
_LONGEST_LINE = 1 << 16


def row_predictions(corpus: Corpus, p_deceptive: np.ndarray, more: Predictions | None = None) -> Predictions:
    """A line for each probability. They may go over the corpus several times, once for each seed."""
    seeds = len(p_deceptive) // max(len(corpus), 1)
    table = _first_columns(list(corpus.ids) * seeds, p_deceptive) | (more or {})
    return table | {name: cells * seeds for name, cells in _known_of_rows(corpus).items()}


def group_predictions(groups: RowGroups, p_deceptive: np.ndarray, first_seed: int = 0) -> Predictions:
    """A line for each group and seed, from the rows' probabilities. Where its rows differ, a cell is None."""
    pooled = groups.pool(p_deceptive)
    seeds = len(pooled)
    known = _known_of_rows(groups.corpus)
    table = _first_columns(groups.names * seeds, pooled.ravel())
    table |= {name: groups.common(cells) * seeds for name, cells in known.items()}
    table["rows"] = groups.sizes.tolist() * seeds
    for name, cells in groups.columns.items():
        if name != "id" and list(cells) != known.get(name.lower()):
            table[f"by {name}" if name in _OURS else name] = groups.common(cells) * seeds
    if seeds > 1:
        table["seed"] = np.repeat(first_seed + np.arange(seeds), len(groups.sizes))
    return table


def is_predictions_file(path: Path) -> bool:
    """Whether a file has the columns that `predict` writes, and none that somebody has added."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header, first = (next(csv.reader([file.readline(_LONGEST_LINE)]), []) for _ in range(2))
    end = header.index("rows") if "rows" in header else len(header)
    # After `rows` come the columns that were pooled by, whose cells make up the id.
    is_in_id = all(cell and unguard(cell) in first[0] for cell in first[end + 1 :])
    return bool(_HEADER.fullmatch(",".join(header[:end]))) and is_in_id


def _first_columns(ids: Sequence[str], p_deceptive: np.ndarray) -> Predictions:
    return {"id": ids, "p_deceptive": p_deceptive, "prediction": metrics.decide(p_deceptive)}


def _known_of_rows(corpus: Corpus) -> dict[str, list[object]]:
    known: dict[str, list[object]] = {}
    if corpus.labels is not None:
        known["label"] = corpus.labels.tolist()
    if corpus.speakers:
        known["speaker"] = list(corpus.speakers)
    return known
