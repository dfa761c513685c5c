"""The one form that every corpus takes."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from itertools import filterfalse
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from jaxdecept.data.audio import Clip, clip_fingerprints, decoding_problems, survey_clips, with_paths
from jaxdecept.data.tables.reading import name_key
from jaxdecept.data.understanding import Reading
from jaxdecept.data.waveform import Waveform
from jaxdecept.errors import DataError
from jaxdecept.settings import suggest

PARTS = ("train", "validation", "test")
MAX_TEXT_CHARACTERS = 1_000_000
TRANSCRIBED_BY = "transcribed_by"  # the column that names the machine behind a row's text

ClipSource = Clip | Path | str | Mapping[str, Any]  # the last is {"array": samples, "sampling_rate": rate}

_BY_CHANCE = 8  # with fewer rows of a class, one of thousands of features may equal the label
_SURROGATE = re.compile("[\ud800-\udfff]")


def speaker_key(name: object) -> str:
    """What is equal for all spellings of one speaker. It is empty for a speaker who is not named.

    >>> speaker_key(" Ann") == speaker_key("ann"), speaker_key("01") == speaker_key(1.0)
    (True, True)
    """
    key = " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).rstrip(".")
    if number := re.fullmatch(r"(\d+)(?:[.,]0+)?", key):
        return number[1].lstrip("0") or "0"
    return key


class Features:
    """Acoustic features made elsewhere: the names of F columns, and their values [N, F]."""

    def __init__(self, names: Iterable[object], values: ArrayLike) -> None:
        self.names = tuple(map(str, names))
        self.values = np.ascontiguousarray(values, np.float32)
        width = len(set(self.names))
        if not width or width != len(self.names) or self.values.shape[1:] != (width,):
            raise DataError(
                f"Features of shape {list(self.values.shape)} have {width} distinct names. "
                "Give a matrix with a row for each example, and each column a name of its own."
            )

    def take(self, rows: Sequence[int]) -> "Features":
        return Features(self.names, self.values[list(rows)])

    def first_not_finite(self) -> tuple[int, int] | None:
        """The row and column of the first value that is NaN or infinite."""
        rows = np.flatnonzero(~(np.isfinite(self.values.min(1)) & np.isfinite(self.values.max(1))))
        if not len(rows):
            return None
        return int(rows[0]), int(np.isfinite(self.values[rows[0]]).argmin())


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Corpus:
    """Columns of equal length; a column that the data lacks is None.

    >>> corpus = Corpus(texts=["I was at home. ", "Never."], labels=[0, 1])
    >>> corpus.ids, corpus.texts
    (('1', '2'), ('I was at home.', 'Never.'))

    `read_corpus` makes one from a table. Here `texts` are strings, `clips` are paths, `Clip`s or waveforms
    with their rates, `features` stand for clips, and `labels` are 1 for deceptive. `ids` are distinct,
    `speakers` and `folds` are any names, `splits` name parts, and `metadata` has further columns. `source`,
    `row_numbers` and `reading` say where it came from. Raises `DataError`, naming the row of a bad value.
    """

    ids: tuple[str, ...]
    texts: tuple[str, ...] | None
    clips: tuple[Clip, ...] | None
    features: Features | None  # models of acoustic statistics read these in place of clips
    labels: np.ndarray | None  # int32, 1 for deceptive
    speakers: tuple[str, ...] | None  # "" where unknown; each in the first of its spellings
    splits: tuple[str, ...] | None
    folds: tuple[str, ...] | None
    metadata: Mapping[str, tuple[str, ...]]
    source: str
    row_numbers: tuple[int, ...]  # as a spreadsheet shows the source, for messages
    reading: Reading | None  # how its table was understood; None if it was made in Python

    def __init__(
        self,
        *,
        ids: Iterable[object] | None = None,
        texts: Iterable[str] | None = None,
        clips: Iterable[ClipSource] | None = None,
        features: Features | None = None,
        labels: ArrayLike | None = None,
        speakers: Iterable[object] | None = None,
        splits: Iterable[str] | None = None,
        folds: Iterable[object] | None = None,
        metadata: Mapping[str, Iterable[object]] | None = None,
        source: str = "the corpus",
        row_numbers: Iterable[int] | None = None,
        reading: Reading | None = None,
    ) -> None:
        if isinstance(texts, str) or isinstance(clips, str | Path | Clip | Mapping):
            raise DataError("A corpus takes a list of texts or of clips. Put a single one in a list.")
        columns: dict[str, Any] = {
            "ids": _strings(ids),
            "texts": None if texts is None else tuple(texts),
            "clips": None if clips is None else tuple(map(as_clip, clips)),
            "labels": None if labels is None else np.array(labels, ndmin=1),
            "speakers": one_spelling_each(_strings(speakers)),
            "splits": _strings(splits),
            "folds": _strings(folds),
            "row_numbers": None if row_numbers is None else tuple(row_numbers),
        }
        extras = {name: _strings(values) for name, values in (metadata or {}).items()}
        matrix = features.values if features else None
        count = _common_length([*columns.items(), *extras.items(), ("features", matrix)], source)
        columns["ids"] = columns["ids"] or _strings(range(1, count + 1))
        columns["row_numbers"] = columns["row_numbers"] or tuple(range(1, count + 1))
        vars(self).update(columns, features=features, metadata=extras, source=source, reading=reading)
        vars(self).update(texts=self._clean_texts(), labels=self._clean_labels())
        self._check_ids_and_splits()
        self._check_features()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Corpus of {len(self)} rows from {self.source}>"

    def take(self, indices: ArrayLike) -> "Corpus":
        """The rows at these indices, in that order, or the rows where a mask is true."""
        index = np.asarray(indices)
        rows = np.arange(len(self))[index].tolist() if index.size else []

        def pick(column: Any) -> Any:
            if isinstance(column, Mapping):
                return {name: pick(values) for name, values in column.items()}
            if isinstance(column, Features):
                return column.take(rows)
            if isinstance(column, tuple):
                return tuple(column[row] for row in rows)
            return column[rows] if isinstance(column, np.ndarray) else column

        return Corpus(**{field.name: pick(getattr(self, field.name)) for field in fields(self)})

    def require(self, *columns: str, purpose: str) -> None:
        """Refuse unless the corpus has these of "text", "audio", "label" and any other columns."""
        held = {"text": self.texts, "audio": self.features or self.clips, "label": self.labels}
        for name in columns:
            if name not in held and self.other_column(name) is None:
                mend = suggest(name, self.metadata) if self.metadata else "Add it."
                raise DataError(f"{self.source} has no column '{name}', which {purpose} needs. {mend}")
        if missing := [name for name in columns if held.get(name, ()) is None]:
            names = " and no ".join(f"'{name}'" for name in missing)
            options = " ".join(f"--column {name}=NAME" for name in missing)
            others = f" Its other columns are: {', '.join(self.metadata)}." if self.metadata else ""
            from_audio = ""
            if "text" in missing and self.clips:
                from_audio = " To make texts from the audio, run: jaxdecept transcribe DATA --out NEW.csv"
            raise DataError(
                f"{self.source} has no {names} column, which {purpose} needs. "
                f"Add what is missing or, if it has another name, pass {options}.{others}{from_audio}"
            )

    def other_column(self, name: str) -> tuple[str, ...] | None:
        """The column of `metadata` with this name, whatever its case and spacing."""
        return next((cells for own, cells in self.metadata.items() if name_key(own) == name_key(name)), None)

    @property
    def transcribers(self) -> list[str]:
        """The machines that wrote any of its texts, by its column `transcribed_by`."""
        return sorted(set(self.other_column(TRANSCRIBED_BY) or ()) - {""})

    def recordings(self, purpose: str) -> tuple[Clip, ...]:
        """The clips, for work in which a table of features cannot stand for them."""
        self.require("audio", purpose=purpose)
        if self.clips is None:
            raise DataError(f"{self.source} has a table of features, but {purpose} needs the recordings.")
        return self.clips

    def where(self, index: int) -> str:
        """The source and row of an example, for a message."""
        return f"{self.source}, row {self.row_numbers[index]}"

    def fingerprints(self, column: str) -> Sequence[str | None]:
        """Each row's digest of its "audio" content and times, its "text", or that text's bare "words".

        None where the corpus lacks the column.
        """
        from jaxdecept.data.splitting.groups import bare  # slow to import

        if column == "audio" and self.features:
            by_name = np.argsort(self.features.names)
            return [xxhash.xxh3_128_hexdigest(row[by_name].tobytes()) for row in self.features.values]
        if column == "audio" and self.clips:
            return clip_fingerprints(self.clips)
        if column != "audio" and self.texts:
            texts = self.texts if column == "text" else map(bare, self.texts)
            return [xxhash.xxh3_128_hexdigest(text.encode()) for text in texts]
        return [None] * len(self)

    def audio_problems(self, *, decode: bool = False) -> dict[int, str]:
        """What is wrong with each row whose audio is unusable, by index: from headers, unless `decode`."""
        clips = self.clips or ()
        return with_paths(clips, decoding_problems(clips) if decode else survey_clips(clips)[1])

    def check_audio(self, *, decode: bool = False) -> None:
        """Refuse, naming every row whose audio is missing, undecodable or outside its file."""
        problems = self.audio_problems(decode=decode)
        rows: dict[str, list[str]] = {}
        for index, problem in problems.items():
            rows.setdefault(problem, []).append(str(self.row_numbers[index]))
        if rows:
            lines = [f"  row {', '.join(numbers)}: {problem}" for problem, numbers in rows.items()]
            heading = f"{self.source}: the audio of {len(problems)} of {len(self)} rows cannot be used."
            raise DataError(
                "\n".join([heading, *lines, "Mend these, or leave them out with --skip-bad-audio."])
            )

    def _clean_texts(self) -> tuple[str, ...] | None:
        if self.texts is None:
            return None
        for index, text in enumerate(self.texts):
            if not isinstance(text, str):
                self._refuse(index, f"the text is {text!r}, not a string. Use '' for an empty text.")
            if len(text) > MAX_TEXT_CHARACTERS:
                self._refuse(index, f"the text has over {MAX_TEXT_CHARACTERS:,} characters. Divide it.")
        # White space around a text can give its label away, as it does in Ott.
        return _well_formed(tuple(text.strip() for text in self.texts))

    def _clean_labels(self) -> np.ndarray | None:
        if self.labels is None:
            return None
        for index, label in enumerate(self.labels.tolist()):
            if label not in (0, 1):
                self._refuse(index, f"the label is {label!r}. Use 1 for deceptive and 0 for truthful.")
        return self.labels.astype(np.int32)

    def _check_ids_and_splits(self) -> None:
        seen: dict[str, int] = {}
        for index, name in enumerate(self.ids):
            if (first := seen.setdefault(name, index)) != index:
                self._refuse(
                    index,
                    f"the id '{name}' is a duplicate of row {self.row_numbers[first]}. "
                    "Give each row its own id, or remove the id column.",
                )
        for index, part in enumerate(self.splits or ()):
            if part not in PARTS:
                self._refuse(index, f"the split is '{part}'. Use train, validation or test.")

    def _check_features(self) -> None:
        if self.features and (bad := self.features.first_not_finite()):
            row, column = bad
            name = self.features.names[column]
            self._refuse(row, f"the feature '{name}' is no finite number. Correct it, or remove the row.")

    def refuse_label_among_features(self) -> None:
        if (
            not self.features
            or self.labels is None
            or min(np.bincount(self.labels, minlength=2)) < _BY_CHANCE
        ):
            return
        truthful, deceptive = (self.features.values[self.labels == label] for label in (0, 1))
        is_label = (np.ptp(truthful, 0) == 0) & (np.ptp(deceptive, 0) == 0) & (truthful[0] != deceptive[0])
        if is_label.any():
            name = self.features.names[is_label.argmax()]
            raise DataError(f"The feature '{name}' of {self.source} is the label itself. Remove that column.")

    def _refuse(self, index: int, problem: str) -> NoReturn:
        raise DataError(f"{self.where(index)}: {problem}")


def _strings(values: Iterable[object] | None) -> tuple[str, ...] | None:
    return None if values is None else _well_formed(tuple(map(str, values)))


def _well_formed(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Half an emoji, as a truncated JSON text may hold, becomes U+FFFD: tokenisers and files refuse it."""
    if not any(_SURROGATE.search(text) for text in filterfalse(str.isascii, texts)):
        return texts
    return tuple(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for text in texts)


def one_spelling_each(speakers: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Each name in the first of its spellings."""
    if speakers is None:
        return None
    firsts = {"": ""}
    spellings = {name: firsts.setdefault(speaker_key(name), name) for name in dict.fromkeys(speakers)}
    return tuple(spellings[name] for name in speakers)


def as_clip(clip: ClipSource) -> Clip:
    """Raises `DataError` for what is neither a clip, a path nor a waveform with its rate."""
    if isinstance(clip, Clip):
        return clip
    if isinstance(clip, str | os.PathLike):
        return Clip(Path(clip))
    try:
        waveform = Waveform.of(clip if isinstance(clip, Mapping) else {"array": clip})
    except DataError as error:
        raise DataError(f"In a list of clips, {error}") from error
    return Clip(waveform.name, waveform=waveform)


def _common_length(columns: Sequence[tuple[str, Sized | None]], source: str) -> int:
    lengths = [(name, len(values)) for name, values in columns if values is not None]
    if len({length for _, length in lengths}) > 1:
        found = ", ".join(f"{length} {name}" for name, length in lengths)
        raise DataError(f"The columns of {source} differ in length: {found}.")
    return lengths[0][1] if lengths else 0
