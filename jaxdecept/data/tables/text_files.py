"""Text from files in any encoding, compressed or not."""

import importlib
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from jaxdecept.errors import DataError

MAX_TABLE_BYTES = 1 << 30
MAX_WIDE_BYTES = 16 << 30
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
NAME_THE_ENCODING = "Save it in UTF-8, or name its encoding with --encoding NAME."

_HEAD_BYTES = 2 << 20
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_TRUSTED = ("cp1252", "gb18030", "cp932", "cp949")
# The detector confuses these with one another, so that such an answer is only a reason to ask.
_DOUBTED = ("cp874", "cp1250", "cp1251", *(f"cp{page}" for page in range(1253, 1259)), "big5hkscs")
_UTF8_AS_CP1252 = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x80-\xbf]")  # accents, curly quotes and dashes


@dataclass(frozen=True)
class TextFile:
    """A file's text, with every line end as a line feed. Of a wide table, `text` is only the first lines."""

    path: Path
    encoding: str
    text: str
    is_whole: bool

    def lines(self) -> Iterator[str]:
        """All lines of the file."""
        if self.is_whole:
            yield from lines_of(self.text)
            return
        size = 0
        try:
            with opened(self.path) as file:
                for line in io.TextIOWrapper(file, self.encoding):
                    size += len(line)
                    check_size(self.path, size, wide=True)
                    yield line
        except UnicodeError as error:
            raise DataError(f"{self.path} is not all in {self.encoding}. {NAME_THE_ENCODING}") from error


def lines_of(text: str) -> list[str]:
    """Only a line feed ends a line here, unlike in `str.splitlines`."""
    return [f"{line}\n" for line in text.split("\n")]


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ".csv" for "a.CSV" and for "a.csv.gz"."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, uncompressed."""
    if path.suffix.lower() not in COMPRESSIONS:
        with path.open("rb") as file:
            yield file
        return
    import lzma

    with importlib.import_module(COMPRESSIONS[path.suffix.lower()]).open(path) as file:
        try:
            yield file
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise DataError(f"{path} cannot be uncompressed ({error}). Fetch it again.") from error


def check_size(path: Path, size: int, *, wide: bool = False) -> None:
    if wide and size > MAX_WIDE_BYTES:
        raise DataError(
            f"{path} is larger than {MAX_WIDE_BYTES >> 30} GB. Save it as Parquet or .npz, in float32."
        )
    if not wide and size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GB. Divide it into several files.")


def open_text(
    path: Path, encoding: str | None = None, *, wide: bool = False, mend: str = NAME_THE_ENCODING
) -> TextFile:
    """Read a file whole or, if it is a `wide` table, only as far as needed to tell its form."""
    check_size(path, path.stat().st_size, wide=wide)
    with opened(path) as file:
        blocks = [file.read(_HEAD_BYTES)]
        while not wide and (block := file.read(_HEAD_BYTES)):
            blocks.append(block)
            check_size(path, (len(blocks) - 1) * _HEAD_BYTES + len(block))
        is_whole = not file.read(1)
    data = b"".join(blocks)
    blocks.clear()
    if is_whole:
        text, encoding = decode(data, str(path), encoding, mend=mend)
    else:
        encoding = _encoding_of(data, str(path), encoding, mend)
        text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()
        text = text.rpartition("\n")[0] or text
    return TextFile(path, encoding, text, is_whole)


def decode(
    data: bytes, source: str, encoding: str | None = None, *, mend: str = NAME_THE_ENCODING
) -> tuple[str, str]:
    """The text, with every line end as a line feed, and its encoding.

    `encoding` is that of data which is not Unicode, so that one name serves a corpus's several files.
    """
    encoding = _encoding_of(data, source, encoding, mend)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read(), encoding
    except UnicodeError as error:
        place = _first_misfit(data, encoding)
        raise DataError(f"{source}{place} is not in {encoding}. Correct it. {mend}") from error


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise DataError(
            f"--encoding {name}: there is no such encoding. Name one such as utf-8, cp1251 or big5."
        ) from error


def _encoding_of(data: bytes, source: str, named: str | None, mend: str) -> str:
    import chardet

    offered = ("ascii", *_UNICODE, *_TRUSTED, *_DOUBTED)
    guess = chardet.detect(data, include_encodings=offered, max_bytes=len(data) + 1, compat_names=False)
    found = guess["encoding"]
    if found in _UNICODE:
        return found
    if named:
        return named
    if found is None:
        raise DataError(f"{source} is not a text file. {mend}")
    if found == "ascii":
        return "utf-8"
    if found in _DOUBTED and data.decode(found, "replace") == data.decode("cp1252", "replace"):
        found = "cp1252"  # They share letters such as é.
    if _holds_utf8(data, found):
        raise DataError(
            f"{source}{_first_misfit(data, 'utf-8')} is not in UTF-8, though other text in the file is. "
            "Type that text again, and save the file in UTF-8."
        )
    if found in _DOUBTED:
        raise DataError(f"{source} is not in UTF-8. It may be in {found}, but that is a guess. {mend}")
    return found


def _holds_utf8(data: bytes, found: str) -> bool:
    """Whether more of the data is UTF-8 than chance explains. One stray byte misleads the detector."""
    sound = data.decode("utf-8", "ignore")
    stray_bytes = len(data) - len(sound.encode())
    characters = len(sound) - len(sound.encode("ascii", "ignore"))
    return 0 < stray_bytes <= characters or (found == "cp1252" and bool(_UTF8_AS_CP1252.search(data)))


def _first_misfit(data: bytes, encoding: str) -> str:
    """Where the data stops being in this encoding, for a message."""
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        lines = re.split(r"\r\n?|\n", before)
        unit = "line" if '"' in before else "row"  # A quoted cell may span lines.
        return f", {unit} {len(lines)}: the text after '{lines[-1][-30:]}'"
    return ""
