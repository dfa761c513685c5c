"""LIAR (Wang 2017): PolitiFact's statements, with six verdicts made into two. For research only."""

import csv
import re
from collections.abc import Mapping

from jaxdecept.data.tables import dialects
from jaxdecept.data.tables.reading import Table
from jaxdecept.data.tables.text_files import lines_of
from jaxdecept.errors import DataError

FILES = {"train.tsv": "train", "valid.tsv": "validation", "test.tsv": "test"}
FIRST_LINE = re.compile(r'\s*"?\d+\.json"?\t')

_VERDICTS = {"pants-fire": 1, "false": 1, "barely-true": 1, "half-true": 0, "mostly-true": 0, "true": 0}
_WIDTH = 14
# Columns 9 to 13 count the speaker's verdicts, this statement's included, and so are left out.
_COLUMNS = {
    "id": 0,
    "label": 1,
    "text": 2,
    "subject": 3,
    "speaker": 4,
    "job": 5,
    "state": 6,
    "party": 7,
    "context": 13,
}


def read(parts: Mapping[str, str], source: str) -> Table:
    """From each part's text. Quotes in it are literal, unless it was saved again with every cell quoted."""
    records = []
    numbers = []
    for part, text in parts.items():
        where = f"{source} ({part})" if part else source
        quoting = csv.QUOTE_ALL if text.lstrip().startswith('"') else csv.QUOTE_NONE
        for number, cells in dialects.records(
            lines_of(text), {"delimiter": "\t", "quoting": quoting}, where, 1
        ):
            if not "".join(cells).strip():
                continue
            if len(cells) < _WIDTH or any(cells[_WIDTH:]) or cells[1].lower() not in _VERDICTS:
                raise DataError(
                    f"{where}, row {number}: LIAR's rows have {_WIDTH} cells, and a verdict in the second. "
                    "Fetch the corpus again."
                )
            records.append({name: cells[place] for name, place in _COLUMNS.items()} | {"split": part})
            numbers.append(number)
    return Table.of(source, records, numbers, labels=_VERDICTS)
