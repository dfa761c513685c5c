"""Scoring a finished run on any labelled corpus."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Clip, Corpus, clip_fingerprints
from jaxdecept.data.corpus import speaker_key
from jaxdecept.data.splitting.copies import Signatures
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.errors import DataError
from jaxdecept.runs.baselines import MAJORITY
from jaxdecept.runs.identity import describe_rows, match_rows
from jaxdecept.runs.run_folder import Row, RunFolder
from jaxdecept.runs.scoring import score_heads, usable_rows
from jaxdecept.runs.training import load

NOT_HELD_OUT = "Rows that the run was trained on are included: this is no held-out score."

_OWN_DATA = 0.1  # two corpora that share more of their rows than this do not do so by chance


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
    test = scored_rows(run, corpus, model.columns, include_seen=include_seen)
    known = {speaker_key(row.speaker) for row in rows if row.split == "train" and row.speaker}
    notes = [NOT_HELD_OUT] if include_seen else []
    if shared := known.intersection(map(speaker_key, set(test.speakers or ()))):
        notes.append(f"{len(shared)} of these speakers have the name of a speaker in the training rows.")
    facts = {"data": corpus.source, "left_out": len(corpus) - len(test), "skipped": skipped, "notes": notes}
    trained = [row.label for row in rows if row.split == "train"]
    commoner = np.full(len(test), np.mean(trained) > 0.5, float)
    baseline = {"name": MAJORITY, "is_label": False} | metrics.score(np.asarray(test.labels), commoner)
    return score_heads(test, model.predict_heads(test)) | facts | {"baselines": [baseline]}


def scored_rows(run: str | Path, corpus: Corpus, columns: Collection[str], *, include_seen: bool) -> Corpus:
    """The run's test rows, in its own data; in other data, all but those that its training could give away.

    Raises:
        DataError: The labels contradict the run's own, or no row is held out.
    """
    folder = RunFolder(run)
    recorded = folder.read_rows()
    rows = describe_rows(corpus, [""] * len(corpus), columns)
    own = {index: recorded[match] for index, match in match_rows(rows, recorded).items()}
    _refuse_opposite_labels(run, corpus, own, len(recorded))
    if include_seen:
        return corpus
    held_out = np.zeros(len(corpus), bool)
    if len(own) < len(corpus):
        held_out = ~_given_away(folder, recorded, corpus, rows, columns)
    for index, row in own.items():
        held_out[index] = row.split == "test"
    if not held_out.any():
        raise DataError(
            f"{run} was trained or validated on every row of {corpus.source}, or on its copy, recording or "
            "speaker. Give it other data, or add --include-seen for a score that is not held out."
        )
    return corpus.take(held_out)


def _refuse_opposite_labels(run: str | Path, corpus: Corpus, own: Mapping[int, Row], recorded: int) -> None:
    """A few labels may have been corrected, and a few short texts of another corpus may match by chance."""
    labels = np.asarray(corpus.labels)
    opposite = [index for index, row in own.items() if row.label != labels[index]]
    if 2 * len(opposite) > len(own) >= _OWN_DATA * min(len(corpus), recorded):
        raise DataError(
            f"The labels of {corpus.source} contradict those that {run} was trained with, in {len(opposite)} "
            f"of the {len(own)} rows that both have, such as row {corpus.row_numbers[opposite[0]]}. "
            "Give --deceptive the value that means deceptive, as in training."
        )


def _given_away(
    folder: RunFolder, recorded: list[Row], corpus: Corpus, rows: list[Row], columns: Collection[str]
) -> np.ndarray:
    """[N] the copies of rows that the run learnt from, and the rows of recordings and speakers kept apart."""
    parts = np.array([row.split for row in recorded])
    learnt = np.isin(parts, ("train", "validation"))
    signatures = Ties(corpus, listen="audio" in columns).signatures
    learnt_rows = list(itertools.compress(recorded, learnt))
    is_copy = _equal_fingerprints(learnt_rows, rows, signatures, columns)
    given_away = is_copy.copy()

    if stored := folder.read_signatures():
        known = np.concatenate([learnt, np.zeros(len(corpus), bool)])
        is_copy |= (stored + signatures).copies_of(known)[len(recorded) :]
        given_away = is_copy | _among(signatures.recordings, _kept_apart(stored.recordings, parts))
    elif corpus.clips and "audio" in columns and not corpus.features:
        # Without signatures, a part of a file is still known by the fingerprint of the whole.
        wholes = clip_fingerprints([Clip(clip.path) for clip in corpus.clips])
        given_away |= _among(wholes, {row.audio for row in learnt_rows})

    # Another corpus may use the same names for other people, but not if it has their rows too.
    names = _kept_apart([speaker_key(row.speaker or "") for row in recorded], parts)
    is_namesake = _among([speaker_key(row.speaker or "") for row in rows], names)
    is_certain = is_copy & ((signatures.families >= 0) | ("audio" in columns))
    if (is_namesake & is_certain).any():
        given_away |= is_namesake
    return given_away


def _equal_fingerprints(
    learnt: list[Row], rows: list[Row], signatures: Signatures, columns: Collection[str]
) -> np.ndarray:
    same_words = _among([row.words for row in rows], {row.words for row in learnt})
    if "audio" in columns:  # beside audio, a short text such as "yeah" identifies nothing
        same_words &= signatures.texts.any(1)
    return same_words | _among([row.audio for row in rows], {row.audio for row in learnt})


def _kept_apart(keys: Sequence[str | None], parts: np.ndarray) -> set[str | None]:
    """The keys of the rows that the run learnt from; none if its own test part shares any."""
    learnt = set(itertools.compress(keys, np.isin(parts, ("train", "validation")))) - {"", None}
    return learnt if learnt.isdisjoint(itertools.compress(keys, parts == "test")) else set()


def _among(keys: Sequence[str | None], known: Collection[str | None]) -> np.ndarray:
    return np.array([bool(key) and key in known for key in keys])
