"""One call that reads a corpus in any form that we know."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from jaxdecept.data.columns import header_names, locate, with_joined_text
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.manifest import corpus_from_table, with_speakers
from jaxdecept.data.pooling import pool
from jaxdecept.data.sources import class_folders, diplomacy, liar, ott, tfds_source, trial
from jaxdecept.data.tables import archives, feature_tables, frames, text_files
from jaxdecept.data.tables import reading as tables
from jaxdecept.data.tables.reading import FORMATS, Table
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError

_IN_PARTS = liar, diplomacy  # corpora with a file for each split
_FORMS = f"Name a manifest ({FORMATS}), a known corpus's zip or folder, a folder per class, 'ott' or 'demo'."


class Frame(Protocol):
    """A pandas, Polars or Arrow table, a Hugging Face `Dataset`, or a dict of columns."""

    def __getitem__(self, column: str, /) -> Any: ...


CorpusSource = Corpus | Frame | str | Path | Sequence["CorpusSource"]


def read_corpus(
    source: CorpusSource,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    deceptive: str | int | None = None,
    truthful: str | int | None = None,
    encoding: str | None = None,
    features: str | Path | None = None,
    speakers: str | Path | None = None,
    like: Reading | None = None,
) -> Corpus:
    """Read a manifest, a table in memory, a published corpus, a folder per class or a table of features.

    Audio is not opened: see `Corpus.check_audio`.

    >>> corpus = read_corpus({"title": ["Hi"], "body": ["I was in."], "lie": [True]},
    ...                      columns={"text": ["title", "body"]})
    >>> corpus.texts, corpus.labels.tolist()
    (('Hi\\nI was in.',), [1])

    Args:
        source: A file or folder, or one of the names "ott", "demo" and "tfds:NAME". Or a pandas, Polars or
            Arrow table, a Hugging Face `Dataset` or a dict of columns, whose audio cells are paths or
            `{"array": samples, "sampling_rate": rate}`. A `Corpus` stays as it is. A list of any of these
            is pooled, with each one's ids and speakers kept distinct.
        columns: The table's name for any of our columns, as in `{"text": "review"}`, or "" for none.
            Several text columns, as a list or as "title+body", are read as one text.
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
    if isinstance(source, Corpus):
        return source
    if isinstance(source, list | tuple):
        options = {"deceptive": deceptive, "truthful": truthful, "encoding": encoding, "features": features}
        read = functools.partial(read_corpus, columns=columns, speakers=speakers, like=like, **options)  # type: ignore[arg-type]
        return pool(list(map(read, source)))
    if not isinstance(source, str | os.PathLike) and not frames.is_frame(source):
        raise DataError(f"A {type(source).__name__} is no corpus. Give a path, {frames.FRAMES}.")
    if not isinstance(columns or {}, Mapping):
        raise DataError('`columns` gives the table\'s name for each of ours, as in {"text": "review"}.')
    columns = column_mapping((columns or {}).items())
    deceptive, truthful = (None if value is None else str(value) for value in (deceptive, truthful))
    if encoding:
        text_files.check_encoding(encoding)
    earlier = like.columns if like else {}
    named = [*columns.values(), *earlier.values()]
    vectors = None
    shown_as = frames.SOURCE if frames.is_frame(source) else str(source)
    try:
        path, shown_as = _located(source)
        if frames.is_frame(source):
            table = frames.read_frame(source)
        elif shown_as.startswith("tfds:") and not path.exists():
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
        text = columns.get("text", earlier.get("text", ""))
        table = with_joined_text(table, text, required="text" in columns)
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
            f"Cannot read {error.filename or shown_as}: {error.strerror or error}. {_FORMS}"
        ) from error


def read_rows(rows: CorpusSource, columns: Sequence[str], like: Reading | None = None) -> Corpus:
    """The rows for a model that reads `columns`: a corpus, a table, or a list of its texts or recordings."""
    if isinstance(rows, Corpus) or frames.is_frame(rows):
        return read_corpus(rows, like=like)
    if isinstance(rows, str | os.PathLike) or not isinstance(rows, Iterable):
        raise DataError(
            f"Give a list of texts or recordings, a table or a Corpus, and not a {type(rows).__name__}. "
            "Put a single one in a list, and read a file with jaxdecept.read_corpus(path)."
        )
    values: list[Any] = frames.column_values(rows, "of rows")
    if "text" in columns:
        return Corpus(texts=values, source="the list of texts")
    return Corpus(clips=values, source="the list of recordings")


def column_mapping(pairs: Iterable[tuple[str, str | Sequence[str]]]) -> dict[str, str]:
    """The table's name for each of ours. One of ours that is given two names is refused."""
    mapping: dict[str, str] = {}
    for ours, names in pairs:
        is_list = isinstance(names, list | tuple)
        if is_list and len(names) > 1 and tables.name_key(ours) != "text":
            raise DataError(f"Only the text can be read from several columns. Name one for '{ours}'.")
        theirs = "+".join(map(str, names)) if is_list else str("" if names is None else names)
        first = mapping.setdefault(tables.name_key(ours), theirs)
        if first != theirs:
            raise DataError(
                f"--column {ours}= names both '{first}' and '{theirs}', but only one column can play that "
                "part. Choose one. Several texts are read as one with --column text=FIRST+SECOND."
            )
    return mapping


def _located(source: CorpusSource) -> tuple[Path, str]:
    """The file or folder, and its name in messages and reports."""
    if not isinstance(source, str | os.PathLike):
        return Path(frames.SOURCE), frames.SOURCE  # as if it lay in the working directory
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
