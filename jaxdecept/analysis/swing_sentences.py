"""Sentences whose masking turns a right answer wrong, and the parts of speech in them."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.analysis import tag_counts, tagging
from jaxdecept.analysis.analysed_runs import analysed_run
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


def swing(
    run: str | Path,
    corpus: CorpusSource,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Mask each sentence of the run's held-out rows, write tables and a report, and give the results.

    `run` is the folder of a model that reads text. `corpus`, `overrides`, `include_seen`, `skip_bad_audio`
    and the errors are as in `evaluate`. The results go into the folder `out`, and `overwrite` lets them
    replace others.
    """
    corpus = read_corpus(corpus, like=RunFolder(run).read_reading())
    studied = analysed_run(run, corpus, overrides, include_seen=include_seen, skip_bad_audio=skip_bad_audio)

    def find(_: Path) -> Findings:
        tagging.check_data()
        lines = _sentence_lines(studied.model(), studied.rows)
        texts = [list(own) for _, own in itertools.groupby(lines, lambda line: line["id"])]
        swings = sorted((line for line in lines if line["swing"]), key=lambda line: -abs(line["change"]))
        labels = np.array([CLASSES.index(line["label"]) for line in swings], int)
        counts = tag_counts.count_tags([line["text"] for line in swings])
        tags = tag_counts.tag_lines(counts, labels)
        results: dict[str, Any] = {
            "data": corpus.source,
            "texts": len(texts),
            "left_out": len(studied.rows) - len(texts),
            "sentences": len(lines),
            "swing": {name: int(np.sum(labels == label)) for label, name in enumerate(CLASSES)},
            "words": {
                name: float(counts[labels == label].sum(1).mean()) if label in labels else None
                for label, name in enumerate(CLASSES)
            },
            "variation": tag_counts.variation(counts, labels, np.array([line["id"] for line in swings])),
        }
        results["summary"] = analysis_wording.swing(results)
        if include_seen:
            results["summary"].append(NOT_HELD_OUT)
        figures = analysis_figures.tags(tags, "tag", f"Swing sentences of {corpus.source}")
        tables = {
            "swing": as_columns(swings, lines[0]),
            "sentences": as_columns(lines),
            "tags": as_columns(tags, tag_counts.COLUMNS),
        }
        return Findings(results, tables, figures, {"texts": texts, "swings": swings, "tags": tags})

    return cached_analysis("swing", out, {"run and rows": studied.fingerprint}, find, overwrite=overwrite)


def swing_variants(texts: Sequence[Sequence[Span]]) -> list[Variant]:
    """From each text's sentences: a text of several as it is, and then with each of them masked."""
    return [
        Variant(row, spans)
        for row, sentences in enumerate(texts)
        if len(sentences) > 1
        for spans in [(), *zip(sentences)]
    ]


def _sentence_lines(model: Classifier, rows: Corpus) -> list[dict[str, Any]]:
    texts = rows.texts or ()
    labels = np.asarray(rows.labels)
    if not (variants := swing_variants(list(map(tagging.sentences, texts)))):
        raise DataError(f"None of these {len(rows)} texts of {rows.source} has two sentences. Try ablate.")
    log.info("Scoring %d variants of %d rows", len(variants), len(rows))
    p = dict(zip(variants, model.predict_masked(rows, variants).tolist(), strict=True))
    lines = []
    for row, spans in (variant for variant in variants if variant.spans):
        whole, masked, (start, end) = p[Variant(row)], p[Variant(row, spans)], spans[0]
        before, after = metrics.decide(np.array([whole, masked]))
        lines.append(
            {"id": rows.ids[row], "label": CLASSES[labels[row]], "start": start, "end": end}
            | {"p_deceptive": whole, "p_masked": masked, "change": masked - whole}
            | {"swing": int(before == labels[row] != after), "text": texts[row][start:end]}
        )
    return lines
