"""A folder for each class: [SPLIT/]CLASS/[SPEAKER/]NAME.txt, with or without a recording of that name."""

from pathlib import PurePosixPath

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.labels import CLASS_NAMES
from jaxdecept.data.manifest import PART_NAMES
from jaxdecept.data.tables.archives import Archive
from jaxdecept.data.tables.reading import Table
from jaxdecept.errors import DataError
from jaxdecept.files import mention_ignored

_COLUMNS = dict.fromkeys(AUDIO_SUFFIXES, "audio") | {".txt": "text"}


def read(archive: Archive) -> Table | None:
    paths = [path for path in map(PurePosixPath, archive.names) if path.suffix.lower() in _COLUMNS]
    paths = _within_folders(paths, 0)
    top = 0  # a zip often holds one folder that holds the rest
    while len(tops := {path.parts[top].casefold() for path in paths}) == 1 and tops.isdisjoint(PART_NAMES):
        if tops <= CLASS_NAMES or not (deeper := _within_folders(paths, top + 1)):
            break
        paths = deeper
        top = top + 1
    has_splits = tops <= PART_NAMES.keys()
    paths = _within_folders(paths, top + has_splits)
    classes = {path.parts[top + has_splits].casefold() for path in paths}
    if len(classes) < 2 and classes.isdisjoint(CLASS_NAMES):
        return None
    if classes.isdisjoint(CLASS_NAMES) and all(path.parent.name.casefold() in CLASS_NAMES for path in paths):
        raise DataError(
            f"{archive.path} has its classes inside other folders. Lay it out as CLASS/SPEAKER/NAME."
        )
    mention_ignored(archive.path, sorted(set(archive.names) - {path.as_posix() for path in paths}))

    records: dict[PurePosixPath, dict[str, str]] = {}
    folder = archive.folder() if any(path.suffix.lower() != ".txt" for path in paths) else archive.path
    for path in paths:
        name = PurePosixPath(*path.with_suffix("").parts[top:])
        column = _COLUMNS[path.suffix.lower()]
        label, *below = name.parts[has_splits:]
        record = records.setdefault(name, {"id": name.as_posix(), "label": label})
        record["split"] = name.parts[0] if has_splits else ""
        record["speaker"] = below[0] if len(below) > 1 else ""
        if column in record:
            raise DataError(f"{archive.path} has two {column} files named {name}. Remove or rename one.")
        record[column] = archive.text(path.as_posix()) if column == "text" else str(folder / path)
    _require_alike(records, archive)
    return Table.of(str(archive.path), list(records.values()))


def _within_folders(paths: list[PurePosixPath], depth: int) -> list[PurePosixPath]:
    """Those that are in a folder at this depth. Files beside the folders, such as a README, are no rows."""
    return [path for path in paths if len(path.parts) > depth + 1]


def _require_alike(records: dict[PurePosixPath, dict[str, str]], archive: Archive) -> None:
    for column in "text", "audio":
        if 0 < len(lacking := [str(name) for name, x in records.items() if column not in x]) < len(records):
            raise DataError(
                f"{archive.path}: {len(lacking)} of {len(records)} examples have no {column} file, such as "
                f"{', '.join(lacking[:3])}. Give every recording a .txt file of its name, or none."
            )
