"""From interviews to a manifest of inter-pausal units, as the CXD corpus was made."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept.data import key_presses
from jaxdecept.data.audio import AUDIO_SUFFIXES, Clip, clip_durations
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splits import CLASSES
from jaxdecept.data.summary import spread
from jaxdecept.data.tables import TABLE_SUFFIXES
from jaxdecept.data.textgrid import write_textgrid
from jaxdecept.data.units import Units, UnitSettings, find_units
from jaxdecept.data.writing import write_table
from jaxdecept.errors import DataError
from jaxdecept.files import files_within

_TIER = "units"
_STATISTICS = "min", "max", "median", "mean", "deviation"


class _Interview(NamedTuple):
    name: str  # its path in the folder, without the suffix
    audio: Path
    textgrid: Path | None
    presses: Path | None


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
    `settings` are those of `UnitSettings`: tier, words, channel, pause, silence_db and deceptive.
    """
    audio, out, chosen = Path(audio).expanduser(), Path(out).expanduser(), UnitSettings(**settings)
    interviews = _interviews(audio, textgrid, keypresses)
    statistics = out.with_suffix(".summary.csv") if out.name else out
    grids = [
        out.with_suffix(".units") / f"{each.name}.TextGrid"
        if audio.is_dir()
        else out.with_suffix(".units.TextGrid")
        for each in interviews
    ]
    _check_outputs([out, statistics, *grids], interviews, overwrite)
    clip_durations(
        [Clip(each.audio, channel=chosen.channel) for each in interviews]
    )  # names all bad files now
    found = [find_units(each.audio, each.textgrid, each.presses, chosen) for each in interviews]
    # One recording is one speaker, which no split could keep apart.
    speakers = [speaker or (each.name.split("/")[0] if len(interviews) > 1 else None) for each in interviews]
    corpus = _as_corpus([each.name for each in interviews], found, speakers, chosen.channel, str(audio))
    facts: dict[str, Any] = _facts(corpus, found) | {
        "manifest": str(out),
        "textgrids": str(Path(os.path.commonpath(grids))),
    }

    for grid, units in zip(grids, found, strict=True):
        write_textgrid(grid, _TIER, units.intervals(), units.seconds)
    lines = facts["statistics"]
    write_table(
        statistics, {"feature": lines} | {key: [x[key] for x in lines.values()] for key in _STATISTICS}
    )
    write_table(out, _columns(corpus, out.parent))
    return facts


def units_as_corpus(audio: Path, textgrid: Path | None, settings: UnitSettings) -> Corpus:
    """The unlabelled units of one recording."""
    units = find_units(audio, textgrid, None, settings)
    return _as_corpus([audio.stem], [units], [None], settings.channel, str(audio))


def _interviews(audio: Path, textgrid: str | Path | None, presses: str | Path | None) -> list[_Interview]:
    names = _by_name(audio, AUDIO_SUFFIXES) if audio.is_dir() else {audio.stem: [audio]}
    if not names:
        raise DataError(f"{audio} holds no recordings. Their names must end in {', '.join(AUDIO_SUFFIXES)}.")

    def companions(given: str | Path | None, suffixes: Collection[str], option: str) -> Sequence[Path | None]:
        if given is None:
            return [None] * len(names)
        if (path := Path(given).expanduser()).is_dir():
            return _one_each(names, _by_name(path, suffixes), path, suffixes)
        if len(names) > 1 or not path.is_file():
            wanted = "a folder with a file for each recording" if len(names) > 1 else "a file that exists"
            raise DataError(f"{option} {path}: give {wanted}.")
        return [path]

    recordings = _one_each(names, names, audio, AUDIO_SUFFIXES)
    grids, keys = (
        companions(textgrid, [".textgrid"], "--textgrid"),
        companions(presses, TABLE_SUFFIXES, "--keypresses"),
    )
    return list(map(_Interview, names, recordings, grids, keys))


def _by_name(folder: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in files_within(folder, suffixes):
        found.setdefault(path.relative_to(folder).with_suffix("").as_posix(), []).append(path)
    return found


def _one_each(
    names: Collection[str], found: dict[str, list[Path]], folder: Path, suffixes: Collection[str]
) -> list[Path]:
    if problems := [
        f"{len(found.get(name, ()))} for '{name}'" for name in names if len(found.get(name, ())) != 1
    ]:
        raise DataError(
            f"{folder} must hold one file ({', '.join(suffixes)}) with the name of each recording, "
            f"but it has {', '.join(problems)}."
        )
    return [found[name][0] for name in names]


def _check_outputs(outputs: list[Path], interviews: list[_Interview], overwrite: bool) -> None:
    if outputs[0].suffix.lower() != ".csv" or outputs[0].is_dir():
        raise DataError(
            f"The manifest is written as CSV. Give --out a file that ends in .csv, not {outputs[0]}."
        )
    inputs = {path.resolve() for each in interviews for path in each[1:] if isinstance(path, Path)}
    for path in outputs:
        if path.resolve() in inputs:
            raise DataError(f"This would replace the input {path}. Give --out another name.")
        if path.exists() and not overwrite:
            raise DataError(
                f"{path} exists, and may hold corrections. Give --out another name, or add --overwrite."
            )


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
        "labels": {name: labels.count(value) for name, value in outcomes.items()} if labels else None,
        "statistics": {name: spread(values) for name, values in measures.items() if len(values)},
    }
