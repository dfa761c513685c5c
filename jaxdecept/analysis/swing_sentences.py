"""Sentences or words without which a model gives the other answer, and the parts of speech in them."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept import metrics
from jaxdecept.analysis import tag_counts, tagging
from jaxdecept.analysis.analysed_runs import WAYS, analysed_run, predictor, require_among, require_text
from jaxdecept.analysis.folder import Findings, cached_analysis
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.errors import DataError
from jaxdecept.experiments.evaluation import NOT_HELD_OUT
from jaxdecept.features.masking import Span, Variant
from jaxdecept.reports import analysis_figures, analysis_wording
from jaxdecept.runs.run_folder import RunFolder

log = logging.getLogger(__name__)

UNITS = "sentence", "word"

_MOST_UNITS = 2000  # in one text, which the model reads once for each

Line = dict[str, Any]


def swing(
    run: str | Path,
    corpus: CorpusSource,
    out: str | Path | None = None,
    *,
    unit: Literal["sentence", "word"] = "sentence",
    hide: Literal["delete", "mask"] = "delete",
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Hide each sentence or word in turn, and find those that the model's answer depends on.

    Args:
        run: The folder of a model that reads text.
        corpus: Of labelled rows, those that the run held out are used, as in `evaluate`. Rows without labels,
            such as `{"text": ["One. Two."]}`, are all used.
        out: The folder for tables and a report. Without it, or for a single text, the results hold each
            unit's line under "effects".
        unit: What is hidden.
        hide: Whether a unit is deleted, or masked as in Barsever et al.
        overrides: As in `load`.
        include_seen: Whether to use all labelled rows, for results that are not held out.
        overwrite: Whether the results may replace others in `out`.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.

    Raises:
        ConfigError: The model reads no text, or `unit` or `hide` is unknown.
        DataError: The rows cannot be used, no text has two units, or one has more than 2,000.
        RunError: `run` is no finished run, or `out` holds other work.
    """
    require_among("unit of swing", unit, UNITS)
    require_among("way to hide text", hide, WAYS)
    require_text(run)
    corpus = read_corpus(corpus, like=RunFolder(run).read_reading())
    studied = analysed_run(run, corpus, overrides, include_seen=include_seen, skip_bad_audio=skip_bad_audio)
    rows = studied.rows

    def study() -> tuple[dict[str, Any], list[Line], list[Line]]:
        """The results, and the lines of each unit and of each tag."""
        tagging.check_data()
        units = _units(rows, unit)
        model = studied.model()
        lines = _unit_lines(model, rows, units, hide)
        results, tags = _results(lines, rows, unit)
        results |= {"data": corpus.source, "unit": unit, "hide": hide, "labelled": rows.labels is not None}
        if hide == "mask":
            results["control_change"] = _change_by_masks_alone(model, rows, lines)
        if out is None or len(rows) == 1:
            results["effects"] = lines
        results["summary"] = analysis_wording.swing(results)
        if include_seen and rows.labels is not None:
            results["summary"].append(NOT_HELD_OUT)
        return results, lines, tags

    def find(_: Path) -> Findings:
        results, lines, tags = study()
        swings = sorted((line for line in lines if line["swing"]), key=lambda line: -abs(line["change"]))
        tables = {
            "swing": as_columns(swings, lines[0]),
            f"{unit}s": as_columns(lines),
            "tags": as_columns(tags, tag_counts.COLUMNS),
        }
        figures = analysis_figures.tags(tags, "tag", f"Swing {unit}s of {corpus.source}")
        texts = dict(zip(rows.ids, rows.texts or (), strict=True))
        by_text = [(texts[own[0]["id"]], own) for own in _by_text(lines)]
        page = {"texts": by_text, "swings": swings, "tags": tags}
        return Findings(results, tables, figures, page, obsolete=[f"{each}s.csv" for each in UNITS])

    if out is None:
        return study()[0]
    question = {"run and rows": studied.fingerprint, "unit": unit, "hide": hide}
    return cached_analysis("swing", out, question, find, overwrite=overwrite, assumed={"unit": "sentence"})


def swing_variants(texts: Sequence[Sequence[Span]]) -> list[Variant]:
    """From each text's units: a text of several as it is, and then with each of them hidden."""
    return [
        Variant(row, spans)
        for row, units in enumerate(texts)
        if len(units) > 1
        for spans in [(), *zip(units)]
    ]


def _units(rows: Corpus, unit: str) -> list[dict[Span, str | None]]:
    """Each text's units, with a word's tag."""
    units: list[dict[Span, str | None]] = []
    for row, text in enumerate(rows.texts or ()):
        units.append(
            dict.fromkeys(tagging.sentences(text)) if unit == "sentence" else dict(tagging.words(text))
        )
        if len(units[-1]) > _MOST_UNITS:
            raise DataError(
                f"{rows.where(row)}: the text has {len(units[-1]):,} {unit}s, and would be read once for "
                f"each. Divide it into texts of at most {_MOST_UNITS:,}."
            )
    if all(len(own) < 2 for own in units):
        mend = "Try --unit word." if unit == "sentence" else "Give longer texts."
        raise DataError(f"No text of {rows.source} that is used has two {unit}s. {mend}")
    return units


def _unit_lines(
    model: Classifier, rows: Corpus, units: list[dict[Span, str | None]], hide: str
) -> list[Line]:
    texts = rows.texts or ()
    variants = swing_variants(list(map(list, units)))
    log.info("Scoring %d variants of %d rows", len(variants), len(rows))
    scores = predictor(model, hide)(rows, variants)
    p = dict(zip(variants, scores.tolist(), strict=True))
    lines = []
    for variant in filter(lambda variant: variant.spans, variants):
        row, ((start, end),) = variant
        whole = p[Variant(row)]
        before, after = metrics.decide(np.array([whole, p[variant]]))
        label = None if rows.labels is None else CLASSES[rows.labels[row]]
        line = {"id": rows.ids[row], "label": label, "start": start, "end": end}
        line |= {"p_deceptive": whole, "p_masked": p[variant], "change": p[variant] - whole}
        line["swing"] = int(before != after and label in (None, CLASSES[before]))
        line["text"] = texts[row][start:end]
        line["answer"] = CLASSES[before]
        if tag := units[row][start, end]:
            line["tag"] = tag
        lines.append(line)
    return lines


def _change_by_masks_alone(model: Classifier, rows: Corpus, lines: list[Line]) -> float:
    """The control of masking: the mean change when each text gains a masked copy of one of its units.

    Nothing is hidden then, so any change is the model's response to the masks themselves.
    """
    random = np.random.default_rng(0)
    places = {name: row for row, name in enumerate(rows.ids)}
    texts = list(rows.texts or ())
    variants = []
    before = []
    for own in _by_text(lines):
        line = own[random.integers(len(own))]
        row = places[line["id"]]
        texts[row] = f"{texts[row][: line['end']]} {texts[row][line['start'] :]}"
        variants.append(Variant(row, ((line["start"], line["end"]),)))
        before.append(line["p_deceptive"])
    longer = dataclasses.replace(rows, texts=tuple(texts))
    return float(np.mean(model.predict_masked(longer, variants) - before))


def _by_text(lines: list[Line]) -> list[list[Line]]:
    return [list(own) for _, own in itertools.groupby(lines, lambda line: line["id"])]


def _results(lines: list[Line], rows: Corpus, unit: str) -> tuple[dict[str, Any], list[Line]]:
    """The counts and tests, and a line for each tag and class. A unit's class is that of the answer."""
    swings = [line for line in lines if line["swing"]]
    labels = np.array([CLASSES.index(line["answer"]) for line in swings], int)
    variation = None
    if unit == "word":
        counts = np.array([line["tag"] for line in swings], str)[:, None] == np.array(tagging.TAGS)
    else:
        counts = tag_counts.count_tags([line["text"] for line in swings])
        variation = tag_counts.variation(counts, labels, np.array([line["id"] for line in swings]))
    texts = len({line["id"] for line in lines})
    results = {
        "texts": texts,
        "left_out": len(rows) - texts,
        "units": len(lines),
        "swing": {name: int(np.sum(labels == label)) for label, name in enumerate(CLASSES)},
        "words": {
            name: float(counts[labels == label].sum(1).mean()) if label in labels else None
            for label, name in enumerate(CLASSES)
        },
        "mean_change": float(np.mean([line["change"] for line in lines])),
        "variation": variation,
    }
    if unit == "sentence":
        results["sentences"] = len(lines)
    return results, tag_counts.tag_lines(counts.astype(int), labels)
