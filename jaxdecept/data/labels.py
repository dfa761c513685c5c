"""From the ways in which people write labels to 1 for deceptive and 0 for truthful."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from jaxdecept.data.tables.reading import Table, name_key, name_letters, tidy
from jaxdecept.data.understanding import Reading
from jaxdecept.errors import DataError

_DECEPTIVE = ("deceptive", "deception", "lie", "lies", "lying", "d")
_TRUTHFUL = ("truthful", "truth", "honest", "t")
CLASS_NAMES = {*_DECEPTIVE, *_TRUTHFUL}
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."}

_WORDS = dict.fromkeys(_DECEPTIVE, 1) | dict.fromkeys(_TRUTHFUL, 0)
_YES = ("true", "yes", "y", "1")
_NO = ("false", "no", "n", "0")
_OPTIONS = ("--truthful", "--deceptive")  # by label
_MOST_LISTED = 12

# The letters of column names that say what "true" means. A bare "truth" does not: it may be the ground truth.
LABEL_FOR_YES = dict.fromkeys(("deceptive", "isdeceptive", "deception", "lie", "islie", "lying"), 1)
LABEL_FOR_YES |= dict.fromkeys(("isdeception", "islying", "lied"), 1)
LABEL_FOR_YES |= dict.fromkeys(("truthful", "istruthful", "istrue", "istruth", "honest", "ishonest"), 0)
# Under such a name, 1 may well mean truthful.
_ABOUT_TRUTH = re.compile(
    "tru(th|e|st)|verac|verif|(?<!dis)honest|genuine|credib|authentic|sincer|legit|innocen"
    "|^(is)?(real|fact|accura|correct|valid|reliab|believ)|^(is)?no[nt]?(lie|ly|dec|fake)"
    "|wahr|ehrlich|v[eé]rit|vrai|verdad|waarheid|pra[vw]d|правд|真|진실"
)


def settles_direction(name: str) -> bool:
    """Whether a column's name says what yes and no mean in it."""
    return name_letters(name) in LABEL_FOR_YES


def means_deceptive(value: object) -> bool:
    """Whether a label is a word for a lie."""
    return plain_label(str(value)) in _DECEPTIVE


def plain_label(cell: str) -> str:
    """A label without the differences that people do not mean, such as `Lie` and `lie`, or `1.0` and `1`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", tidy(cell).casefold())


def parse_labels(
    table: Table, column: int, deceptive: str | None, truthful: str | None, *, also: Mapping[str, int]
) -> np.ndarray:
    """The labels of a column in one of several files, so that the named values need not occur in it.

    `also` has the meanings of further values, in lower case.
    """
    known = dict.fromkeys(_listed(deceptive, ()), 1) | dict.fromkeys(_listed(truthful, ()), 0) | dict(also)
    return read_labels(table, column, deceptive, truthful, known)[0]


def remembered_labels(table: Table, column: int, like: Reading | None) -> dict[str, int]:
    """What an earlier table's labels meant, if they cover this column's."""
    values = set(map(plain_label, set(table.columns[column])))
    if like is None or not values <= like.labels.keys():
        return {}
    # What 1 or "yes" means depends on the column's name.
    is_same_name = name_key(table.names[column]) == name_key(like.columns.get("label", ""))
    return like.labels if is_same_name or values.isdisjoint((*_YES, *_NO, "t", "f")) else {}


def read_labels(
    table: Table, column: int, deceptive: str | None, truthful: str | None, known: Mapping[str, int]
) -> tuple[np.ndarray, dict[str, int], dict[str, int]]:
    """Each row's label, each plain value's label, and each plain value's count.

    `deceptive` and `truthful` each name a value, or several with commas between. Where neither does, the
    `known` meanings count before the usual ones. Raises DataError unless every value's meaning is plain.
    """
    cells = table.columns[column]
    plain = {cell: plain_label(cell) for cell in dict.fromkeys(cells)}
    values = [plain[cell] for cell in cells]
    counts = Counter(values)
    usual = _usual_meanings(table.names[column], counts) | dict(known)
    is_one_class = len(counts) == 1 and values[0] in usual  # Then the other class's name cannot occur.
    named = _named_meanings(table.source, counts, (truthful, deceptive), usual if is_one_class else known)
    for value in counts:
        if value in MISSING and value not in named and value not in known:
            index = values.index(value)
            table.refuse(
                index,
                f"the label '{tidy(cells[index])}' is missing. Fill it in, or remove the row. "
                f"The labels are {_with_counts(counts)}. "
                "If it is a label, list it in --truthful or --deceptive.",
            )
    meanings = _with_the_rest(named, counts, usual, is_checked=table.labels is not None) if named else usual
    if unclear := [value for value in counts if value not in meanings]:
        index = values.index(min(unclear, key=counts.__getitem__))
        table.refuse(
            index,
            f"it is not clear whether '{tidy(cells[index])[:30]}' in column '{table.names[column]}' means "
            f"deceptive or truthful. The labels are {_with_counts(counts)}. Correct the row, or list the "
            "labels of each class with --deceptive VALUE,... and --truthful VALUE,...",
        )
    labels = np.array([meanings[value] for value in values])
    remembered = {value: meanings[value] for value in counts}
    return labels, remembered, dict(counts)


def _listed(option: str | None, values: Collection[str]) -> list[str]:
    """The values in an option. One that holds a comma may be given whole."""
    if not option:
        return []
    if plain_label(option) in values:
        return [plain_label(option)]
    return [value for value in map(plain_label, option.split(",")) if value]


def _named_meanings(
    source: str, counts: Counter[str], options: tuple[str | None, str | None], known: Collection[str]
) -> dict[str, int]:
    """The meanings that the options give, which are by label. A value must occur, unless it is `known`."""
    named: dict[str, int] = {}
    for label, option in enumerate(options):
        for value in _listed(option, counts):
            if named.setdefault(value, label) != label:
                raise DataError(
                    f"{source}: '{value}' is in both --deceptive and --truthful. Remove it from one."
                )
            if value not in counts and value not in known:
                raise DataError(
                    f"{source}: no label is '{value}'. Give {_OPTIONS[label]} only values among "
                    f"{_with_counts(counts)}."
                )
    return named


def _with_the_rest(
    named: dict[str, int], counts: Counter[str], usual: Mapping[str, int], *, is_checked: bool
) -> dict[str, int]:
    """If one class is named and one value remains, that is the other class, unless it is a synonym.

    In a corpus whose reader has checked each label, none is misspelt, so that any number may remain.
    """
    rest = [value for value in counts if value not in named]
    classes = set(named.values())
    if not rest or len(classes) != 1 or (len(rest) > 1 and not is_checked):
        return named
    label = classes.pop()
    is_word = rest[0] in _WORDS and len(rest[0]) > 1
    if is_word and usual[rest[0]] == label and all(usual.get(x, label) == label for x in named):
        return named
    return named | dict.fromkeys(rest, 1 - label)


def _usual_meanings(name: str, values: Collection[str]) -> dict[str, int]:
    meanings = dict(_WORDS)
    yes = LABEL_FOR_YES.get(name_letters(name))
    if yes is not None:
        meanings |= dict.fromkeys(_YES, yes) | dict.fromkeys(_NO, 1 - yes)
        if "f" in values:  # Beside "f", "t" is true rather than truthful.
            meanings |= {"t": yes, "f": 1 - yes}
    elif not _ABOUT_TRUTH.search(name_letters(name)):
        meanings |= {"1": 1, "0": 0}
    return meanings


def _with_counts(counts: Counter[str]) -> str:
    listed = [f"'{value[:30]}' ({count:,})" for value, count in counts.most_common(_MOST_LISTED)]
    if len(counts) > _MOST_LISTED:
        listed.append(f"{len(counts) - _MOST_LISTED:,} more")
    return ", ".join(listed)
