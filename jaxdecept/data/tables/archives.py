"""A corpus's files, the same whether they lie in a folder or in a zip."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxdecept import files
from jaxdecept.data.corpus import MAX_TEXT_CHARACTERS
from jaxdecept.data.tables.text_files import MAX_TABLE_BYTES, decode
from jaxdecept.errors import DataError

MAX_UNPACKED_BYTES = 32 << 30


class Archive:
    """`names` are the paths of its files, without those that macOS adds."""

    def __init__(self, path: Path, zipped: zipfile.ZipFile | None, encoding: str | None) -> None:
        self.path = path
        self.encodings: set[str] = set()  # of the texts that have been read
        self._zipped = zipped
        self._encoding = encoding
        if zipped:
            self.names = sorted(
                name for name in zipped.namelist() if not (name.endswith("/") or files.is_clutter(name))
            )
        else:
            self.names = [file.relative_to(path).as_posix() for file in files.files_within(path)]

    def text(self, name: str, *, is_table: bool = False) -> str:
        most = MAX_TABLE_BYTES if is_table else 4 * MAX_TEXT_CHARACTERS
        size = self._zipped.getinfo(name).file_size if self._zipped else (self.path / name).stat().st_size
        if size > most:
            limit = f"{MAX_TABLE_BYTES >> 30} GB" if is_table else f"{MAX_TEXT_CHARACTERS:,} characters"
            raise DataError(f"{self.path}: {name} has over {limit}. Divide it.")
        data = self._zipped.read(name) if self._zipped else (self.path / name).read_bytes()
        text, encoding = decode(data, f"{self.path}: {name}", self._encoding)
        self.encodings.add(encoding)
        return text

    def folder(self) -> Path:
        """Where the files can be opened. A zip is unpacked once, into the cache."""
        if not self._zipped:
            return self.path.absolute()
        members = [self._zipped.getinfo(name) for name in self.names]
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise DataError(f"{self.path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Unpack it yourself.")
        key = files.fingerprint([(member.filename, member.CRC, member.file_size) for member in members])
        zipped = self._zipped
        return files.cached_folder(f"unpacked/{key}", lambda folder: zipped.extractall(folder, members))


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[Archive]:
    if path.is_dir():
        yield Archive(path, None, encoding)
        return
    try:
        with zipfile.ZipFile(path) as zipped:
            yield Archive(path, zipped, encoding)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path} cannot be read as a zip file ({error}). Fetch it again.") from error
