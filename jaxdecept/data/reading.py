"""One call that reads a corpus in any form that we know."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from jaxdecept import files
from jaxdecept.data import demo, ott
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.manifest import COLUMNS, corpus_from_table
from jaxdecept.data.tables import FORMATS, read_table
from jaxdecept.errors import DataError


def read_corpus(
    source: str | Path, *, columns: Mapping[str, str] | None = None, deceptive: str | None = None
) -> Corpus:
    """Read a manifest, the Ott corpus as published, or the corpus named "ott" or "demo".

    `columns` maps our column names to the manifest's, as in `{"text": "review"}`. `deceptive` is the label
    that means deceptive, where that is not plain. Audio is not opened: see `Corpus.check_audio`.
    """
    path = Path(source).expanduser()
    name = str(source) if isinstance(source, str) or not path.exists() else None
    try:
        if name == "demo":
            return _read(demo.demo_manifest(), columns or {}, deceptive, shown_as="demo (synthetic)")
        if name == "ott":
            return _read(files.download(ott.URL, sha256=ott.SHA256), columns or {}, deceptive, shown_as="ott")
        return _read(path, columns or {}, deceptive, shown_as=str(path))
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. "
            f"Name a manifest ({FORMATS}), the Ott corpus's zip or folder, 'ott' or 'demo'."
        ) from error


def _read(path: Path, columns: Mapping[str, str], deceptive: str | None, *, shown_as: str) -> Corpus:
    if path.is_dir() or path.suffix.lower() == ".zip":
        table = ott.read_ott(path)
    else:
        table = read_table(path, [*COLUMNS, *columns.values()])
    table = dataclasses.replace(table, source=shown_as)
    return corpus_from_table(
        table, path.absolute().parent, {**ott.implied_columns(table), **columns}, deceptive
    )
