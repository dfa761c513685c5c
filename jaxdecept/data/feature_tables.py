"""Features made elsewhere, as a corpus of their own or beside a manifest."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from jaxdecept.data import tables
from jaxdecept.data.audio import AUDIO_SUFFIXES
from jaxdecept.data.corpus import Features
from jaxdecept.data.labels import LABEL_FOR_YES
from jaxdecept.data.manifest import COLUMNS
from jaxdecept.data.tables import Table, name_key
from jaxdecept.errors import DataError

_KEYS = "id", "name", "file", "filename", "audio"
_NO_FEATURES = {
    *COLUMNS,
    *LABEL_FOR_YES,
    *_KEYS,
    "class",
    "target",
    "y",
    "index",
    "frameindex",
    "frametime",
    "",
}
_ROW_NUMBERS = re.compile(r"unnamed:_\d+|index_level_\d+")  # as pandas saves them
_OPENSMILE = re.compile(
    r"_sma|PerSec$|SegmentLength|^equivalentSoundLevel|_numOnsets$|_turn_duration$|^Turn_duration$"
)
_PEEK_BYTES = 1 << 14
_MOST_LISTED = 5


def holds_features(path: Path) -> bool:
    """Whether a file is a table of features: by its kind, or by openSMILE's names in its header."""
    suffix = path.suffix.lower()
    if suffix in (".arff", ".npy", ".npz"):
        return True
    if suffix in tables.PARQUET:
        with tables.opened_parquet(path) as parquet:
            header = ",".join(parquet.schema_arrow.names)
    else:
        with path.open("rb") as file:
            lines = file.read(_PEEK_BYTES).replace(b"\0", b"").decode("latin-1").splitlines()
        header = max(lines[:20], key=lambda line: line.count("_sma"), default="")
    # In a manifest of recordings, all other columns are metadata.
    return (
        header.count("_sma") >= 8
        and "audio" not in re.split(r"\W+", header.lower())
        and suffix not in tables.JSON
    )


def read_alone(path: Path, columns: Mapping[str, str]) -> tuple[Table, Features, dict[str, str]]:
    """The table's other columns, its features, and the mapping of columns that it implies."""
    ours = set(map(name_key, columns.values()))
    table, features = _read(path, ours, by_name=path.suffix.lower() != ".arff")
    keys, implied = list(map(name_key, table.names)), {}
    if (key := _key_column(table)) and len(set(table.column(key))) == len(table.row_numbers):
        implied["id"] = key
    if "class" in keys and "label" not in keys:
        implied["label"] = "class"
    return table, features, implied


def read_beside(path: Path, manifest: Table, columns: Mapping[str, str]) -> Features:
    """The features of each row of a manifest: by id or file name, or in order if the table has neither."""
    table, features = _read(path, set(map(name_key, manifest.names)), by_name=False)
    if not (key := _key_column(table)):
        if len(features.values) != len(manifest.row_numbers):
            raise DataError(
                f"{path} has {len(features.values)} rows and no ids, and {manifest.source} has "
                f"{len(manifest.row_numbers)}. Give both the same rows in order, or an id column."
            )
        return features
    names = [manifest.column(columns.get(name, name)) for name in ("id", "audio")]
    names = [each for each in names if each] or [[str(1 + row) for row in range(len(manifest.row_numbers))]]
    pairs = [
        (list(map(plain, ours)), list(map(plain, table.column(key))))
        for plain in (str.strip, _stem)
        for ours in names
    ]
    rows = min((_matched(*pair) for pair in pairs), key=lambda rows: rows.count(-1))
    if lost := [str(number) for number, row in zip(manifest.row_numbers, rows, strict=True) if row < 0]:
        raise DataError(
            f"{manifest.source}, row {', '.join(lost[:_MOST_LISTED])} ({len(lost)} in all): no single "
            f"row of {path} has this id or audio file in its column '{key}'. "
            "Give each row a name of its own in both tables."
        )
    return features.take(rows)


def _read(path: Path, taken: set[str], *, by_name: bool) -> tuple[Table, Features]:
    from jaxdecept.data.feature_files import read_feature_file  # slow to import

    def is_feature(name: str) -> bool:
        key = name_key(name)
        if key in _NO_FEATURES or _ROW_NUMBERS.fullmatch(key):
            return False
        return key not in taken and (not by_name or bool(_OPENSMILE.search(name)))

    return read_feature_file(path, is_feature)


def _key_column(table: Table) -> str | None:
    """openSMILE names every row 'unknown' unless it is told otherwise."""
    return next((key for key in _KEYS if set(table.column(key)) - {"", "unknown", "noname"}), None)


def _stem(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/"))
    return path.stem if path.suffix.lower() in AUDIO_SUFFIXES else path.name


def _matched(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    """For each of our names its place among theirs, or -1 unless it occurs once on each side."""
    here, there = Counter(ours), Counter(theirs)
    places = {name: place for place, name in enumerate(theirs)}
    return [places[name] if here[name] == there[name] == 1 else -1 for name in ours]
