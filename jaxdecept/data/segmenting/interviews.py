"""Pairing recordings with their TextGrids, transcripts and key presses."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.tables.reading import TABLE_SUFFIXES
from jaxdecept.data.transcripts.reading import TRANSCRIPT_SUFFIXES
from jaxdecept.errors import DataError
from jaxdecept.files import files_within, local_path, mention_ignored

log = logging.getLogger(__name__)

_TEXTGRID = (".textgrid",)
_ALSO_FROM_WHISPER = (".json", ".tsv", ".txt")  # it writes these beside its subtitles


class Interview(NamedTuple):
    name: str  # its path in the folder, without the suffix
    audio: Path
    textgrid: Path | None = None
    presses: Path | None = None
    transcript: Path | None = None


def find_interviews(
    audio: Path, textgrid: str | Path | None, presses: str | Path | None, transcript: str | Path | None
) -> list[Interview]:
    """Each of the four is a file, or a folder of files with the recordings' names."""
    names = {audio.stem: [audio]}
    if audio.is_dir():
        names = _by_name(audio, AUDIO_SUFFIXES)
        known = (*AUDIO_SUFFIXES, *_TEXTGRID, *TABLE_SUFFIXES, *TRANSCRIPT_SUFFIXES)
        mention_ignored(
            audio, [path.name for path in files_within(audio) if path.suffix.lower() not in known]
        )
    if not names:
        raise DataError(f"{audio} holds no recordings. Their names must end in {', '.join(AUDIO_SUFFIXES)}.")

    def companions(
        given: str | Path | None,
        suffixes: Collection[str],
        option: str,
        transcripts: Collection[Path | None] = (),
    ) -> Sequence[Path | None]:
        if given is None:
            return [None] * len(names)
        if (path := local_path(given)).is_dir():
            found = _by_name(path, suffixes)
            if option == "--transcript":
                found = _fullest_transcripts(names, found)
            elif option == "--keypresses" and transcript:
                found = {name: _without_whispers(files, transcripts) for name, files in found.items()}
            return _one_each(names, found, path, suffixes)
        if len(names) > 1 or not path.is_file():
            wanted = "a folder with a file for each recording" if len(names) > 1 else "a file that exists"
            raise DataError(f"{option} {path}: give {wanted}.")
        return [path]

    recordings = _one_each(names, names, audio, AUDIO_SUFFIXES)
    grids = companions(textgrid, _TEXTGRID, "--textgrid")
    transcripts = companions(transcript, TRANSCRIPT_SUFFIXES, "--transcript")
    keys = companions(presses, TABLE_SUFFIXES, "--keypresses", set(transcripts))
    return list(map(Interview, names, recordings, grids, keys, transcripts))


def _fullest_transcripts(names: Collection[str], found: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """A recording's transcripts in the format that tells most. "ann.en.vtt" and "ann.wav.json" count too."""
    longer: dict[str, list[Path]] = {}
    for name, files in found.items():
        if name not in names:
            longer.setdefault(name.rpartition(".")[0], []).extend(files)
    chosen = {}
    passed_over = []
    for name in names:
        files = found.get(name) or longer.get(name, [])
        best = min((file.suffix.lower() for file in files), key=TRANSCRIPT_SUFFIXES.index, default="")
        chosen[name] = [file for file in files if file.suffix.lower() == best]
        passed_over += [(chosen[name][0], file) for file in files if file not in chosen[name]]
    if passed_over:
        log.warning("Of several formats, one is read: %s, for example, and not %s.", *passed_over[0])
    return chosen


def _without_whispers(files: list[Path], transcripts: Collection[Path | None]) -> list[Path]:
    files = [file for file in files if file not in transcripts]
    return [file for file in files if file.suffix.lower() not in _ALSO_FROM_WHISPER] or files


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
