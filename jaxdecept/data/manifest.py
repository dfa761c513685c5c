"""From a table's columns to a corpus."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxdecept.data.audio import Clip
from jaxdecept.data.corpus import PARTS, Corpus, Features
from jaxdecept.data.labels import LABEL_FOR_YES, parse_labels
from jaxdecept.data.tables.reading import Table, name_key, read_table, tidy
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError
from jaxdecept.settings import suggest

COLUMNS = ("id", "text", "audio", "start", "end", "audio_channel", "label", "speaker", "split", "fold")

_NEVER_BLANK = ("id", "audio", "label", "split", "fold")
PART_NAMES = {part: part for part in PARTS} | {"training": "train", "testing": "test"}
PART_NAMES |= dict.fromkeys(("dev", "devel", "development", "val", "valid"), "validation")
_CLEANERS: dict[str, Callable[[str], str]] = {"text": str, "id": str.strip, "audio": str.strip}
_MAX_PATH = 4096
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,.' ])\d{3})+(?!\1)[.,]\d+")  # 1,200.25 or 1.200,25 or 1 200,25


def corpus_from_table(
    table: Table,
    folder: Path,
    columns: Mapping[str, str],
    deceptive: str | None,
    features: Features | None = None,
) -> Corpus:
    """`columns` maps our names to the table's, and audio paths are relative to `folder`.

    `features` take the place of the recordings.
    """
    if not table.row_numbers:
        raise DataError(f"{table.source} has no rows. It needs a header, then one row for each example.")
    at = _locate(table, columns)
    cells: dict[str, Sequence[str]] = {}
    for name, position in at.items():
        column = list(map(_CLEANERS.get(name, tidy), table.columns[position]))
        if name == "text" or any(column):  # A column left wholly blank is no column.
            cells[name] = column
    if "text" not in cells and "audio" not in cells and not features:
        raise DataError(
            f"{table.source} has no 'text' column and no 'audio' column with anything in it. Its header is: "
            f"{', '.join(table.names)[:300]}. Name one with --column text=NAME or --column audio=NAME. "
            "A table of features goes beside a manifest, as --features."
        )
    for name in _NEVER_BLANK:
        if "" in cells.get(name, ()):
            table.refuse(cells[name].index(""), f"the {name} is empty. Fill it in, or remove the row.")
    parts = [part.casefold() for part in cells.get("split", ())]
    labels = parse_labels(table, at["label"], deceptive or table.deceptive) if "label" in cells else None
    reading = Reading({ours: table.names[at[ours]] for ours in cells})
    return Corpus(
        ids=cells.get("id"),
        texts=cells.get("text"),
        clips=_clips(table, cells, folder) if "audio" in cells and not features else None,
        features=features,
        labels=labels,
        speakers=cells.get("speaker", [""] * len(table.row_numbers) if table.hides_speakers else None),
        splits=[PART_NAMES.get(part, part) for part in parts] or None,
        folds=cells.get("fold"),
        metadata={
            name.strip(): [cell.strip() for cell in table.columns[position]]
            for position, name in enumerate(table.names)
            if name.strip() and position not in at.values()
        },
        source=table.source,
        row_numbers=table.row_numbers,
        reading=reading,
    )


def with_speakers(corpus: Corpus, path: Path) -> Corpus:
    """The corpus with the speakers that a table of `id, speaker` gives its rows."""
    table = read_table(path, ("id", "speaker"))
    ids, speakers = table.column("id"), table.column("speaker")
    known: dict[str, str] = {}
    for index, (name, speaker) in enumerate(zip(map(str.strip, ids), map(tidy, speakers), strict=False)):
        if known.setdefault(name, speaker) != speaker:
            table.refuse(index, f"the id '{name}' already has the speaker '{known[name]}'. Remove one row.")
    if unnamed := [name for name in corpus.ids if name not in known]:
        raise DataError(
            f"{path} gives no speaker for {len(unnamed)} ids of {corpus.source}, such as '{unnamed[0]}'. "
            "It needs the columns id and speaker, and a row for each example."
        )
    return dataclasses.replace(corpus, speakers=tuple(known[name] for name in corpus.ids))


def _locate(table: Table, columns: Mapping[str, str]) -> dict[str, int]:
    """The position in the table of each of our columns that it has."""
    keys = [name_key(name) for name in table.names]
    chosen = {name_key(ours): name_key(theirs) for ours, theirs in columns.items()}
    for ours, theirs in columns.items():
        if name_key(ours) not in COLUMNS:
            raise DataError(
                f"--column {ours}={theirs}: the name before '=' must be one of ours. {suggest(ours, COLUMNS)}"
            )
        if name_key(theirs) not in keys:
            raise DataError(
                f"{table.source} has no column '{theirs}' for --column {ours}={theirs}. "
                f"{suggest(theirs, table.names)}"
            )
    free = [key for key in keys if key not in chosen.values()]
    chosen = {name: name for name in COLUMNS if name in free} | chosen
    if "label" not in chosen and len(named := [key for key in free if key in LABEL_FOR_YES]) == 1:
        chosen["label"] = named[0]
    for key in chosen.values():
        if keys.count(key) > 1:
            raise DataError(f"{table.source} has more than one column named '{key}'. Rename all but one.")
    return {ours: keys.index(key) for ours, key in chosen.items()}


def _clips(table: Table, cells: Mapping[str, Sequence[str]], folder: Path) -> list[Clip]:
    paths = {}
    for cell in dict.fromkeys(cells["audio"]):
        if len(cell) > _MAX_PATH or cell.startswith("{'"):
            table.refuse(
                cells["audio"].index(cell), "the audio is not a path. Save it as a file and name that."
            )
        paths[cell] = folder / cell.replace("\\", "/")
    blank = [""] * len(table.row_numbers)
    starts, ends = (read_seconds(table, name, cells.get(name, blank)) for name in ("start", "end"))
    channels = []
    for index, cell in enumerate(cells.get("audio_channel", blank)):
        if not (number := re.fullmatch(r"(?:([1-9]\d?)(?:[.,]0+)?)?", cell)):
            table.refuse(
                index,
                f"the audio_channel is '{cell[:30]}'. Write 1 for the left or first one, 2 for the next.",
            )
        channels.append(int(number[1]) if cell else None)
    return list(map(Clip, map(paths.__getitem__, cells["audio"]), starts, ends, channels))


def read_seconds(table: Table, name: str, cells: Sequence[str]) -> list[float | None]:
    """Times with a decimal point or a decimal comma; None where a cell is blank."""
    unclear = [index for index, cell in enumerate(cells) if _THOUSANDS_OR_DECIMAL.fullmatch(cell)]
    unsettled = len(unclear) == sum("," in cell for cell in cells)
    if unclear and unsettled and (table.comma_separated or any("." in cell for cell in cells)):
        cell = cells[unclear[0]]
        table.refuse(
            unclear[0], f"the {name} '{cell}' may be thousands or a decimal. Write it without a comma."
        )
    times: list[float | None] = []
    for index, cell in enumerate(cells):
        number = cell.replace(grouped[1], "") if (grouped := _GROUPED.fullmatch(cell)) else cell
        try:
            time = float(number.replace(",", ".")) if cell else None
        except ValueError:
            time = math.nan
        if time is not None and not math.isfinite(time):
            table.refuse(index, f"the {name} '{cell[:30]}' is not a time. Write seconds, such as 83.5.")
        times.append(time)
    return times
