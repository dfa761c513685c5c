"""One call that reads a corpus in any form that we know."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from jaxdecept.data.columns import header_names, locate
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.manifest import corpus_from_table, with_speakers
from jaxdecept.data.sources import class_folders, diplomacy, liar, ott, tfds_source, trial
from jaxdecept.data.tables import archives, feature_tables, text_files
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
    truthful: str | None = None,
    encoding: str | None = None,
    features: str | Path | None = None,
    speakers: str | Path | None = None,
    like: Reading | None = None,
) -> Corpus:
    """Read a manifest, a corpus as published, a folder per class, a table of features, or a corpus by name.

    Audio is not opened: see `Corpus.check_audio`.

    Args:
        source: A file or folder, or one of the names "ott", "demo" and "tfds:NAME".
        columns: The table's name for any of our columns, as in `{"text": "review"}`, or "" for none.
        deceptive: The label that means deceptive, or several with commas between, where that is not plain.
        truthful: The same for truthful. If one class is named, a single remaining label is the other.
        encoding: The encoding of text files that are not in Unicode, such as "cp1251".
        features: A table of features, which takes the place of the recordings.
        speakers: A table that gives each id's speaker.
        like: The `reading` of an earlier corpus. Its columns and labels are used where they fit this
            table and the other arguments say nothing.

    Raises:
        DataError: If the source cannot be read, or can be understood in more than one way.
    """
    columns = column_mapping((columns or {}).items())
    if encoding:
        text_files.check_encoding(encoding)
    earlier = like.columns if like else {}
    named = [*columns.values(), *earlier.values()]
    vectors = None
    try:
        path, shown_as = _located(source)
        if shown_as.startswith("tfds:") and not path.exists():
            table = tfds_source.read(shown_as.removeprefix("tfds:"))
        elif path.is_dir() or path.suffix.lower() == ".zip":
            table = _from_archive(path, encoding)
        elif not features and feature_tables.holds_features(path):
            table, vectors, implied = feature_tables.read_alone(path, named, encoding)
            earlier = implied | earlier
        else:
            table = _from_file(path, header_names(named), encoding)
        table = dataclasses.replace(table, source=shown_as)
        if not table.row_numbers:
            raise DataError(f"{shown_as} has no rows. It needs a header, then one row for each example.")
        columns = ott.implied_columns(table) | columns
        if speakers and not table.column("speaker"):
            columns.setdefault("speaker", "")
        at = locate(table, columns, earlier)
        if features:
            table, vectors = feature_tables.read_beside(Path(features).expanduser(), table, at, encoding)
            at = locate(table, columns, earlier)  # The features may have brought the speakers.
        folder = path.absolute().parent
        corpus = corpus_from_table(
            table, folder, at, deceptive=deceptive, truthful=truthful, features=vectors, like=like
        )
        return with_speakers(corpus, Path(speakers).expanduser(), encoding) if speakers else corpus
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or source}: {error.strerror or error}. {_FORMS}"
        ) from error


def column_mapping(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The table's name for each of ours. One of ours that is given two names is refused."""
    mapping: dict[str, str] = {}
    for ours, theirs in pairs:
        first = mapping.setdefault(tables.name_key(ours), theirs)
        if first != theirs:
            raise DataError(
                f"--column {ours}= names both '{first}' and '{theirs}', but only one column can play that "
                "part. Choose one, or join them into one column of the table."
            )
    return mapping


def _located(source: str | Path) -> tuple[Path, str]:
    """The file or folder, and its name in messages and reports."""
    path = Path(source).expanduser()
    name = str(source) if isinstance(source, str) or not path.exists() else None
    if name == "demo":
        from jaxdecept.data import demo  # slow to import

        return demo.demo_manifest(), "demo (synthetic)"
    if name == "ott":
        return ott.download(), "ott"
    return path, str(path)


def _from_file(path: Path, expected: list[str], encoding: str | None) -> Table:
    if text_files.format_suffix(path) in (*tables.PARQUET, *tables.WORKBOOKS):
        return tables.read_table(path, expected)
    file = text_files.open_text(path, encoding)
    for corpus in _IN_PARTS:
        if corpus.FIRST_LINE.match(file.text):
            return dataclasses.replace(corpus.read({"": file.text}, str(path)), encoding=file.encoding)
    return tables.parse_table(file, expected)


def _from_archive(path: Path, encoding: str | None) -> Table:
    with archives.opened(path, encoding) as archive:
        for read in ott.read, trial.read, _in_parts, class_folders.read:
            if table := read(archive):
                return dataclasses.replace(table, encoding=", ".join(sorted(archive.encodings)) or None)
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
