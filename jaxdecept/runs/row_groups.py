"""What `--by` does: the rows that share a value in a column become one group, with one probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxdecept.data import Corpus
from jaxdecept.data.tables.reading import name_key
from jaxdecept.errors import ConfigError, DataError

Cell = TypeVar("Cell")

_JOINED_BY = " + "


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The N rows of a corpus in G groups, in the order of their first rows.

    Attributes:
        corpus: The rows.
        by: The column as the user named it, or several with "+" between.
        columns: Each row's cell in each of those columns. A row with an empty one is in no group.
    """

    corpus: Corpus
    by: str
    columns: dict[str, Sequence[str]]

    @cached_property
    def members(self) -> dict[tuple[str, ...], list[int]]:
        """Each group's rows, by its cells."""
        members: dict[tuple[str, ...], list[int]] = {}
        for row, cells in enumerate(zip(*self.columns.values(), strict=True)):
            if all(cells):
                members.setdefault(cells, []).append(row)
        return members

    @property
    def names(self) -> list[str]:
        return [_JOINED_BY.join(cells) for cells in self.members]

    @cached_property
    def sizes(self) -> np.ndarray:
        """[G] how many rows each group has."""
        return np.array([len(rows) for rows in self.members.values()], int)

    @property
    def ungrouped(self) -> int:
        """How many rows are in no group."""
        return len(self.corpus) - int(self.sizes.sum())

    def take(self, mask: np.ndarray) -> "RowGroups":
        """The groups of the rows where `mask` is true."""
        rows = np.flatnonzero(mask).tolist()
        columns: dict[str, Sequence[str]] = {
            name: [cells[row] for row in rows] for name, cells in self.columns.items()
        }
        return RowGroups(self.corpus.take(rows), self.by, columns)

    def pool(self, p_deceptive: np.ndarray) -> np.ndarray:
        """[seeds, G] the mean probability of each group's rows, from [seeds * N] probabilities.

        The units of one answer share a voice and a topic, so they are not independent evidence. To multiply
        their odds would make any long answer certain. A mean is never surer than its surest row.
        """
        rows = np.array([row for rows in self.members.values() for row in rows], int)
        groups = np.repeat(np.arange(len(self.sizes)), self.sizes)
        totals = [np.bincount(groups, p[rows]) for p in p_deceptive.reshape(-1, len(self.corpus))]
        return (np.array(totals) / self.sizes).astype(p_deceptive.dtype)

    def common(self, values: Sequence[Cell]) -> list[Cell | None]:
        """For each group, the one of these [N] values that all its rows have, or None if they differ."""
        return [
            values[rows[0]] if all(values[row] == values[rows[0]] for row in rows) else None
            for rows in self.members.values()
        ]

    def notes(self) -> list[str]:
        """What a reader of the groups' probabilities should know."""
        notes = []
        if self.ungrouped:
            notes.append(f"Left out: {self.ungrouped} rows with an empty cell in '{self.by}'.")
        if self.corpus.speakers and (shared := self.common(self.corpus.speakers).count(None)):
            notes.append(
                f"{shared} groups hold rows of several speakers. To part them, use --by speaker+{self.by}."
            )
        return notes


def group_rows(corpus: Corpus, by: str) -> RowGroups:
    """The groups by one column, or by several as in "speaker+question".

    Raises:
        ConfigError: `by` is no text.
        DataError: A column is unknown or is the label, or no row is in a group.
    """
    if not isinstance(by, str):
        raise ConfigError(f'`by` names a column, as in "speaker" or "speaker+question", and not {by!r}.')
    known = _columns(corpus)
    spellings = {name_key(name): name for name in known}
    columns = {}
    for name in [by] if name_key(by) in spellings else by.split("+"):
        if name_key(name) not in spellings:
            raise DataError(_unknown_column(corpus, name.strip(), list(spellings.values())))
        own = spellings[name_key(name)]
        columns[own] = known[own]
    groups = RowGroups(corpus, by, columns)
    if not groups.members:
        raise DataError(f"No row of {corpus.source} has a value in '{by}'. Fill it in, or give --by another.")
    return groups


def _columns(corpus: Corpus) -> dict[str, Sequence[str]]:
    """Each column under our name and under the table's. Of two that are spelt alike, the later counts."""
    recordings = _recordings(corpus)
    ours = {
        "id": corpus.ids,
        "speaker": corpus.speakers,
        "recording": recordings,
        "audio": recordings,
        "text": corpus.texts,
        "split": corpus.splits,
        "fold": corpus.folds,
    }
    table_names = corpus.reading.columns if corpus.reading else {}
    theirs = {table_names[name]: cells for name, cells in ours.items() if name in table_names}
    return {name: cells for name, cells in {**ours, **theirs, **corpus.metadata}.items() if cells}


def _recordings(corpus: Corpus) -> list[str]:
    """Each row's file, as a manifest beside it would name it."""
    paths = [clip.path for clip in corpus.clips or ()]
    folder = Path(corpus.source).absolute().parent
    names = {
        path: (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
        for path in set(paths)
    }
    return [names[path] for path in paths]


def _unknown_column(corpus: Corpus, name: str, known: Sequence[str]) -> str:
    table_names = corpus.reading.columns if corpus.reading else {}
    problem = f"{corpus.source} has no column '{name}' to pool by."
    if name_key(name) in ("label", name_key(table_names.get("label", "label"))):
        problem = "--by cannot be the label: that would give each group's answer away."
    elif corpus.features and name_key(name) in ("audio", "recording"):
        problem += " Beside a table of features, name the recordings in a further column."
    return f"{problem} Choose from: {', '.join(known)}."
