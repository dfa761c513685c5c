"""From interviews to a manifest of inter-pausal units, as the CXD corpus was made."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.corpus import TRANSCRIBED_BY, Corpus
from jaxdecept.data.manifest import check_manifest_path, write_manifest
from jaxdecept.data.segmenting import key_presses
from jaxdecept.data.segmenting.interviews import Interview, find_interviews
from jaxdecept.data.segmenting.textgrid import write_textgrid
from jaxdecept.data.segmenting.units import Units, UnitSettings, find_units
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.summary import spread
from jaxdecept.data.tables.writing import write_table
from jaxdecept.errors import DataError
from jaxdecept.files import check_outputs, local_path

log = logging.getLogger(__name__)

_STATISTICS = "min", "max", "median", "mean", "deviation"


def segment(
    audio: str | Path,
    out: str | Path,
    *,
    textgrid: str | Path | None = None,
    keypresses: str | Path | None = None,
    transcript: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write the manifest `out`, with TextGrids and a table of statistics beside it, and give the counts.

    Args:
        audio: A recording, or a folder of them. For a folder, the next three are folders of files with the
            recordings' names.
        out: The CSV file to write.
        textgrid: A Praat TextGrid of speech, words or labels.
        keypresses: A table of `time` and `key`.
        transcript: Whisper's or WhisperX's JSON, or an SRT, WebVTT or ELAN file.
        overwrite: Whether to replace an earlier manifest.
        **settings: The command's other options: `tier`, `words`, `channel`, `pause`, `silence_db`, `speaker`,
            `keep_speaker`, `drop_speaker`, `deceptive`, `truthful` and `encoding`. `transcribe=True` gets the
            words from faster-whisper, with the settings of `jaxdecept.transcribe`.

    Raises:
        DataError: A file cannot be read, or no speech is found.
    """
    audio = local_path(audio)
    out = local_path(out)
    chosen = UnitSettings(**settings)
    check_manifest_path(out)
    interviews = find_interviews(audio, textgrid, keypresses, transcript)
    statistics = out.with_suffix(".summary.csv")
    grids = [out.with_suffix(".units") / f"{each.name}.TextGrid" for each in interviews]
    grids = grids if audio.is_dir() else [out.with_suffix(".units.TextGrid")]
    check_outputs([out, statistics, *grids], [path for each in interviews for path in each[1:]])
    if not overwrite and (old := next(filter(Path.exists, [out, statistics, *grids]), None)):
        raise DataError(
            f"{old} exists, and may hold corrections. Give --out another name, or add --overwrite."
        )
    found = find_units(interviews, chosen)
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
    corpus = _as_corpus([each.name for each in interviews], found, chosen, str(audio))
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
    write_manifest(corpus, out)
    return facts


def _write_units(path: Path, units: Units) -> None:
    """Labels that came from a tier get one again, so that the file can be segmented as the first was."""
    more = {}
    if units.labels is not None and units.presses is None:
        more["labels"] = units.intervals([CLASSES[label] for label in units.labels])
    write_textgrid(path, "units", units.intervals(units.texts), units.seconds, more)


def units_as_corpus(
    audio: Path, textgrid: Path | None, settings: UnitSettings, transcript: Path | None = None
) -> Corpus:
    """The unlabelled units of one recording."""
    found = find_units([Interview(audio.stem, audio, textgrid, None, transcript)], settings, labelled=False)
    return _as_corpus([audio.stem], found, settings, str(audio))


def _as_corpus(names: list[str], found: list[Units], settings: UnitSettings, source: str) -> Corpus:
    rows = [
        (each, name, index)
        for each, name in zip(found, names, strict=True)
        for index in range(len(each.spans))
        if each.labels is None or each.labels[index] >= 0
    ]
    if not rows:
        if total := sum(len(each.spans) for each in found):
            raise DataError(
                f"None of the {total} units of {source} has key presses that agree. Are the times seconds?"
            )
        raise DataError(
            f"No speech was found in {source}. Check --channel and any --tier. For a sound that the detector "
            "does not take for a voice, --silence-db 30 finds pauses by loudness alone."
        )
    if silent := [name for each, name in zip(found, names, strict=True) if not len(each.spans)]:
        log.warning("No speech was found in %s.", ", ".join(silent))
    has_words = any(each.texts for each in found)
    labels = [each.labels[index] for each, _, index in rows if each.labels is not None]
    by_name = dict(zip(names, _speakers(names, found, settings.speaker), strict=True))
    speakers = [by_name[name][index] for _, name, index in rows]
    makers = [each.transcribed_by for each, _, _ in rows]
    return Corpus(
        ids=[f"{name}-{index + 1}" for _, name, index in rows],
        clips=[each.clip(index, settings.channel) for each, _, index in rows],
        texts=[each.texts[index] if each.texts else "" for each, _, index in rows] if has_words else None,
        labels=labels or None,
        speakers=speakers if any(speakers) else None,
        metadata={TRANSCRIBED_BY: makers} if any(makers) else None,
        source=source,
    )


def _speakers(names: list[str], found: list[Units], given: str | None) -> list[list[str]]:
    """The speaker of each unit of each recording.

    One person alone in the only recording gets no name, since no split could keep that person apart. In a
    folder, a transcript's names, such as SPEAKER_00, may mean other people in the next recording. So they
    follow the file's or subfolder's name, and only if all of its transcripts have the same ones: otherwise
    a split would take one person for several.
    """
    if given:
        return [[given] * len(units.spans) for units in found]
    if len(found) == 1:
        return [found[0].speakers or [""] * len(found[0].spans)]
    people = [name.split("/")[0] for name in names]
    named: dict[str, set[frozenset[str]]] = {}
    for person, units in zip(people, found, strict=True):
        named.setdefault(person, set()).add(frozenset(units.speakers or ()) - {""})
    speakers = []
    for person, units in zip(people, found, strict=True):
        if units.speakers and len(named[person]) == 1:
            speakers.append([f"{person}/{name}" if name else person for name in units.speakers])
        else:
            speakers.append([person] * len(units.spans))
    return speakers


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
