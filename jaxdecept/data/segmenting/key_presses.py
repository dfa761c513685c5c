"""Labels for units of speech from the keys that their speaker pressed, by the rule of Mendels et al."""

from pathlib import Path

import numpy as np

from jaxdecept.data.labels import parse_labels
from jaxdecept.data.tables.numbers import read_seconds
from jaxdecept.data.tables.reading import name_key, read_table, tidy
from jaxdecept.errors import DataError

NO_PRESS = -1
CONFLICT = -2

KEYS = {"f": 1, "false": 1, "l": 1, "true": 0}  # the key says whether the statement is true
_SECONDS_PAST_THE_END = 60


def read_key_presses(
    path: Path, seconds: float, deceptive: str | None, truthful: str | None, encoding: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The times and labels of the presses during a recording that lasts so many `seconds`."""
    table = read_table(path, ("time", "key"), encoding)
    names = list(map(name_key, table.names))
    if names.count("time") != 1 or names.count("key") != 1:
        raise DataError(
            f"{path} needs one column 'time', in seconds, and one column 'key'. "
            f"Its header is: {', '.join(table.names)[:300]}."
        )
    times = read_seconds(table, "time", list(map(tidy, table.columns[names.index("time")])))
    for index, time in enumerate(times):
        if time is None or not -_SECONDS_PAST_THE_END <= time <= seconds + _SECONDS_PAST_THE_END:
            found = "is empty" if time is None else f"{time:g} lies outside the recording of {seconds:g} s"
            table.refuse(index, f"the time {found}. Give seconds from the recording's start.")
    labels = parse_labels(table, names.index("key"), deceptive, truthful, also=KEYS)
    return np.array(times, float), labels.astype(int)


def label_units(starts: np.ndarray, times: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The label on which all presses from a unit's start to the next one's agree; or NO_PRESS or CONFLICT."""
    units = np.searchsorted(starts, times, "right")  # from 1; 0 is before the first
    truthful, deceptive = (np.isin(1 + np.arange(len(starts)), units[labels == label]) for label in (0, 1))
    return np.select([truthful & deceptive, deceptive, truthful], [CONFLICT, 1, 0], NO_PRESS)
