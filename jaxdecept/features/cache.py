"""Features of single clips, kept in SQLite: a kill loses no committed row, and processes may share it."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from jaxdecept.errors import JaxdeceptError
from jaxdecept.features.acoustic.blocks import Item
from jaxdecept.files import cache_dir

_SECONDS_BETWEEN_COMMITS = 1.0
_SECONDS_TO_WAIT_FOR_LOCK = 120.0


class FeatureCache:
    """Flat float32 arrays of one kind from one back end, by the fingerprints of their clips.

    A clip without a fingerprint is neither found nor stored: NULL equals nothing, and the key refuses it.
    """

    def __init__(self, kind: str, backend: str, fingerprints: Sequence[str | None], version: int = 1) -> None:
        self.path = cache_dir("features") / f"{kind}-{backend}-v{version}.sqlite"
        self.fingerprints = fingerprints

    def read(self) -> Iterator[Item]:
        """The clips that are there."""
        with self._transaction() as database:
            for index, fingerprint in enumerate(self.fingerprints):
                for (data,) in database.execute("SELECT data FROM features WHERE clip = ?", (fingerprint,)):
                    yield index, np.frombuffer(data, "<f4").astype(np.float32)

    def keep(self, items: Iterable[Item]) -> Iterator[Item]:
        """Pass the items on, and store them: every second, and at the end, however that comes."""
        unsaved: list[Item] = []
        saved_at = time.monotonic()
        try:
            for item in items:
                unsaved.append(item)
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_COMMITS:
                    self._write(unsaved)
                    unsaved, saved_at = [], time.monotonic()
                yield item
        finally:
            self._write(unsaved)

    def _write(self, items: list[Item]) -> None:
        rows = ((self.fingerprints[index], values.astype("<f4").tobytes()) for index, values in items)
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT_FOR_LOCK)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS features (clip TEXT NOT NULL PRIMARY KEY, data BLOB)"
                )
                database.execute("BEGIN")
                yield database
        except sqlite3.DatabaseError as error:
            raise JaxdeceptError(
                f"The feature cache {self.path} cannot be used: {error}. "
                "Delete that file, or set JAXDECEPT_CACHE to another folder."
            ) from error
