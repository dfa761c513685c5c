"""The Deceptive Opinion Spam corpus, v1.4, as its authors publish it.

Ott, Choi, Cardie and Hancock (2011); Ott, Cardie and Hancock (2013). CC BY-NC-SA 3.0.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxdecept.data.corpus import MAX_TEXT_CHARACTERS
from jaxdecept.data.tables import FORMATS, Table, decode, name_key
from jaxdecept.errors import DataError

URL = "https://myleott.com/op_spam_v1.4.zip"
SHA256 = "e3a61b3709ccaca842aeec7f525e273988cf3b1bab35151712cf89759a6724fa"

_CSV_COLUMNS = {"deceptive", "hotel", "polarity", "text"}
# Only reviews match, which leaves out what macOS adds: .DS_Store and __MACOSX/.../._d_hilton_1.txt.
_REVIEW = re.compile(
    r"(?P<polarity>positive|negative)_polarity/(?P<label>deceptive|truthful)_from_\w+/"
    r"(?P<fold>fold\d+)/(?P<name>[dt]_(?P<hotel>\w+)_\d+)\.txt$"
)


def read_ott(path: Path) -> Table:
    """The reviews in the zip or in its folder, with the hotel as the speaker."""
    try:
        reviews = sorted(_reviews(path), key=lambda review: review[0][0])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path} cannot be read as a zip file ({error}). Fetch it again.") from error
    if not reviews:
        raise DataError(
            f"{path} does not hold the Ott corpus (such as negative_polarity/deceptive_from_MTurk/fold1/). "
            f"For other data, name the manifest itself: a file in {FORMATS}."
        )
    columns = {
        "id": [f"{match['polarity']}_{match['name']}" for match, _ in reviews],  # File names repeat.
        "text": [decode(data, f"{path}: {match[0]}") for match, data in reviews],
        "speaker": [match["hotel"] for match, _ in reviews],
        **{name: [match[name] for match, _ in reviews] for name in ("label", "fold", "polarity")},
    }
    return Table(str(path), list(columns), list(columns.values()), range(1, len(reviews) + 1))


def implied_columns(table: Table) -> dict[str, str]:
    """The column mapping of the CSV copy that circulates, if this table is that."""
    names = set(map(name_key, table.names))
    return {"speaker": "hotel"} if names >= _CSV_COLUMNS and "speaker" not in names else {}


def _reviews(path: Path) -> Iterator[tuple[re.Match[str], bytes]]:
    most = 4 * MAX_TEXT_CHARACTERS + 4  # enough bytes for a text that is too long to be refused as such
    if path.is_dir():
        for depth in range(1, 5):
            for file in path.resolve().glob("*/" * depth + "fold*/*.txt"):
                if match := _REVIEW.search(file.as_posix()):
                    with file.open("rb") as review:
                        yield match, review.read(most)
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if match := _REVIEW.search(name):
                with archive.open(name) as member:
                    yield match, member.read(most)
