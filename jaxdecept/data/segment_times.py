"""Which columns of a table give the times of its segments, and those times in seconds."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from jaxdecept.data.tables.numbers import read_seconds
from jaxdecept.data.tables.reading import Table, name_letters, name_words
from jaxdecept.errors import DataError

Span = tuple[float | None, float | None]  # a start and an end, in seconds

_MILLISECONDS = ("ms", "msec", "millis", "milliseconds")
_TIME_WORDS = {
    "start": ("start", "begin", "onset", "tmin", "xmin", "tstart", "timestart", "segmentstart"),
    "end": ("end", "stop", "finish", "tmax", "xmax", "tend", "timeend", "segmentend"),
    "duration": ("duration", "dur"),
    "offset": ("offset",),
}
# The part that a column surely plays, by the letters of its name.
TIME_NAMES = {
    f"{word}{time}{unit}": part
    for part, words in _TIME_WORDS.items()
    for word in words
    for time in ("", "time")
    for unit in ("", "s", "sec", "secs", "seconds", *_MILLISECONDS)
}

# Words that may stand among others, as in `utt_start`.
_START_WORDS = {*_TIME_WORDS["start"], "beg", "from", "t0"}
_END_WORDS = {*_TIME_WORDS["end"], "offset", "to", "t1"}
_NO_SECONDS = {"sample", "samples", "frame", "frames", "index", "idx", "min", "minute", "minutes"}
_PLACES_IN_TEXT = {"char", "character", "word", "token", "line", "page"}

_DATE = re.compile(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")
_TIME = re.compile(r"\s*(\d+ days? )?\d[\d.,:]*\s*")


def time_columns(
    table: Table, free: Sequence[int] | None = None, at: Mapping[str, int] | None = None
) -> dict[str, int]:
    """The places of a segment's start, and its end or duration, among the `free` columns (by default all).

    Parts that are in `at` have a column already.
    """
    at = at or {}
    found: dict[str, list[int]] = {}
    for place in range(len(table.names)) if free is None else free:
        part = TIME_NAMES.get(name_letters(table.names[place]))
        if part and part not in at and not any(map(_DATE.match, table.columns[place])):
            found.setdefault(part, []).append(place)
    # An offset is the start beside a duration, and the end beside an onset.
    if offsets := found.pop("offset", None):
        if "start" not in found and "start" not in at:
            found["start"] = offsets
        elif {"end", "duration"}.isdisjoint([*found, *at]):
            found["end"] = offsets
    parts = {*found, *at}
    if "end" in parts or "start" not in parts:  # Without a start, a duration is that of the whole file.
        found.pop("duration", None)
    for part, places in found.items():
        if len(places) > 1:
            names = [table.names[place] for place in places]
            raise DataError(
                f"{table.source} has several columns that may be the {part}: {', '.join(map(repr, names))}. "
                f'Say which one it is, as in --column "{part}={names[0]}".'
            )
    return {part: places[0] for part, places in found.items()}


def unusual_time_columns(table: Table, free: Sequence[int], at: Mapping[str, int]) -> dict[str, int]:
    """A start and an end under names that we do not know, which would leave whole files to be heard.

    They are two neighbouring columns that rise in every row. They are taken only if their names say so
    and a recording has several rows: otherwise the files may have been cut at these times already.

    Raises:
        DataError: Two columns may be such times, but that is not sure.
    """
    if "start" in at and ("end" in at or "duration" in at):
        return {}
    recordings = list(
        zip(*(table.columns[at[x]] for x in ("audio", "audio_channel") if x in at), strict=True)
    )
    has_segments = len(set(recordings)) < len(recordings)
    starts = [at["start"]] if "start" in at else free
    ends = [at["end"]] if "end" in at else free
    for start, end in pairwise(range(len(table.names))):
        if start not in starts or end not in ends:
            continue
        start_words = set(name_words(table.names[start]))
        end_words = set(name_words(table.names[end]))
        is_named = bool(start_words & _START_WORDS and end_words & _END_WORDS)
        if not (is_named or has_segments) or (start_words | end_words) & _PLACES_IN_TEXT:
            continue
        if not (_holds_times(table, start) and _holds_times(table, end)):
            continue
        rises = _rises(table, start, end)
        if rises and is_named and has_segments and (start_words | end_words).isdisjoint(_NO_SECONDS):
            return {"start": start, "end": end}
        if rises or ("start" in at and has_segments):  # Beside a start, any number may be the duration.
            raise DataError(
                f"{table.source}: '{table.names[start]}' and '{table.names[end]}' may be the times of "
                f'segments. If so, give them in seconds, and pass --column "start={table.names[start]}" '
                f'--column "{"end" if rises else "duration"}={table.names[end]}". If not, pass --column end=.'
            )
    return {}


def _holds_times(table: Table, place: int) -> bool:
    cells = table.columns[place]
    return all(_TIME.fullmatch(cell) and not _DATE.match(cell) for cell in cells)


def _rises(table: Table, start: int, end: int) -> bool:
    try:
        spans = read_spans(table, {"start": start, "end": end})
    except DataError:
        return False
    return all((first or 0) < (last or 0) for first, last in spans)


def read_spans(table: Table, at: Mapping[str, int]) -> list[Span]:
    """Each row's start and end in seconds, from the columns `at` these places; None where there is none."""

    def seconds(part: str) -> Sequence[float | None]:
        if part not in at:
            return [None] * len(table.row_numbers)
        return read_seconds(table, part, table.columns[at[part]], _unit(table.names[at[part]]))

    spans = []
    for start, end, duration in zip(seconds("start"), seconds("end"), seconds("duration"), strict=True):
        if end is None and duration is not None:
            end = round((start or 0) + duration, 9)
        spans.append((start, end))
    return spans


def _unit(name: str) -> float:
    """The seconds that a 1 stands for in this column. ELAN's `ss.msec` is seconds with decimals."""
    words = name_words(name)
    if name_letters(name) in TIME_NAMES:
        is_milliseconds = name_letters(name).endswith(_MILLISECONDS)
    else:
        is_milliseconds = "ss" not in words and any(word in _MILLISECONDS for word in words)
    return 0.001 if is_milliseconds else 1
