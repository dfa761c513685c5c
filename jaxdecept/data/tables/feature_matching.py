"""Which row of a table of features belongs to each row of a manifest."""

import bisect
import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.columns import is_audio_file
from jaxdecept.data.labels import plain_label
from jaxdecept.data.segment_times import Span, read_spans, time_columns
from jaxdecept.data.tables.reading import Table, name_key, name_letters
from jaxdecept.errors import DataError

log = logging.getLogger(__name__)

KEYS = "id", "ids", "name", "file", "files", "filename", "file_name", "path", "audio", "audio_filepath"

_NO_NAMES = {"", "unknown", "noname"}  # openSMILE's, unless it is told a name
_FILE_SUFFIXES = (*AUDIO_SUFFIXES, ".txt")
_PATH_PARTS = (None, 3, 2, 1)  # how much of the end of a path is compared; None is the name as it stands
_SAME_TIME = 0.011  # seconds, as between times rounded to hundredths
_MOST_LISTED = 5


def key_column(table: Table, keys: Sequence[str] = KEYS) -> str | None:
    """The first of these columns that names the rows."""
    return next((key for key in keys if set(table.column(key)) - _NO_NAMES), None)


def is_index(name: str) -> bool:
    return name_key(name) in ("", "index") or name_key(name).startswith(("unnamed:", "index_level_"))


def matching_rows(manifest: Table, table: Table, at: Mapping[str, int]) -> list[int]:
    """By id, or by file and times; in order only if the table has no names at all.

    `at` has the place of each of our columns in the manifest.
    """
    own = {name: manifest.names[place] for name, place in at.items()}
    own_id = own.get("id", "id")
    # pandas saves names, like row numbers, in a column without a header.
    unnamed = [x for x in table.names if is_index(x) and not all(map(str.isdigit, table.column(x)))]
    ids = manifest.columns[at["id"]] if "id" in at else ()
    files = manifest.columns[at["audio"]] if "audio" in at else ()
    key = key_column(table, [own_id, own.get("audio", "audio"), *KEYS, *unnamed])
    if key is None:
        key = _column_naming(table, [*ids, *files])
    if key is None:
        return _without_names(manifest, table, at)
    theirs = table.column(key)
    if not files and name_key(key) != name_key(own_id):
        files = manifest.column(key)
    if ids and key == own_id:
        candidates = [ids]
    elif files and any(map(is_audio_file, theirs)):
        candidates = [files]
    else:
        candidates = [each for each in (ids, files) if each]
    if not ids and (key == own_id or not files):  # then ids count the rows, as `features` writes them
        candidates.append([str(1 + row) for row in range(len(manifest.row_numbers))])

    found = []
    for ours in candidates:
        spans = None
        if ours is files and "start" in at and "start" in (their_times := time_columns(table)):
            spans = read_spans(manifest, at), read_spans(table, their_times)
        for parts in _PATH_PARTS:
            found.append(_matched(_path_ends(ours, parts), _path_ends(theirs, parts), spans))
            if -1 not in found[-1]:
                break
    if len({tuple(rows) for rows in found if -1 not in rows}) > 1:
        raise DataError(
            f"The column '{key}' of {table.source} fits both the ids and the audio files of "
            f"{manifest.source}, in different orders. Rename it to id, or add the files' suffixes."
        )
    rows = min(found, key=lambda rows: rows.count(-1))
    if lost := [str(number) for number, row in zip(manifest.row_numbers, rows, strict=True) if row < 0]:
        raise DataError(
            f"{manifest.source}, row {', '.join(lost[:_MOST_LISTED])} ({len(lost)} in all): no single "
            f"row of {table.source} has this id, or this file and these times, in its column '{key}'. "
            "Give both tables a column id, with a name of its own for each row or segment."
        )
    return rows


def _column_naming(table: Table, names: Sequence[str]) -> str | None:
    """A column under any header that holds these ids or files. Bare numbers may be anything."""
    ours = {name for name in _path_ends(names, 1) if not name.isdigit()}
    for name, cells in zip(table.names, table.columns, strict=True):
        if 2 * len(ours.intersection(_path_ends(cells, 1))) > len(ours):
            return name
    return None


def _without_names(manifest: Table, table: Table, at: Mapping[str, int]) -> list[int]:
    """By text if that tells the rows apart, or else in order, which nothing in the table may contradict."""
    if "text" in at and (texts := table.column(manifest.names[at["text"]])):
        rows = _matched(_path_ends(manifest.columns[at["text"]], None), _path_ends(texts, None), None)
        if -1 not in rows:
            return rows
    count = len(manifest.row_numbers)
    if len(table.row_numbers) != count:
        raise DataError(
            f"{table.source} has {len(table.row_numbers)} rows and no ids, and {manifest.source} has "
            f"{count}. Give both the same rows in order, or an id column."
        )
    for name, theirs in zip(table.names, table.columns, strict=True):
        ours = manifest.column(name)
        if not ours and name_letters(name) in ("class", "target", "y", "labels") and "label" in at:
            ours = manifest.columns[at["label"]]
        if is_index(name) and not ours and all(map(str.isdecimal, theirs)):
            ours = sorted(theirs, key=int)
        if _in_another_order(ours, theirs):
            raise DataError(
                f"{table.source} has no ids, and its column '{name}' shows that its rows are not in the "
                f"order of {manifest.source}. Give both tables a column id."
            )
    log.info("%s has no ids, so its rows belong to those of %s in order.", table.source, manifest.source)
    return list(range(count))


def _in_another_order(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether the columns hold the same values, or the same in another code such as 1 for lie, elsewhere."""
    here = list(map(plain_label, ours))
    there = list(map(plain_label, theirs))
    if Counter(here) == Counter(there):
        return here != there
    same_counts = sorted(Counter(here).values()) == sorted(Counter(there).values())
    return same_counts and len(set(zip(here, there, strict=True))) > len(set(here))


def _path_ends(names: Sequence[str], parts: int | None) -> list[str]:
    """The last parts of each path, without the suffix of a recording or a text."""
    if parts is None:
        return [name.strip() for name in names]
    ends = []
    for name in names:
        path = name.strip().replace("\\", "/")
        if path.lower().endswith(_FILE_SUFFIXES):
            path = path.rpartition(".")[0]
        ends.append("/".join(path.split("/")[-parts:]))
    return ends


def _matched(
    ours: Sequence[str], theirs: Sequence[str], spans: tuple[list[Span], list[Span]] | None
) -> list[int]:
    """For each of our rows its place among theirs, or -1 unless the two fit only each other."""
    our_spans, their_spans = spans or ([(None, None)] * len(ours), [(None, None)] * len(theirs))
    starts: dict[str, list[tuple[float, int]]] = {}
    for place, (name, (start, _)) in enumerate(zip(theirs, their_spans, strict=True)):
        starts.setdefault(name, []).append((start or 0, place))
    for segments in starts.values():
        segments.sort()
    rows = []
    for name, (start, end) in zip(ours, our_spans, strict=True):
        segments = starts.get(name, [])
        low = bisect.bisect(segments, ((start or 0) - _SAME_TIME, 0))
        high = bisect.bisect(segments, ((start or 0) + _SAME_TIME, 0))
        near = (segments[index][1] for index in range(low, high))
        fitting = (place for place in near if _same_end(end, their_spans[place][1]))
        row = next(fitting, -1)
        rows.append(row if next(fitting, None) is None else -1)
    uses = Counter(rows)
    return [row if uses[row] == 1 else -1 for row in rows]


def _same_end(ours: float | None, theirs: float | None) -> bool:
    return ours is None or theirs is None or abs(ours - theirs) <= _SAME_TIME
