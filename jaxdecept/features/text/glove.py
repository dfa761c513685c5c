"""Word vectors in the text format of GloVe, word2vec and fastText, streamed from a file or an archive."""

import codecs
import io
import itertools
import re
import statistics
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from jaxdecept import files
from jaxdecept.data.tables import text_files
from jaxdecept.errors import DataError

TWITTER_URL = "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.twitter.27B.zip"
_TWITTER_DIMENSIONS = (25, 50, 100, 200)
_MAX_LINE = 1 << 20
_LINES_TO_PEEK = 20
_MOST_UNDECODED = 0.001  # of the lines: word2vec cuts a few long words in the middle of a character

# Only spaces and tabs part the fields: to `str.split`, a token such as U+0085 is white space.
_FIELD = re.compile(r"[^ \t\n]+")
_HEADER = re.compile(r"[0-9]+[ \t]+([0-9]+)\s*")  # word2vec's: the count of words, then of dimensions
_UNDECODED = re.compile("[\x00\udc80-\udcff]")

Lines = Iterator[tuple[int, str]]


def read_glove(source: str | Path, words: Sequence[str], *, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [len(words), dimensions], zero for words that the file lacks, and a mask of those found.

    `source` is a text file in UTF-8 or UTF-16, which may be compressed, a zip of such files, or "twitter",
    a large download made once. Raises DataError for another format or size of vector, or a damaged line.
    """
    if source == "twitter":
        if dimensions not in _TWITTER_DIMENSIONS:
            raise _mismatch("GloVe Twitter", _TWITTER_DIMENSIONS, dimensions)
        source = files.download(TWITTER_URL, sha256=None)
    path = Path(source).expanduser()
    try:
        with _open(path, dimensions) as lines:
            by_word = _find(set(words), lines, dimensions, path)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, UnicodeError) as error:
        raise DataError(
            f"Cannot read word vectors from {path} ({error}). Name a text file, a .gz, a .zip, or 'twitter'."
        ) from error
    vectors = np.zeros((len(words), dimensions), np.float32)
    for row, word in enumerate(words):
        vectors[row] = by_word.get(word, 0)
    return vectors, np.array([word in by_word for word in words], bool)


def _find(wanted: set[str], lines: Lines, dimensions: int, path: Path) -> dict[str, np.ndarray]:
    """The first vector of each wanted word that has one."""
    found: dict[str, np.ndarray] = {}
    number = 0
    undecoded = 0
    for number, line in lines:
        if len(found) == len(wanted):
            return found
        if not line.isascii() and _UNDECODED.search(line):
            undecoded += 1
        first = _FIELD.search(line)
        if not first or first[0] not in wanted or first[0] in found:
            continue
        word, *fields = _FIELD.findall(line)
        vector = _last_numbers(fields)[-dimensions:]
        if len(vector) < dimensions or not np.isfinite(vector).all():
            raise DataError(
                f"{path}, line {number}: expected a word and {dimensions} finite numbers. "
                "The file is damaged; fetch it again."
            )
        if len(fields) == dimensions:  # with more, it is a phrase that begins with the word, as "room 101"
            found[word] = vector
    if undecoded > _MOST_UNDECODED * number:
        raise _not_text(path)
    return found


@contextmanager
def _open(path: Path, dimensions: int) -> Iterator[Lines]:
    """The lines of the first file at `path` whose vectors have that many dimensions."""
    sizes = set()
    is_binary = False
    with closing(_candidates(path)) as candidates:
        for file in candidates:
            lines = _numbered_lines(file)
            head = list(itertools.islice(lines, _LINES_TO_PEEK))
            size, body = _size_and_body(head)
            if size == dimensions:
                yield itertools.chain(body, lines)
                return
            if any(_UNDECODED.search(line) for _, line in head) and size <= 1:
                is_binary = True
            else:
                sizes.add(size)
    if sizes <= {0} and is_binary:
        raise _not_text(path)
    if sizes <= {0}:
        raise DataError(
            f"{path} holds no word vectors. Each line must be a word and then numbers with decimal points, "
            "parted by spaces."
        )
    raise _mismatch(str(path), sorted(sizes - {0}), dimensions)


def _candidates(path: Path) -> Generator[IO[bytes], None, None]:
    if path.suffix.lower() != ".zip":
        with text_files.opened(path) as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if not files.is_clutter(name):
                with archive.open(name) as member:
                    yield member


def _numbered_lines(file: IO[bytes]) -> Lines:
    """The lines that are not blank."""
    is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    file.seek(0)
    with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape") as text:
        for number, line in enumerate(iter(partial(text.readline, _MAX_LINE), ""), start=1):
            if not line.isspace():
                yield number, line


def _size_and_body(head: list[tuple[int, str]]) -> tuple[int, list[tuple[int, str]]]:
    """The size of the vectors in a file's first lines (0 if none), and those lines without a header."""
    sizes = [len(_last_numbers(_FIELD.findall(line)[1:])) for _, line in head]
    if head and (header := _HEADER.fullmatch(head[0][1])) and int(header[1]) in sizes[1:]:
        return int(header[1]), head[1:]
    return statistics.mode(sizes or [0]), head


def _last_numbers(fields: list[str]) -> np.ndarray:
    """The numbers that end a line."""
    numbers = []
    for field in reversed(fields):
        try:
            numbers.append(float(field))
        except ValueError:
            break
    return np.array(numbers[::-1])


def _not_text(path: Path) -> DataError:
    return DataError(
        f"{path} is not UTF-8 text. The binary formats of word2vec and fastText are not read: name the .vec "
        "or .txt file of these vectors, or write one with gensim's save_word2vec_format(binary=False). "
        "If it is text in another encoding, save it as UTF-8."
    )


def _mismatch(source: str, sizes: Sequence[int], dimensions: int) -> DataError:
    held = " or ".join(map(str, sizes))
    return DataError(
        f"{source} holds vectors of {held} dimensions, but the model's embeddings have {dimensions}. "
        f"Set their size to {held}, or use other vectors."
    )
