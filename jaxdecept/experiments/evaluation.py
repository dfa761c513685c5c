"""Scoring a finished run on any labelled corpus."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus
from jaxdecept.errors import DataError
from jaxdecept.experiments.run import load
from jaxdecept.experiments.run_folder import RunFolder
from jaxdecept.experiments.scoring import score_heads, usable_rows
from jaxdecept.experiments.trivial import MAJORITY


def evaluate(
    run: str | Path, corpus: Corpus, *, include_seen: bool = False, skip_bad_audio: bool = False
) -> dict[str, Any]:
    """Scores in the form of metrics.json. Rows that the run learnt from are left out and counted."""
    model = load(run)
    corpus.require("label", purpose="evaluation")
    corpus, skipped = usable_rows(corpus, model.columns, skip_bad_audio=skip_bad_audio)
    rows = RunFolder(run).read_rows()
    contents = [(row, tuple(getattr(row, column) for column in model.columns)) for row in rows]
    seen = {content for row, content in contents if row.split in ("train", "validation") and not include_seen}
    # A held-out "yeah" has the content of many training rows, and is held out all the same.
    held_out = {(row.id, content) for row, content in contents if row.split == "test"}
    identities = zip(corpus.ids, zip(*map(corpus.fingerprints, model.columns), strict=True), strict=True)
    test = corpus.take([i for i, row in enumerate(identities) if row in held_out or row[1] not in seen])
    if not len(test):
        raise DataError(
            f"{run} was trained or validated on every row of {corpus.source}. Give it other data, "
            "or add --include-seen for a score that is not held out."
        )
    known = {row.speaker for row in rows if row.split == "train" and row.speaker}
    notes = ["Rows that the run was trained on are included: this is no held-out score."] * include_seen
    if shared := known.intersection(test.speakers or ()):
        notes.append(f"{len(shared)} of these speakers have the name of a speaker in the training rows.")
    facts = {"data": corpus.source, "left_out": len(corpus) - len(test), "skipped": skipped, "notes": notes}
    trained = [row.label for row in rows if row.split == "train"]
    commoner = np.full(len(test), np.mean(trained) > 0.5, float)
    baseline = {"name": MAJORITY, "is_label": False} | metrics.score(np.asarray(test.labels), commoner)
    return score_heads(test, model.predict_heads(test)) | facts | {"baselines": [baseline]}
