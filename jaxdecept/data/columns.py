"""Which column of a table plays which part."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.corpus import speaker_key
from jaxdecept.data.labels import CLASS_NAMES, plain_label, settles_direction
from jaxdecept.data.segment_times import time_columns, unusual_time_columns
from jaxdecept.data.tables.reading import Table, name_key, name_letters
from jaxdecept.errors import DataError
from jaxdecept.settings import suggest

COLUMNS = ("id", "text", "audio", "start", "end", "audio_channel", "label", "speaker", "split", "fold")

_MAPPABLE = (*COLUMNS, "duration")

# Other names are compared by their letters alone.
_AUDIO_NAME = re.compile(r"(audio|wav|sound|recording|clip|media)?(file)?(path|name)?")

_PEOPLE = "speaker|spkr?|talker|participant|subj|author|writer|interviewee|respondent|reviewer|worker|witness"
_MAYBE_PEOPLE = "subject|sender|user|person|client|suspect"  # Bare, these yield to a column 'speaker'.
_NUMBERED = "id|name|no|nr|num|number|code|key|idx|index"
_SPEAKER_NAME = re.compile(rf"(id)?({_PEOPLE}|{_MAYBE_PEOPLE})({_NUMBERED})?|(prolific)?pid|prolificid")
_MAIL_COLUMNS = {"from", "to", "cc", "sender", "recipient", "receiver"}


def header_names(columns: Collection[str]) -> list[str]:
    """The names by which a manifest's header is known, beside these of the caller."""
    parts = [part for name in columns if "+" in name for part in name.split("+")]
    return [*COLUMNS, "audio_filepath", *filter(None, [*columns, *parts])]


def with_joined_text(table: Table, name: str, *, required: bool) -> Table:
    """For a `name` such as "title+body", the table with those columns as one, each on a line of its own."""
    parts = [part.strip() for part in name.split("+")]
    if len(parts) == 1 or table.column(name):
        return table
    if missing := [part for part in parts if not table.column(part)]:
        if required:
            raise DataError(
                f"{table.source} has no column '{missing[0]}' for --column text={name}. "
                f"{suggest(missing[0], table.names)}"
            )
        return table
    rows = zip(*map(table.column, parts), strict=True)
    texts = ["\n".join(filter(None, map(str.strip, cells))) for cells in rows]
    kept = [place for place, own in enumerate(table.names) if name_key(own) not in map(name_key, parts)]
    return dataclasses.replace(
        table,
        names=[name, *(table.names[place] for place in kept)],
        columns=[texts, *(table.columns[place] for place in kept)],
    )


def locate(table: Table, columns: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, int]:
    """The place in the table of each of our columns that it has.

    `columns` maps our names to the table's, or to "" for none. Next count an `earlier` table's names,
    then our own, and last the other names that people use.
    """
    keys = [name_key(name) for name in table.names]
    chosen = _checked(table, columns)
    for ours, theirs in earlier.items():
        if ours not in chosen and name_key(theirs) not in chosen.values() and _fits(table, ours, theirs):
            chosen[ours] = name_key(theirs)
    is_speaker_settled = "speaker" in chosen
    for name in COLUMNS:
        if name in keys and name not in chosen.values():
            chosen.setdefault(name, name)
    for key in filter(None, chosen.values()):
        if keys.count(key) > 1:
            raise DataError(f"{table.source} has more than one column named '{key}'. Rename all but one.")
    at = {ours: keys.index(key) for ours, key in chosen.items() if key}

    free = [place for place, cells in enumerate(table.columns) if place not in at.values() and any(cells)]
    found = {"label": _label_column(table, free), "audio": _audio_column(table, free)}
    if not is_speaker_settled:
        speaker = speaker_column(table, [*free, at["speaker"]] if "speaker" in at else free)
        if speaker is not None:
            at["speaker"] = speaker
    at |= {ours: place for ours, place in found.items() if ours not in chosen and place is not None}
    if "audio" in at:
        times = time_columns(table, free, at)
        at |= {ours: place for ours, place in times.items() if ours not in chosen}
        if "" not in (chosen.get("start"), chosen.get("end")):
            at |= unusual_time_columns(table, [place for place in free if place not in at.values()], at)
    return {ours: at[ours] for ours in _MAPPABLE if ours in at}


def _checked(table: Table, columns: Mapping[str, str]) -> dict[str, str]:
    keys = set(map(name_key, table.names))
    for ours, theirs in columns.items():
        if ours not in _MAPPABLE:
            raise DataError(
                f"--column {ours}={theirs}: the name before '=' must be one of ours. "
                f"{suggest(ours, _MAPPABLE)}"
            )
        if theirs and name_key(theirs) not in keys:
            raise DataError(
                f"{table.source} has no column '{theirs}' for --column {ours}={theirs}. "
                f"{suggest(theirs, table.names)}"
            )
    return {ours: name_key(theirs) for ours, theirs in columns.items()}


def _fits(table: Table, ours: str, theirs: str) -> bool:
    cells = table.column(theirs)
    return any(cells) and (ours != "id" or len(set(cells)) == len(cells))


def _label_column(table: Table, free: Sequence[int]) -> int | None:
    named = [place for place in free if settles_direction(table.names[place])]
    if len(named) == 1:
        return named[0]
    for place in free:
        if (
            name_key(table.names[place]) == "class"
            and set(map(plain_label, set(table.columns[place]))) <= CLASS_NAMES
        ):
            return place
    return None


def is_audio_file(name: str) -> bool:
    return name.strip().lower().endswith(AUDIO_SUFFIXES)


def _audio_column(table: Table, free: Sequence[int]) -> int | None:
    named = [place for place in free if _AUDIO_NAME.fullmatch(name_letters(table.names[place]))]
    files = [
        place
        for place in named
        if all(cell in table.waveforms or is_audio_file(cell) for cell in table.columns[place])
    ]
    return files[0] if len(files) == 1 else None


def is_speaker_name(name: str) -> bool:
    """Whether a column of this name says who spoke or wrote."""
    return bool(_SPEAKER_NAME.fullmatch(name_letters(name)))


def speaker_column(table: Table, places: Sequence[int]) -> int | None:
    """The one of these columns that names the speaker. Several are refused."""
    named = {
        place: name_letters(table.names[place])
        for place in places
        if is_speaker_name(table.names[place]) and any(table.columns[place])
    }
    named = {place: name for place, name in named.items() if name != "subject" or _holds_people(table, place)}
    candidates = list(named)
    own = next((place for place in candidates if named[place] == "speaker"), None)
    if own is not None:
        people = [place for place in candidates if named[place] not in _MAYBE_PEOPLE.split("|")]
        speakers = table.columns[own]
        candidates = [
            place for place in people if place == own or _cuts_across(table.columns[place], speakers)
        ]
    if len(candidates) > 1:
        names = [table.names[place] for place in candidates]
        raise DataError(
            f"{table.source} has several columns that may name the speaker: {', '.join(map(repr, names))}. "
            f'Say which one is kept apart in splits, as in --column "speaker={names[0]}".'
        )
    return next(iter(candidates), None)


def _holds_people(table: Table, place: int) -> bool:
    """Whether a column 'subject' has the subjects of a study, rather than those of e-mails or articles."""
    if not _MAIL_COLUMNS.isdisjoint(map(name_letters, table.names)):
        return False
    values = set(table.columns[place])
    return 4 * sum(map(_is_phrase, values)) < len(values)


def _is_phrase(value: str) -> bool:
    words = value.split()
    if len(words) > 3 or re.search(r"[:?!]|,\S", value):
        return True
    if len(words) < 2 or value.istitle() or (len(words) == 2 and re.search(r"\d", value)):
        return False
    return len(words) == 3 or not (value.islower() or value.isupper())


def _cuts_across(people: Sequence[str], speakers: Sequence[str]) -> bool:
    """Whether keeping the speakers apart would leave one of these people on both sides."""
    pairs = {(speaker_key(one), speaker_key(other)) for one, other in set(zip(people, speakers, strict=True))}
    known = [person for person, _ in pairs if person]
    return len(known) > len(set(known)) > 1
