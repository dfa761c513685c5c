"""Which row of a table of features belongs to each row of a manifest."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.tables.reading import Table, name_key
from jaxdecept.errors import DataError

log = logging.getLogger(__name__)

KEYS = "id", "ids", "name", "file", "files", "filename", "path", "audio"
_NO_NAMES = {"", "unknown", "noname"}  # openSMILE's, unless it is told a name
_MOST_LISTED = 5


def key_column(table: Table, keys: Sequence[str] = KEYS) -> str | None:
    return next((key for key in keys if set(table.column(key)) - _NO_NAMES), None)


def matching_rows(manifest: Table, table: Table, columns: Mapping[str, str]) -> list[int]:
    """By id or by audio file; in order only if the table has no names at all."""
    own_id, own_audio = (columns.get(name, name) for name in ("id", "audio"))
    # pandas saves names, like row numbers, in a column without a header.
    unnamed = [
        name for name in table.names if is_index(name) and not all(map(str.isdigit, table.column(name)))
    ]
    if (key := key_column(table, [own_id, own_audio, *KEYS, *unnamed])) is None:
        return _in_order(manifest, table)
    theirs, ids, files = table.column(key), manifest.column(own_id), manifest.column(own_audio)
    if ids and key == own_id:
        candidates = [ids]
    elif files and any(_is_file(name) for name in theirs):
        candidates = [files]
    else:
        candidates = [each for each in (ids, files) if each]
    if not ids and (key == own_id or not files):  # then ids count the rows, as `features` writes them
        candidates.append([str(1 + row) for row in range(len(manifest.row_numbers))])
    found = [_matched(ours, theirs, plain) for plain in (str.strip, _stem) for ours in candidates]
    if len({tuple(rows) for rows in found if -1 not in rows}) > 1:
        raise DataError(
            f"The column '{key}' of {table.source} fits both the ids and the audio files of "
            f"{manifest.source}, in different orders. Rename it to id, or add the files' suffixes."
        )
    rows = min(found, key=lambda rows: rows.count(-1))
    if lost := [str(number) for number, row in zip(manifest.row_numbers, rows, strict=True) if row < 0]:
        raise DataError(
            f"{manifest.source}, row {', '.join(lost[:_MOST_LISTED])} ({len(lost)} in all): no single "
            f"row of {table.source} has this id or audio file in its column '{key}'. "
            "Give both tables a column id, with a name of its own for each row or segment."
        )
    return rows


def is_index(name: str) -> bool:
    return name_key(name) in ("", "index") or name_key(name).startswith(("unnamed:", "index_level_"))


def _in_order(manifest: Table, table: Table) -> list[int]:
    if len(table.row_numbers) != len(manifest.row_numbers):
        raise DataError(
            f"{table.source} has {len(table.row_numbers)} rows and no ids, and {manifest.source} has "
            f"{len(manifest.row_numbers)}. Give both the same rows in order, or an id column."
        )
    log.warning(
        "%s has no ids, so its rows are taken to be in the order of %s", table.source, manifest.source
    )
    return list(range(len(table.row_numbers)))


def _is_file(name: str) -> bool:
    return name.strip().lower().endswith(AUDIO_SUFFIXES)


def _stem(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/"))
    return path.stem if _is_file(name) else path.name


def _matched(ours: Sequence[str], theirs: Sequence[str], plain: Callable[[str], str]) -> list[int]:
    """For each of our names its place among theirs, or -1 unless it occurs once on each side."""
    here, there = Counter(map(plain, ours)), Counter(map(plain, theirs))
    places = {plain(name): place for place, name in enumerate(theirs)}
    return [places[name] if here[name] == there[name] == 1 else -1 for name in map(plain, ours)]
