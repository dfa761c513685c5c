"""Filling the `text` of a corpus from its audio."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE, Clip
from jaxdecept.data.corpus import TRANSCRIBED_BY, Corpus
from jaxdecept.data.manifest import check_manifest_path, write_manifest
from jaxdecept.data.reading import CorpusSource, read_corpus
from jaxdecept.data.segmenting.words import REACH, join_words
from jaxdecept.data.tables.reading import name_key
from jaxdecept.data.transcription.recordings import transcribe_recordings
from jaxdecept.data.transcription.whisper import Whisper, WhisperSettings
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError
from jaxdecept.files import check_outputs, local_path

log = logging.getLogger(__name__)


def transcribe(
    corpus: CorpusSource, out: str | Path | None = None, *, overwrite: bool = False, **settings: Any
) -> Corpus:
    """The corpus with texts from its audio, by faster-whisper. The column `transcribed_by` names the model.

    Rows without a text get one, and so do rows that a machine transcribed. If there are no such rows, all
    get a new text, and the old one moves to the column `original_text`. Needs the `speech` extra.

    Args:
        corpus: A corpus with audio, or anything that `read_corpus` takes.
        out: A CSV file to write as its manifest.
        overwrite: Whether to replace an earlier `out`.
        **settings: `model` is one of faster-whisper's names, such as "base" or "large-v3", or a folder.
            `language` is a code such as "en", and is detected for each recording by default. `prompt` is a
            text whose style Whisper follows. `whisper_device` is "cpu" or "cuda".

    Raises:
        DataError: The audio or the model cannot be used, or `out` cannot be written.
    """
    chosen = WhisperSettings(**settings)
    corpus = read_corpus(corpus)
    clips = corpus.recordings("transcription")
    if out is not None:
        out = local_path(out)
        _check_output(out, corpus, overwrite)
    corpus.check_audio()
    whisper = Whisper(chosen)

    texts = list(corpus.texts or [""] * len(corpus))
    makers = list(corpus.other_column(TRANSCRIBED_BY) or [""] * len(corpus))
    metadata = {name: cells for name, cells in corpus.metadata.items() if name_key(name) != TRANSCRIBED_BY}
    rows = [row for row in range(len(corpus)) if makers[row] or not texts[row]]
    if not rows:
        log.info("Every row has a text already. Those move to the column original_text.")
        rows = list(range(len(corpus)))
        metadata["original_text"] = tuple(texts)
    for row, text in zip(rows, _texts(clips, rows, whisper), strict=True):
        texts[row] = text
        makers[row] = whisper.name
    if silent := [row for row in rows if not texts[row]]:
        log.warning("No words were heard in %d rows, such as %s.", len(silent), corpus.where(silent[0]))
    filled = dataclasses.replace(
        corpus, texts=tuple(texts), metadata={**metadata, TRANSCRIBED_BY: tuple(makers)}
    )
    if out is not None:
        write_manifest(filled, out)
    return filled


def _check_output(out: Path, corpus: Corpus, overwrite: bool) -> None:
    check_manifest_path(out)
    clips = corpus.clips or ()
    check_outputs([out], [corpus.source, *{clip.path for clip in clips}])
    if out.exists() and not overwrite:
        raise DataError(
            f"{out} exists, and may hold corrections. Give --out another name, or add --overwrite."
        )
    if any(clip.waveform for clip in clips):
        raise DataError("A manifest cannot name audio that is in memory. Leave out `out`, or save the audio.")
    if corpus.speakers and not any(corpus.speakers):
        raise DataError(
            f"{corpus.source} has recurring speakers but names none, and a split of the new manifest would "
            "leak them. Give --speakers a table of id and speaker."
        )


def _texts(clips: Sequence[Clip], rows: Sequence[int], whisper: Whisper) -> list[str]:
    """The texts of these rows. Those of one recording share its transcription.

    Its other rows are dealt their words too, so that a neighbour does not get them.
    """
    is_wanted = np.isin(np.arange(len(clips)), rows)
    parts: dict[Clip, list[int]] = {}
    for row, clip in enumerate(clips):
        parts.setdefault(dataclasses.replace(clip, start=None, end=None), []).append(row)
    parts = {recording: own for recording, own in parts.items() if is_wanted[own].any()}
    spans = [np.array([clips[row].span() for row in own]) / SAMPLE_RATE for own in parts.values()]
    wanted = [own_spans[is_wanted[own]] for own, own_spans in zip(parts.values(), spans, strict=True)]
    texts: dict[int, str] = {}
    heard = transcribe_recordings(list(parts), whisper, wanted)
    for own, own_spans, words in zip(parts.values(), spans, heard, strict=True):
        texts.update(zip(own, texts_of_rows(own_spans, words), strict=True))
    return [texts[row] for row in rows]


def texts_of_rows(spans: np.ndarray, words: Sequence[Cue]) -> list[str]:
    """The text of each of these spans [N, 2], which may overlap and be in any order.

    A word belongs to every span that holds its middle. If none does, it goes to a span within reach.
    """
    said: list[list[str]] = [[] for _ in spans]
    for start, end, text, _ in words:
        middle = (start + end) / 2
        distances = np.maximum(spans[:, 0] - middle, middle - spans[:, 1])
        holders = (spans[:, 0] <= middle) & (middle < spans[:, 1])
        if not holders.any() and distances.min() <= REACH:
            holders = distances == distances.min()
        for row in np.flatnonzero(holders):
            said[row].append(text)
    return list(map(join_words, said))
