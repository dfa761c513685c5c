"""Which rows of any corpus a run's training cannot have given away."""

import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from jaxdecept.data import Clip, clip_fingerprints
from jaxdecept.data.corpus import speaker_key
from jaxdecept.data.pooling import as_in_its_corpus
from jaxdecept.data.splitting.copies import Signatures
from jaxdecept.data.splitting.groups import Ties
from jaxdecept.runs.identity import match_rows
from jaxdecept.runs.run_folder import Row, Seen


def held_out(seen: Sequence[Seen], ties: Ties, rows: list[Row], columns: Collection[str]) -> np.ndarray:
    """[N] whether each of the `rows` of `ties.corpus` is, to all of these runs, a test row or a new one."""
    masks = []
    for run in seen:
        own = match_rows(rows, run.rows)
        mask = np.zeros(len(rows), bool)
        if len(own) < len(rows):
            mask = ~_given_away(run, ties, rows, columns)
        for index, match in own.items():
            mask[index] = run.rows[match].split == "test"
        masks.append(mask)
    return np.all(masks, axis=0)


def with_validation_held_out(seen: Seen) -> Seen:
    """For choosing a validation part, which may hold rows that were validated on before."""
    rows = [row._replace(split="test") if row.split == "validation" else row for row in seen.rows]
    return seen._replace(rows=rows)


def namesake_notes(seen: Sequence[Seen], speakers: Sequence[str] | None) -> list[str]:
    """A sentence if any of these held-out `speakers` is named like one that the runs trained on."""
    trained = set(
        _of_speakers(speaker_key, [row for run in seen for row in run.rows if row.split == "train"])
    )
    known = trained | set(map(_unpooled, trained))
    names = set(map(speaker_key, set(speakers or ()))) - {""}
    shared = [name for name in names if name in known or _unpooled(name) in trained]
    if not shared:
        return []
    return [f"{len(shared)} of these speakers have the name of a speaker in the training rows."]


def _given_away(run: Seen, ties: Ties, rows: list[Row], columns: Collection[str]) -> np.ndarray:
    """[N] the copies of rows that the run learnt from, and the rows of recordings and speakers kept apart."""
    recorded, stored = run
    corpus = ties.corpus
    parts = np.array([row.split for row in recorded])
    learnt = np.isin(parts, ("train", "validation"))
    signatures = ties.signatures
    learnt_rows = list(itertools.compress(recorded, learnt))
    is_copy = _equal_fingerprints(learnt_rows, rows, signatures, columns)
    given_away = is_copy.copy()

    if stored:
        known = np.concatenate([learnt, np.zeros(len(corpus), bool)])
        is_copy |= (stored + signatures).copies_of(known)[len(recorded) :]
        given_away = is_copy | _among(signatures.recordings, _kept_apart(stored.recordings, parts))
    elif corpus.clips and "audio" in columns and not corpus.features:
        # Without signatures, a part of a file is still known by the fingerprint of the whole.
        wholes = clip_fingerprints([Clip(clip.path, waveform=clip.waveform) for clip in corpus.clips])
        given_away |= _among(wholes, {row.audio for row in learnt_rows})

    # Another corpus may use the same names for other people, but not if it has their rows too.
    names = _kept_apart(_of_speakers(speaker_key, recorded), parts)
    pools = np.array(_of_speakers(_pool_of, rows))
    speakers = _of_speakers(_unpooled, rows)
    is_certain = is_copy & ((signatures.families >= 0) | ("audio" in columns))
    is_namesake = _among(speakers, set(map(_unpooled, names)))
    return given_away | (is_namesake & np.isin(pools, pools[is_namesake & is_certain]))


def _of_speakers(function: Callable[[str], str], rows: Sequence[Row]) -> list[str]:
    """The function of each row's speaker, computed once for each name."""
    known = {name: function(name or "") for name in {row.speaker for row in rows}}
    return [known[row.speaker] for row in rows]


def _unpooled(speaker: str | None) -> str:
    return speaker_key(as_in_its_corpus(speaker or ""))


def _pool_of(speaker: str | None) -> str:
    return (speaker or "").removeprefix(as_in_its_corpus(speaker or ""))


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
