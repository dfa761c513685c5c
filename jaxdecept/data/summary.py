"""What a corpus holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxdecept.data.audio import survey_clips, with_paths
from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splitting import groups
from jaxdecept.data.splitting.splits import CLASSES, natural_order, overlaps
from jaxdecept.data.splitting.text_copies import LONG_WORDS
from jaxdecept.data.understanding import Reading

_NOTABLE_OVERRUN = 0.5  # seconds


def describe(corpus: Corpus) -> dict[str, Any]:
    """What was understood, counts, lengths and problems, ready for JSON.

    What the corpus has no column for is None or empty.
    """
    seconds, bad_audio = survey_clips(corpus.clips or ())
    truthful = deceptive = None
    if corpus.labels is not None:
        truthful, deceptive = np.bincount(corpus.labels, minlength=2).tolist()
    bad_audio = with_paths(corpus.clips or (), bad_audio)
    problems = [f"Row {corpus.row_numbers[index]}: {why}" for index, why in bad_audio.items()]
    problems += [*_clip_problems(corpus, seconds), *_text_problems(corpus), *_label_problems(corpus)]
    for name, parts in (("split", corpus.splits), ("fold", corpus.folds)):
        problems += overlaps(corpus, parts, name) if parts else []
    reading = corpus.reading or Reading()
    return {
        "source": corpus.source,
        "encoding": reading.encoding,
        "columns": reading.columns,
        "labels": {
            value: {"class": CLASSES[label], "rows": reading.label_counts[value]}
            for value, label in reading.labels.items()
        },
        "rows": len(corpus),
        "deceptive": deceptive,
        "truthful": truthful,
        "speakers": len(set(corpus.speakers or ()) - {""}),
        "words": spread(np.array([len(text.split()) for text in corpus.texts or ()])),
        "seconds": spread(seconds[~np.isnan(seconds)]),
        "features": len(corpus.features.names) if corpus.features else None,
        "splits": _counts(corpus.splits),
        "folds": _counts(corpus.folds),
        "kept_apart": groups.kept_apart(corpus),
        "metadata": list(corpus.metadata),
        "problems": problems,
    }


def reading_lines(corpus: Corpus) -> list[str]:
    """A line on the columns and the encoding, and one on the labels. A corpus made in Python has none."""
    reading = corpus.reading
    if reading is None:
        return []
    columns = [
        ours if ours == theirs else f"{ours} from '{theirs}'" for ours, theirs in reading.columns.items()
    ]
    encoding = f" ({reading.encoding})" if reading.encoding else ""
    lines = [f"Read {corpus.source}{encoding}: {', '.join(columns)}."]
    labels = [
        f"'{value}' is {CLASSES[label]} ({reading.label_counts[value]:,})"
        for value, label in reading.labels.items()
    ]
    if labels:
        lines.append(f"Labels: {', '.join(labels)}.")
    return lines


def spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    measures: dict[str, Any] = {
        "min": np.min,
        "median": np.median,
        "mean": np.mean,
        "deviation": np.std,
        "max": np.max,
        "total": np.sum,
    }
    return {name: round(measure(values).item(), 3) for name, measure in measures.items()}


def _counts(column: Sequence[str] | None) -> dict[str, int] | None:
    counts = Counter(column)
    return {name: counts[name] for name in natural_order(list(counts))} or None


def _mention(corpus: Corpus, problem: str, indices: Sequence[int]) -> Iterator[str]:
    if indices:
        numbers = ", ".join(str(corpus.row_numbers[index]) for index in indices[:10])
        rest = f" and {len(indices) - 10} more" if len(indices) > 10 else ""
        yield f"{problem}: {'rows' if len(indices) > 1 else 'row'} {numbers}{rest}."


def _repeated(keys: Sequence[object]) -> list[int]:
    counts = Counter(keys)
    return [index for index, key in enumerate(keys) if key and counts[key] > 1]


def _clip_problems(corpus: Corpus, seconds: np.ndarray) -> Iterator[str]:
    clips = corpus.clips or ()
    cut = [
        index
        for index, clip in enumerate(clips)
        if clip.end and clip.end - (clip.start or 0) > seconds[index] + _NOTABLE_OVERRUN
    ]
    yield from _mention(corpus, "Segments end well after their file does, and are cut there", cut)
    yield from _mention(corpus, "Duplicate clips, with the same file and times", _repeated(clips))


def _text_problems(corpus: Corpus) -> Iterator[str]:
    texts = corpus.texts or ()
    yield from _mention(corpus, "Empty texts", [index for index, text in enumerate(texts) if not text])
    duplicates = _repeated(groups.text_keys(texts))
    yield from _mention(corpus, f"Duplicate texts of {LONG_WORDS} words or more", duplicates)


def _label_problems(corpus: Corpus) -> Iterator[str]:
    unknown = [index for index, speaker in enumerate(corpus.speakers or ()) if not speaker]
    yield from _mention(corpus, "No speaker is named", unknown)
    if corpus.labels is None:
        return
    if len(classes := np.unique(corpus.labels)) == 1:
        yield f"There is one class only: every row is {CLASSES[classes[0]]}. Training needs both."
    elif corpus.speakers and any(corpus.speakers):
        pairs = set(zip(corpus.speakers, corpus.labels.tolist(), strict=True))
        speakers = len(set(corpus.speakers))
        mixed = len(pairs) - speakers
        if 2 * mixed < speakers < len(corpus):
            yield (
                f"Only {mixed} of {speakers} speakers have rows of both classes, "
                "so a model may learn who is speaking rather than who is lying."
            )
