"""Bytes by key in an SQLite file of the cache: a kill loses no committed row, and processes may share it."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import xxhash

log = logging.getLogger(__name__)

_SECONDS_TO_WAIT_FOR_LOCK = 120.0


class Store:
    """What can be computed again. A row that is damaged is missing, and a file that is damaged starts anew.

    Where the file cannot be used at all, as on a full disk, nothing is found and nothing is kept.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._warned = False

    def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Those of the keys that are there, whole."""
        query = "SELECT CAST(data AS BLOB), CAST(checksum AS BLOB) FROM checked WHERE key = ?"
        found = {}
        with self._passing_over_errors(), self._transaction() as database:
            for key in keys:
                for data, checksum in database.execute(query, (key,)):
                    if data is not None and checksum == _checksum(key, data):
                        found[key] = data
        return found

    def read_unchecked(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The same from the table of version 0.1, whose rows have no checksum."""
        query = "SELECT CAST(data AS BLOB) FROM features WHERE clip = ? AND data IS NOT NULL"
        found = {}
        with self._passing_over_errors(), self._transaction() as database:
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'features'").fetchall():
                for key in keys:
                    for (data,) in database.execute(query, (key,)):
                        found[key] = data
        return found

    def write(self, values: Mapping[str, bytes]) -> None:
        """Add or replace these, all in one commit."""
        if not values:
            return
        rows = ((key, _checksum(key, data), data) for key, data in values.items())
        with self._passing_over_errors(), self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT_FOR_LOCK)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS checked (key TEXT PRIMARY KEY, checksum, data)")
            database.execute("BEGIN")
            yield database

    @contextmanager
    def _passing_over_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # SQLITE_ERROR: our statements are sound, so the file's list of tables is not.
            damage = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in damage:
                with suppress(OSError):
                    self.path.unlink()
            elif not self._warned:
                self._warned = True
                log.warning("Working without the cache %s: %s", self.path, error)


def _checksum(key: str, data: bytes) -> bytes:
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(key.encode()))
