"""GloVe word vectors, streamed from a text file or a zip of them."""

import codecs
import io
import itertools
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from jaxdecept import files
from jaxdecept.errors import DataError

TWITTER_URL = "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.twitter.27B.zip"
_TWITTER_DIMENSIONS = (25, 50, 100, 200)
_MAX_LINE = 1 << 20

Lines = Iterator[tuple[int, bytes]]


def read_glove(source: str | Path, words: Sequence[str], *, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [len(words), dimensions], zero for words that the file lacks, and a mask of those found.

    `source` is a text file, a zip of them, or "twitter", a large download made once.
    """
    if source == "twitter":
        if dimensions not in _TWITTER_DIMENSIONS:
            raise _mismatch("GloVe Twitter", _TWITTER_DIMENSIONS, dimensions)
        source = files.download(TWITTER_URL, sha256=None)
    path = Path(source).expanduser()
    wanted: dict[bytes, list[int]] = {}
    for row, word in enumerate(words):
        wanted.setdefault(word.encode(errors="replace"), []).append(row)
    vectors, found = np.zeros((len(words), dimensions), np.float32), np.zeros(len(words), bool)
    try:
        with _open(path, dimensions) as lines:
            # Bytes, parted at ASCII spaces only: to `str.split`, a token such as U+0085 is white space.
            for number, line in lines if wanted else ():
                token, _, rest = line.partition(b" ")
                if token not in wanted:
                    continue
                fields = rest.split()
                if len(fields) > dimensions and _numbers(fields) is None:
                    continue  # a token with spaces in it, which only begins like the one we want
                vector = _numbers(fields)
                if vector is None or len(vector) != dimensions or not np.isfinite(vector).all():
                    raise DataError(
                        f"{path}, line {number}: expected a word and {dimensions} finite numbers. "
                        "The file is damaged; fetch it again."
                    )
                rows = wanted.pop(token)
                vectors[rows], found[rows] = vector, True
                if not wanted:
                    break
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"Cannot read word vectors from {path} ({error}). Name a GloVe text file, a zip, or 'twitter'."
        ) from error
    return vectors, found


@contextmanager
def _open(path: Path, dimensions: int) -> Iterator[Lines]:
    """The lines of the first file at `path` whose vectors have that many dimensions."""
    sizes = set()
    with closing(_candidates(path)) as candidates:
        for file in candidates:
            size, lines = _peek(file)
            if size == dimensions:
                yield lines
                return
            sizes.add(size)
    if sizes <= {0}:
        raise DataError(f"{path} holds no word vectors. Each line must be a word, then numbers, in UTF-8.")
    raise _mismatch(str(path), sorted(sizes - {0}), dimensions)


def _candidates(path: Path) -> Generator[IO[bytes], None, None]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if not files.is_clutter(name):
                with archive.open(name) as member:
                    yield io.BufferedReader(member, 1 << 20)  # type: ignore[type-var]


def _peek(file: IO[bytes]) -> tuple[int, Lines]:
    """The size of a file's vectors (0 if it has none), and its numbered lines without a word2vec header."""
    lines = enumerate(iter(partial(file.readline, _MAX_LINE), b""), start=1)
    for number, line in lines:
        line = line.removeprefix(codecs.BOM_UTF8)
        fields = line.split()
        if not fields or (number == 1 and len(fields) == 2 and all(map(bytes.isdigit, fields))):
            continue
        vector = _numbers(line.partition(b" ")[2].split())
        return 0 if vector is None else len(vector), itertools.chain([(number, line)], lines)
    return 0, lines


def _numbers(fields: list[bytes]) -> np.ndarray | None:
    try:
        return np.array([float(field) for field in fields])
    except ValueError:
        return None


def _mismatch(source: str, sizes: Sequence[int], dimensions: int) -> DataError:
    held = " or ".join(map(str, sizes))
    return DataError(
        f"{source} holds vectors of {held} dimensions, but the model's embeddings have {dimensions}. "
        f"Set their size to {held}, or use other vectors."
    )
