"""Features made elsewhere, as a corpus of their own or beside a manifest."""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxdecept.data.columns import COLUMNS, is_speaker_name, speaker_column
from jaxdecept.data.corpus import Features
from jaxdecept.data.labels import LABEL_FOR_YES
from jaxdecept.data.segment_times import TIME_NAMES
from jaxdecept.data.tables import formats, text_files
from jaxdecept.data.tables import reading as tables
from jaxdecept.data.tables.feature_files import ARRAYS, read_feature_file
from jaxdecept.data.tables.feature_matching import KEYS, is_index, key_column, matching_rows
from jaxdecept.data.tables.reading import Table, name_key, name_letters, name_words

log = logging.getLogger(__name__)

_HEADER_NAMES = (*COLUMNS, *KEYS, "class", "target", "frameIndex", "frameTime")
_NO_FEATURES = set(map(name_letters, (*_HEADER_NAMES, *LABEL_FOR_YES, *TIME_NAMES, "y")))
_NO_FEATURES -= {"duration", "onset", "offset"}  # These may be measurements.
_ABOUT_THE_ROW = {"id", "label", "labels", "speaker", "subject", "participant", "truth", "veracity"}
_OPENSMILE = re.compile(
    r"_sma|PerSec$|SegmentLength|^equivalentSoundLevel|_numOnsets$|_turn_duration$|^Turn_duration$"
)
_PEEK_BYTES = 1 << 14


def holds_features(path: Path) -> bool:
    """Whether a file is a table of features: by its kind, or by openSMILE's names in its header."""
    suffix = text_files.format_suffix(path)
    if suffix in (".arff", *ARRAYS):
        return True
    if suffix in tables.JSON:
        return False
    if suffix in tables.PARQUET:
        with formats.opened_parquet(path) as parquet:
            lines = [",".join(parquet.schema_arrow.names)]
    elif suffix in tables.WORKBOOKS:
        sheets = formats.sheets(path, tables.HEADER_WITHIN)
        lines = [",".join(cells) for rows in sheets.values() for cells in rows]
    else:
        with text_files.opened(path) as file:
            lines = file.read(_PEEK_BYTES).replace(b"\0", b"").decode("latin-1").splitlines()
        lines = lines[: tables.HEADER_WITHIN]
    header = max((line.lower() for line in lines), key=lambda line: line.count("_sma"), default="")
    # In a manifest of recordings, all other columns are metadata.
    return header.count("_sma") >= 8 and "audio" not in re.split(r"\W+", header)


def read_alone(
    path: Path, taken: Collection[str], encoding: str | None
) -> tuple[Table, Features, dict[str, str]]:
    """The table's other columns, its features, and the mapping of columns that it implies.

    The columns that are `taken` play another part.
    """
    table, features = _read(path, taken, encoding, by_name=text_files.format_suffix(path) != ".arff")
    implied = {}
    if key := key_column(table):
        # A name recurs where a recording has a row for each frame or segment.
        is_unique = len(set(table.column(key))) == len(table.row_numbers)
        implied["id" if is_unique else "audio"] = key
    if table.column("class"):
        implied["label"] = "class"
    return table, features, {ours: theirs for ours, theirs in implied.items() if not table.column(ours)}


def read_beside(
    path: Path, manifest: Table, at: Mapping[str, int], encoding: str | None
) -> tuple[Table, Features]:
    """The features of each row of a manifest, whose columns are `at` these places.

    The manifest comes back too, with the table's column of speakers if it had none.
    """
    table, features = _read(path, manifest.names, encoding, by_name=False)
    rows = matching_rows(manifest, table, at)
    if rows != list(range(len(table.row_numbers))):
        features = features.take(rows)
    if "speaker" not in at and (place := speaker_column(table, range(len(table.names)))) is not None:
        speakers = [table.columns[place][row] for row in rows]
        if not manifest.column(table.names[place]):
            names = [*manifest.names, table.names[place]]
            manifest = dataclasses.replace(manifest, names=names, columns=[*manifest.columns, speakers])
    return manifest, features


def _read(
    path: Path, taken: Collection[str], encoding: str | None, *, by_name: bool
) -> tuple[Table, Features]:
    taken_keys = set(map(name_key, taken))

    def is_feature(name: str) -> bool:
        if name_letters(name) in _NO_FEATURES or name_key(name) in taken_keys or is_index(name):
            return False
        if by_name:
            return bool(_OPENSMILE.search(name.replace("_SMA", "_sma")))
        if is_speaker_name(name) or _ABOUT_THE_ROW.intersection(name_words(name)):
            log.info("The column '%s' of %s says who or what a row is, so it is no feature.", name, path)
            return False
        return True

    return read_feature_file(path, is_feature, _HEADER_NAMES, encoding)
