"""The Deceptive Opinion Spam corpus, v1.4, as its authors publish it.

Ott, Choi, Cardie and Hancock (2011); Ott, Cardie and Hancock (2013). CC BY-NC-SA 3.0.
"""

import re
from pathlib import Path

from jaxdecept import files
from jaxdecept.data.tables.archives import Archive
from jaxdecept.data.tables.reading import Table, name_key

URL = "https://myleott.com/op_spam_v1.4.zip"
SHA256 = "e3a61b3709ccaca842aeec7f525e273988cf3b1bab35151712cf89759a6724fa"

_CSV_COLUMNS = {"deceptive", "hotel", "polarity", "text"}
_REVIEW = re.compile(
    r"(?P<polarity>positive|negative)_polarity/(?P<label>deceptive|truthful)_from_\w+/"
    r"(?P<fold>fold\d+)/(?P<name>[dt]_(?P<hotel>\w+)_\d+)\.txt$"
)


def download() -> Path:
    """The published zip, fetched once into the cache."""
    return files.download(URL, sha256=SHA256)


def read(archive: Archive) -> Table | None:
    """The reviews, with the hotel as the speaker."""
    above = f"{archive.path.resolve().as_posix()}/"  # a folder may be one of the two polarities
    found = {name: match for name in archive.names if (match := _REVIEW.search(above + name))}
    records = [
        {"id": f"{match['polarity']}_{match['name']}", "text": archive.text(name)}  # File names repeat.
        | {"speaker": match["hotel"]}
        | {column: match[column] for column in ("label", "fold", "polarity")}
        for name, match in sorted(found.items(), key=lambda pair: pair[1][0])
    ]
    return Table.of(str(archive.path), records) if records else None


def implied_columns(table: Table) -> dict[str, str]:
    """The column mapping of the CSV copy that circulates, if this table is that."""
    names = set(map(name_key, table.names))
    return {"speaker": "hotel"} if names >= _CSV_COLUMNS and "speaker" not in names else {}
