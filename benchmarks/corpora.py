"""The synthetic corpora of the whole jobs. Their manifests fix the parts and folds for every side."""

import csv
import functools
import itertools
from pathlib import Path

import numpy as np

from jaxdecept.data import synthetic_corpus, write_table

FOLDS = 5
HELD_OUT_SHARE = 0.15  # for each of validation and test

_HOTELS = 20
_WORD_TYPES = 20_000
_CUE_WORDS, _CUE_SHARE, _CUE_MISLEADS = 30, 0.06, 0.1


@functools.cache
def speech(scratch: Path, rows: int) -> Path:
    """The manifest of WAV files and transcripts that are shaped as CXD's units."""
    manifest = synthetic_corpus(scratch / f"whole-job-speech-{rows}", rows=rows, seed=0)
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        names, *lines = csv.reader(file)
    return _write(manifest, dict(zip(names, map(list, zip(*lines, strict=True)), strict=True)))


@functools.cache
def reviews(scratch: Path, rows: int) -> Path:
    """The manifest of texts with the lengths and the vocabulary's size of Ott's reviews.

    Each class has words of its own. One text in ten uses the other class's, so the best score is about 90%.
    """
    random = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = np.array(
        ["".join(x) for x in itertools.islice(itertools.product(syllables, repeat=3), _WORD_TYPES)]
    )
    frequencies = (np.arange(_WORD_TYPES) + 6.0) ** -1.4  # the law of Zipf and Mandelbrot
    lengths = random.lognormal(np.log(147), 0.53, rows).clip(25, 860).astype(int)
    labels = np.arange(rows) % 2
    styles = np.repeat(labels ^ (random.random(rows) < _CUE_MISLEADS), lengths)
    plain = random.choice(_WORD_TYPES, len(styles), p=frequencies / frequencies.sum())
    cues = _WORD_TYPES - 1 - styles * _CUE_WORDS - random.integers(_CUE_WORDS, size=len(styles))
    tokens = words[np.where(random.random(len(styles)) < _CUE_SHARE, cues, plain)]
    columns = {
        "id": [f"synthetic-{row:05d}" for row in range(rows)],
        "text": [" ".join(text) for text in np.split(tokens, np.cumsum(lengths)[:-1])],
        "label": ["deceptive" if label else "truthful" for label in labels],
        "speaker": [f"hotel-{row * _HOTELS // rows:02d}" for row in range(rows)],
    }
    return _write(scratch / f"synthetic-reviews-{rows}.csv", columns)


def _write(manifest: Path, columns: dict[str, list[str]]) -> Path:
    names, speakers = np.unique(columns["speaker"], return_inverse=True)
    held_out = round(HELD_OUT_SHARE * len(names))
    parts = np.select([speakers < held_out, speakers < 2 * held_out], ["test", "validation"], "train")
    write_table(manifest, columns | {"split": parts.tolist(), "fold": [str(1 + x % FOLDS) for x in speakers]})
    return manifest
