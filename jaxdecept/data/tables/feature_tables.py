"""Features made elsewhere, as a corpus of their own or beside a manifest."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from jaxdecept.data.corpus import Features
from jaxdecept.data.labels import LABEL_FOR_YES
from jaxdecept.data.manifest import COLUMNS
from jaxdecept.data.tables import reading as tables
from jaxdecept.data.tables.feature_matching import KEYS, is_index, key_column, matching_rows
from jaxdecept.data.tables.reading import Table, name_key

log = logging.getLogger(__name__)

_NO_FEATURES = {*COLUMNS, *LABEL_FOR_YES, *KEYS, "class", "target", "y", "frameindex", "frametime"}
_ABOUT_THE_ROW = re.compile(r"(^|_)(id|labels?|speaker|subject|participant|truth|veracity)($|_)")
_OPENSMILE = re.compile(
    r"_sma|PerSec$|SegmentLength|^equivalentSoundLevel|_numOnsets$|_turn_duration$|^Turn_duration$"
)
_PEEK_BYTES = 1 << 14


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
        header = max(lines[: tables.HEADER_WITHIN], key=lambda line: line.count("_sma"), default="")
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
    implied = {}
    if key := key_column(table):
        is_unique = len(set(table.column(key))) == len(table.row_numbers)
        # A name recurs where a recording has a row for each frame or segment. Those belong together.
        implied["id" if is_unique else "speaker"] = key
    implied |= {"label": "class"} if table.column("class") else {}
    return table, features, {ours: theirs for ours, theirs in implied.items() if not table.column(ours)}


def read_beside(path: Path, manifest: Table, columns: Mapping[str, str]) -> Features:
    """The features of each row of a manifest."""
    table, features = _read(path, set(map(name_key, manifest.names)), by_name=False)
    return features.take(matching_rows(manifest, table, columns))


def _read(path: Path, taken: set[str], *, by_name: bool) -> tuple[Table, Features]:
    from jaxdecept.data.tables.feature_files import read_feature_file  # slow to import

    def is_feature(name: str) -> bool:
        key = name_key(name)
        if key in _NO_FEATURES or key in taken or is_index(name):
            return False
        if _ABOUT_THE_ROW.search(key) and not by_name:
            log.warning("The column '%s' of %s is not taken for a feature", name, path)
            return False
        return not by_name or bool(_OPENSMILE.search(name))

    return read_feature_file(path, is_feature)
