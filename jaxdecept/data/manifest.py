"""From a table's columns to a corpus, and back."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxdecept.data.audio import Clip
from jaxdecept.data.columns import COLUMNS, speaker_column
from jaxdecept.data.corpus import PARTS, Corpus, Features, speaker_key
from jaxdecept.data.labels import MISSING, plain_label, read_labels, remembered_labels
from jaxdecept.data.segment_times import read_spans
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables.frames import ARRAY_CELL
from jaxdecept.data.tables.reading import Table, name_key, read_table, tidy
from jaxdecept.data.tables.writing import write_table
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError

PART_NAMES = {part: part for part in PARTS} | {"training": "train", "testing": "test"}
PART_NAMES |= dict.fromkeys(("dev", "devel", "development", "val", "valid"), "validation")

_NEVER_BLANK = ("id", "audio", "label", "split", "fold")
_CLEANERS: dict[str, Callable[[str], str]] = {"text": str}
_CLEANERS |= dict.fromkeys(("id", "audio", "start", "end", "duration"), str.strip)
_MAX_PATH = 4096
_STRETCHES = 20


def corpus_from_table(
    table: Table,
    folder: Path,
    at: Mapping[str, int],
    *,
    deceptive: str | None = None,
    truthful: str | None = None,
    features: Features | None = None,
    like: Reading | None = None,
) -> Corpus:
    """The corpus whose columns are `at` these places in the table, with audio paths relative to `folder`.

    `features` take the place of the recordings. The other arguments are those of `read_corpus`.
    """
    cells = _filled_columns(table, at, is_label_named=bool(deceptive or truthful))
    if "text" not in cells and "audio" not in cells and not features:
        raise DataError(
            f"{table.source} has no 'text' column and no 'audio' column with anything in it. Its header is: "
            f"{', '.join(table.names)[:300]}. Name one with --column text=NAME or --column audio=NAME. "
            "A table of features goes beside a manifest, as --features."
        )
    for name in _NEVER_BLANK:
        if "" in cells.get(name, ()):
            table.refuse(cells[name].index(""), f"the {name} is empty. Fill it in, or remove the row.")

    reading = Reading({name: table.names[at[name]] for name in cells}, encoding=table.encoding)
    labels = None
    if "label" in cells:
        known = {**(table.labels or {}), **remembered_labels(table, at["label"], like)}
        labels, meanings, counts = read_labels(table, at["label"], deceptive, truthful, known)
        reading = dataclasses.replace(reading, labels=meanings, label_counts=counts)
    parts = [part.casefold() for part in cells.get("split", ())]
    return Corpus(
        ids=cells.get("id"),
        texts=cells.get("text"),
        clips=_clips(table, at, cells, folder) if "audio" in cells and not features else None,
        features=features,
        labels=labels,
        speakers=_speakers(table, at, cells, has_features=features is not None),
        splits=[PART_NAMES.get(part, part) for part in parts] or None,
        folds=cells.get("fold"),
        metadata={
            name.strip(): [cell.strip() for cell in table.columns[position]]
            for position, name in enumerate(table.names)
            if name.strip() and position not in at.values()
        },
        source=table.source,
        row_numbers=table.row_numbers,
        reading=reading,
    )


def with_speakers(corpus: Corpus, path: Path, encoding: str | None = None) -> Corpus:
    """The corpus with the speakers that a table of `id, speaker` gives its rows."""
    table = read_table(path, ("id", "speaker"), encoding)
    place = speaker_column(table, range(len(table.names)))
    ids = map(str.strip, table.column("id"))
    speakers = map(tidy, () if place is None else table.columns[place])
    known: dict[str, str] = {}
    for index, (name, speaker) in enumerate(zip(ids, speakers, strict=False)):
        if speaker_key(known.setdefault(name, speaker)) != speaker_key(speaker):
            table.refuse(index, f"the id '{name}' already has the speaker '{known[name]}'. Remove one row.")
    if unnamed := [name for name in corpus.ids if name not in known]:
        raise DataError(
            f"{path} gives no speaker for {len(unnamed)} ids of {corpus.source}, such as '{unnamed[0]}'. "
            "It needs the columns id and speaker, and a row for each example."
        )
    return dataclasses.replace(corpus, speakers=tuple(known[name] for name in corpus.ids))


def check_manifest_path(path: Path) -> None:
    """Refuse a name under which `write_manifest`'s file would not be read again."""
    if path.suffix.lower() != ".csv":
        raise DataError(f"The manifest is written as CSV. Give --out a file that ends in .csv, not {path}.")


def write_manifest(corpus: Corpus, path: Path) -> None:
    """Write a corpus of recordings under our column names, with paths relative to the file."""
    clips = corpus.clips or ()
    folder = path.parent.resolve()
    paths = {
        audio: Path(os.path.relpath(audio.parent.resolve() / audio.name, folder)).as_posix()
        for audio in {clip.path for clip in clips}
    }
    ours: dict[str, Sequence[object] | None] = {
        "id": corpus.ids,
        "audio": [paths[clip.path] for clip in clips],
        "start": [clip.start for clip in clips],
        "end": [clip.end for clip in clips],
        "audio_channel": [clip.channel for clip in clips],
        "text": corpus.texts,
        "label": None if corpus.labels is None else [CLASSES[label] for label in corpus.labels],
        "speaker": corpus.speakers,
        "split": corpus.splits,
        "fold": corpus.folds,
    }
    columns = {name: cells for name, cells in ours.items() if cells and set(cells) != {None}}
    for name, cells in corpus.metadata.items():
        columns[f"original_{name}" if name_key(name) in COLUMNS else name] = cells
    write_table(path, columns)


def _filled_columns(table: Table, at: Mapping[str, int], *, is_label_named: bool) -> dict[str, list[str]]:
    """The cells of our columns. A column left wholly blank is no column, nor is one of missing labels."""
    cells = {}
    for name, position in at.items():
        column = list(map(_CLEANERS.get(name, tidy), table.columns[position]))
        if name == "label" and not is_label_named and set(map(plain_label, set(column))) <= MISSING:
            continue
        if name == "text" or any(column):
            cells[name] = column
    return cells


def _speakers(
    table: Table, at: Mapping[str, int], cells: Mapping[str, list[str]], *, has_features: bool
) -> list[str] | None:
    if "speaker" in cells:
        return cells["speaker"]
    # Features leave a corpus no clips by which to keep a recording's rows, or a stretch of time, together.
    count = len(table.row_numbers)
    recordings = set(cells.get("audio", ()))
    if has_features and len(recordings) == 1 < count:
        ranks = np.argsort(np.argsort([start or 0 for start, _ in read_spans(table, at)], stable=True))
        return [f"stretch {1 + rank * min(_STRETCHES, count) // count}" for rank in ranks]
    if has_features and 1 < len(recordings) < count:
        return cells["audio"]
    return [""] * count if table.hides_speakers else None


def _clips(
    table: Table, at: Mapping[str, int], cells: Mapping[str, Sequence[str]], folder: Path
) -> list[Clip]:
    paths = {}
    for cell in dict.fromkeys(cells["audio"]):
        if len(cell) > _MAX_PATH or cell.startswith("{'") or cell == ARRAY_CELL:
            table.refuse(
                cells["audio"].index(cell),
                "the audio is not a path. Save it as a file and name that or, in a table in memory, give "
                '{"array": samples, "sampling_rate": rate}.',
            )
        paths[cell] = Path(cell) if cell in table.waveforms else folder / cell.replace("\\", "/")
    channels: list[int | None] = [None] * len(table.row_numbers)
    for index, cell in enumerate(cells.get("audio_channel", ())):
        if not (number := re.fullmatch(r"(?:([1-9]\d?)(?:[.,]0+)?)?", cell)):
            table.refuse(
                index,
                f"the audio_channel is '{cell[:30]}'. Write 1 for the left or first one, 2 for the next.",
            )
        if cell:
            channels[index] = int(number[1])
    rows = zip(cells["audio"], read_spans(table, at), channels, strict=True)
    return [
        Clip(paths[cell], start, end, channel, table.waveforms.get(cell))
        for cell, (start, end), channel in rows
    ]
