"""One call that reads a corpus in any form that we know."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from jaxdecept import files
from jaxdecept.data import demo
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.manifest import COLUMNS, corpus_from_table, with_speakers
from jaxdecept.data.sources import class_folders, diplomacy, liar, ott, tfds_source, trial
from jaxdecept.data.tables import archives, feature_tables
from jaxdecept.data.tables import reading as tables
from jaxdecept.data.tables.reading import FORMATS, Table
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError

_IN_PARTS = liar, diplomacy  # corpora with a file for each split
_FORMS = f"Name a manifest ({FORMATS}), a known corpus's zip or folder, a folder per class, 'ott' or 'demo'."


def read_corpus(
    source: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    deceptive: str | None = None,
    features: str | Path | None = None,
    speakers: str | Path | None = None,
    like: Reading | None = None,
) -> Corpus:
    """Read a manifest, a corpus as published, a folder per class, a table of features, or a corpus by name.

    The names are "ott", "demo" and "tfds:NAME".
    `columns` maps our column names to the manifest's, as in `{"text": "review"}`. `deceptive` is the label
    that means deceptive, where that is not plain. The table `features` takes the place of the recordings, and
    the table `speakers` gives each id's speaker. Audio is not opened: see `Corpus.check_audio`.
    """
    columns, vectors = {tables.name_key(ours): theirs for ours, theirs in (columns or {}).items()}, None
    try:
        path, shown_as = _located(source)
        if shown_as.startswith("tfds:") and not path.exists():
            table = tfds_source.read(shown_as.removeprefix("tfds:"))
        elif path.is_dir() or path.suffix.lower() == ".zip":
            table = _from_archive(path)
        elif not features and feature_tables.holds_features(path):
            table, vectors, implied = feature_tables.read_alone(path, columns)
            columns = implied | columns
        else:
            table = _from_file(path, columns)
        table = dataclasses.replace(table, source=shown_as)
        columns = ott.implied_columns(table) | columns
        if features:
            vectors = feature_tables.read_beside(Path(features).expanduser(), table, columns)
        corpus = corpus_from_table(table, path.absolute().parent, columns, deceptive, vectors)
        return with_speakers(corpus, Path(speakers).expanduser()) if speakers else corpus
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or source}: {error.strerror or error}. {_FORMS}"
        ) from error


def _located(source: str | Path) -> tuple[Path, str]:
    """The file or folder, and its name in messages and reports."""
    path = Path(source).expanduser()
    name = str(source) if isinstance(source, str) or not path.exists() else None
    if name == "demo":
        return demo.demo_manifest(), "demo (synthetic)"
    if name == "ott":
        return files.download(ott.URL, sha256=ott.SHA256), "ott"
    return path, str(path)


def _from_file(path: Path, columns: Mapping[str, str]) -> Table:
    if path.suffix.lower() in tables.PARQUET:
        return tables.read_table(path, ())
    text = tables.read_text(path)
    for corpus in _IN_PARTS:
        if corpus.FIRST_LINE.match(text):
            return corpus.read({"": text}, str(path))
    return tables.parse_table(text, path, [*COLUMNS, *columns.values()])


def _from_archive(path: Path) -> Table:
    with archives.opened(path) as archive:
        for read in ott.read, trial.read, _in_parts, class_folders.read:
            if table := read(archive):
                return table
    raise DataError(
        f"{path} holds no corpus that we know, and no folder for each class. "
        f"For other data, name the manifest itself: a file in {FORMATS}."
    )


def _in_parts(archive: archives.Archive) -> Table | None:
    for corpus in _IN_PARTS:
        names = [name for file in corpus.FILES for name in archive.names if PurePosixPath(name).name == file]
        parts = {corpus.FILES[PurePosixPath(name).name]: archive.text(name, is_table=True) for name in names}
        if parts and len(parts) == len(names) and all(map(corpus.FIRST_LINE.match, parts.values())):
            return corpus.read(parts, str(archive.path))
    return None
