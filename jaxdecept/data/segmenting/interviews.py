"""Pairing recordings with their TextGrids and key presses."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.tables.reading import TABLE_SUFFIXES
from jaxdecept.errors import DataError
from jaxdecept.files import files_within, local_path, mention_ignored

_TEXTGRID = (".textgrid",)


class Interview(NamedTuple):
    name: str  # its path in the folder, without the suffix
    audio: Path
    textgrid: Path | None
    presses: Path | None


def find_interviews(audio: Path, textgrid: str | Path | None, presses: str | Path | None) -> list[Interview]:
    """Each of the three is a file, or a folder of files with the recordings' names."""
    names = {audio.stem: [audio]}
    if audio.is_dir():
        names = _by_name(audio, AUDIO_SUFFIXES)
        known = (*AUDIO_SUFFIXES, *_TEXTGRID, *TABLE_SUFFIXES)
        mention_ignored(
            audio, [path.name for path in files_within(audio) if path.suffix.lower() not in known]
        )
    if not names:
        raise DataError(f"{audio} holds no recordings. Their names must end in {', '.join(AUDIO_SUFFIXES)}.")

    def companions(given: str | Path | None, suffixes: Collection[str], option: str) -> Sequence[Path | None]:
        if given is None:
            return [None] * len(names)
        if (path := local_path(given)).is_dir():
            return _one_each(names, _by_name(path, suffixes), path, suffixes)
        if len(names) > 1 or not path.is_file():
            wanted = "a folder with a file for each recording" if len(names) > 1 else "a file that exists"
            raise DataError(f"{option} {path}: give {wanted}.")
        return [path]

    recordings = _one_each(names, names, audio, AUDIO_SUFFIXES)
    grids = companions(textgrid, _TEXTGRID, "--textgrid")
    return list(map(Interview, names, recordings, grids, companions(presses, TABLE_SUFFIXES, "--keypresses")))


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
