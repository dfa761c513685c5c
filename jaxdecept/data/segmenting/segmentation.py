"""From interviews to a manifest of inter-pausal units, as the CXD corpus was made."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.audio import Clip, clip_durations
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.segmenting import key_presses
from jaxdecept.data.segmenting.interviews import find_interviews
from jaxdecept.data.segmenting.textgrid import write_textgrid
from jaxdecept.data.segmenting.units import Units, UnitSettings, find_units
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.summary import spread
from jaxdecept.data.tables.writing import write_table
from jaxdecept.errors import DataError
from jaxdecept.files import check_outputs, local_path

_STATISTICS = "min", "max", "median", "mean", "deviation"


def segment(
    audio: str | Path,
    out: str | Path,
    *,
    textgrid: str | Path | None = None,
    keypresses: str | Path | None = None,
    speaker: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write the manifest `out`, with TextGrids and a table of statistics beside it, and give the counts.

    For a folder of recordings, `textgrid` and `keypresses` are folders of files with the recordings' names.
    `settings` are those of `UnitSettings`: tier, words, channel, pause, silence_db, deceptive, truthful
    and encoding.

    `audio` is a recording or a folder, `speaker` names who speaks, and `overwrite` replaces an earlier
    manifest. Raises `DataError` if a file cannot be read.
    """
    audio = local_path(audio)
    out = local_path(out)
    chosen = UnitSettings(**settings)
    if out.suffix.lower() != ".csv":
        raise DataError(f"The manifest is written as CSV. Give --out a file that ends in .csv, not {out}.")
    interviews = find_interviews(audio, textgrid, keypresses)
    statistics = out.with_suffix(".summary.csv")
    grids = [out.with_suffix(".units") / f"{each.name}.TextGrid" for each in interviews]
    grids = grids if audio.is_dir() else [out.with_suffix(".units.TextGrid")]
    check_outputs([out, statistics, *grids], [path for each in interviews for path in each[1:]])
    if not overwrite and (old := next(filter(Path.exists, [out, statistics, *grids]), None)):
        raise DataError(
            f"{old} exists, and may hold corrections. Give --out another name, or add --overwrite."
        )
    # This names all the bad recordings at once, before the long work.
    clip_durations([Clip(each.audio, channel=chosen.channel) for each in interviews])
    found = [find_units(each.audio, each.textgrid, each.presses, chosen) for each in interviews]
    labelled = [each.labels is not None for each in found]
    if any(labelled) and not all(labelled):
        raise DataError(
            f"{interviews[labelled.index(False)].textgrid} has no labels in the tier in which other "
            "TextGrids have them. Add its labels, or move its recording out of the folder."
        )
    for label, named in enumerate((chosen.truthful, chosen.deceptive)):
        if any(labelled) and named and not any(each.has_mark(label) for each in found):
            raise DataError(
                f"No key or label in {keypresses or textgrid} is '{named}'. "
                f"Give --{CLASSES[label]} the one that means {CLASSES[label]}."
            )
    # One recording is one speaker, which no split could keep apart.
    speakers = [speaker or (each.name.split("/")[0] if len(interviews) > 1 else None) for each in interviews]
    corpus = _as_corpus([each.name for each in interviews], found, speakers, chosen.channel, str(audio))
    facts: dict[str, Any] = _facts(corpus, found) | {
        "manifest": str(out),
        "textgrids": str(Path(os.path.commonpath(grids))),
    }

    for grid, units in zip(grids, found, strict=True):
        _write_units(grid, units)
    lines = facts["statistics"]
    write_table(
        statistics, {"feature": lines} | {key: [x[key] for x in lines.values()] for key in _STATISTICS}
    )
    write_table(out, _columns(corpus, out.parent))
    return facts


def _write_units(path: Path, units: Units) -> None:
    """Labels that came from a tier get one again, so that the file can be segmented as the first was."""
    more = {}
    if units.labels is not None and units.presses is None:
        more["labels"] = units.intervals([CLASSES[label] for label in units.labels])
    write_textgrid(path, "units", units.intervals(units.texts), units.seconds, more)


def units_as_corpus(audio: Path, textgrid: Path | None, settings: UnitSettings) -> Corpus:
    """The unlabelled units of one recording."""
    units = find_units(audio, textgrid, None, settings, labelled=False)
    return _as_corpus([audio.stem], [units], [None], settings.channel, str(audio))


def _as_corpus(
    names: list[str], found: list[Units], speakers: list[str | None], channel: int | None, source: str
) -> Corpus:
    rows = [
        (each, name, speaker, index)
        for each, name, speaker in zip(found, names, speakers, strict=True)
        for index in range(len(each.spans))
        if each.labels is None or each.labels[index] >= 0
    ]
    if not rows:
        total = sum(len(each.spans) for each in found)
        raise DataError(
            f"None of the {total} units of {source} has key presses that agree. Are the times seconds?"
            if total
            else f"No speech was found in {source}. Check --channel, --silence-db and --tier."
        )
    has_words = any(each.texts for each in found)
    labels = [each.labels[index] for each, _, _, index in rows if each.labels is not None]
    return Corpus(
        ids=[f"{name}-{index + 1}" for _, name, _, index in rows],
        clips=[each.clip(index, channel) for each, _, _, index in rows],
        texts=[each.texts[index] if each.texts else "" for each, _, _, index in rows] if has_words else None,
        labels=labels or None,
        speakers=[speaker for _, _, speaker, _ in rows] if any(speakers) else None,
        source=source,
    )


def _columns(corpus: Corpus, folder: Path) -> dict[str, Any]:
    clips = corpus.clips or ()
    paths = {
        p: Path(os.path.relpath(p.parent.resolve() / p.name, folder.resolve()))
        for p in {c.path for c in clips}
    }
    columns: dict[str, Any] = {
        "id": corpus.ids,
        "audio": [paths[clip.path].as_posix() for clip in clips],
        "start": [clip.start for clip in clips],
        "end": [clip.end for clip in clips],
        "audio_channel": clips[0].channel and [clip.channel for clip in clips],
        "text": corpus.texts,
        "label": None if corpus.labels is None else [CLASSES[label] for label in corpus.labels],
        "speaker": corpus.speakers,
    }
    return {name: values for name, values in columns.items() if values}


def _facts(corpus: Corpus, found: list[Units]) -> dict[str, Any]:
    """Counts, and the statistics of the kept units: Table 1 of Mendels et al."""
    labels = [label for each in found if each.labels is not None for label in each.labels.tolist()]
    outcomes = {
        "truthful": 0,
        "deceptive": 1,
        "no_press": key_presses.NO_PRESS,
        "conflict": key_presses.CONFLICT,
    }
    measures = {
        "seconds": np.array([(clip.end or 0) - (clip.start or 0) for clip in corpus.clips or ()]),
        "words": np.array([len(text.split()) for text in corpus.texts or ()]),
    }
    return {
        "recordings": len(found),
        "units": sum(len(each.spans) for each in found),
        "kept": len(corpus),
        "early_presses": sum(each.early_presses for each in found),
        "labels": {name: labels.count(value) for name, value in outcomes.items()} if labels else None,
        "statistics": {name: spread(values) for name, values in measures.items() if len(values)},
    }
