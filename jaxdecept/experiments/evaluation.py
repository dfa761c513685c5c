"""Scoring a finished run on any labelled corpus."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus
from jaxdecept.data.splitting.groups import text_keys
from jaxdecept.errors import DataError
from jaxdecept.runs.baselines import MAJORITY
from jaxdecept.runs.identity import describe_rows
from jaxdecept.runs.run_folder import Row, RunFolder
from jaxdecept.runs.scoring import score_heads, usable_rows
from jaxdecept.runs.training import load

NOT_HELD_OUT = "Rows that the run was trained on are included: this is no held-out score."


def evaluate(
    run: str | Path,
    corpus: Corpus,
    *,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Scores in the form of metrics.json. Rows that the run did not hold out are left out and counted."""
    model = load(run, overrides)
    corpus, skipped = usable_rows(corpus, [*model.columns, "label"], skip_bad_audio=skip_bad_audio)
    rows = RunFolder(run).read_rows()
    test = corpus if include_seen else held_out_rows(run, rows, corpus, model.columns)
    known = {row.speaker for row in rows if row.split == "train" and row.speaker}
    notes = [NOT_HELD_OUT] * include_seen
    if shared := known.intersection(test.speakers or ()):
        notes.append(f"{len(shared)} of these speakers have the name of a speaker in the training rows.")
    facts = {"data": corpus.source, "left_out": len(corpus) - len(test), "skipped": skipped, "notes": notes}
    trained = [row.label for row in rows if row.split == "train"]
    commoner = np.full(len(test), np.mean(trained) > 0.5, float)
    baseline = {"name": MAJORITY, "is_label": False} | metrics.score(np.asarray(test.labels), commoner)
    return score_heads(test, model.predict_heads(test)) | facts | {"baselines": [baseline]}


def held_out_rows(run: str | Path, recorded: list[Row], corpus: Corpus, columns: Collection[str]) -> Corpus:
    """The run's test rows, in its own data; in other data, all but copies of the rows that it learnt from."""
    test = corpus.take(_held_out(corpus, recorded, columns))
    if not len(test):
        raise DataError(
            f"{run} was trained or validated on every row of {corpus.source}. Give it other data, "
            "or add --include-seen for a score that is not held out."
        )
    return test


def _held_out(corpus: Corpus, recorded: list[Row], columns: Collection[str]) -> list[bool]:
    """A row of the run's own data is held out if tested; any other, unless it copies one learnt from."""

    def key(row: Row) -> tuple[str | None, ...]:
        return row.id, row.audio, row.text if "text" in columns else None

    def is_copy(row: Row, is_long: bool) -> bool:
        # Beside audio, a short text such as "yeah" identifies nothing.
        return row.audio in heard or (row.words in read and (is_long or "audio" not in columns))

    parts = {key(row): row.split for row in recorded}
    learnt = [row for row in recorded if row.split in ("train", "validation")]
    heard, read = {row.audio for row in learnt} - {None}, {row.words for row in learnt} - {None}
    rows, long_texts = (
        describe_rows(corpus, [""] * len(corpus), columns),
        text_keys(corpus.texts or [""] * len(corpus)),
    )
    return [
        parts[key(row)] == "test" if key(row) in parts else not is_copy(row, bool(long_text))
        for row, long_text in zip(rows, long_texts, strict=True)
    ]
