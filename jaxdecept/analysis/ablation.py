"""Accuracy with each part of speech masked, beside that with as many words masked at random."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import metrics
from jaxdecept.analysis import tagging
from jaxdecept.analysis.analysed_runs import AnalysedRun, analysed_run
from jaxdecept.analysis.folder import Findings, cached_analysis
from jaxdecept.data import CorpusSource, read_corpus
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.errors import ConfigError
from jaxdecept.experiments.evaluation import NOT_HELD_OUT
from jaxdecept.features.masking import Variant
from jaxdecept.reports import analysis_figures, analysis_wording
from jaxdecept.runs.run_folder import RunFolder, runs_within
from jaxdecept.settings import suggest

log = logging.getLogger(__name__)

NOTHING = "none"


def ablate(
    runs: Sequence[str | Path] | str | Path,
    corpus: CorpusSource,
    out: str | Path,
    *,
    tags: Sequence[str] = tagging.TAGS,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Mask each tag in each run's held-out rows, write tables and a report, and give the results.

    `runs` are folders of models that read text, and `tags` are Penn Treebank's. `corpus`, `overrides`,
    `include_seen`, `skip_bad_audio` and the errors are as in `evaluate`. The results go into the folder
    `out`, and `overwrite` lets them replace others.
    """
    tags = list(dict.fromkeys(tag.upper() for tag in ([tags] if isinstance(tags, str) else tags)))
    for tag in tags:
        if tag not in tagging.TAGS:
            raise ConfigError(f"'{tag}' is no Penn Treebank tag of words. {suggest(tag, tagging.TAGS)}")
    flags = {"include_seen": include_seen, "skip_bad_audio": skip_bad_audio}
    folders = runs_within(runs)
    corpus = read_corpus(corpus, like=RunFolder(folders[0]).read_reading())
    studied = [analysed_run(run, corpus, overrides, **flags) for run in folders]

    def find(_: Path) -> Findings:
        words = functools.cache(tagging.words)
        by_run = [line for seed, each in enumerate(studied) for line in _of_run(each, tags, words, seed)]
        lines = [_over_runs(tag, [line for line in by_run if line["tag"] == tag]) for tag in (NOTHING, *tags)]
        absent = [line["tag"] for line in lines[1:] if not line["words_masked"]]
        lines = [line for line in lines if line["tag"] not in absent]
        results: dict[str, Any] = {
            "data": corpus.source,
            "runs": len(studied),
            "tags": lines,
            "absent": absent,
        }
        results["summary"] = analysis_wording.ablation(results)
        if include_seen:
            results["summary"].append(NOT_HELD_OUT)
        figure = analysis_figures.ablation(lines, corpus.source)
        return Findings(
            results, {"ablation": as_columns(lines), "runs": as_columns(by_run)}, {"ablation": figure}, {}
        )

    question = {"tags": tags, "runs and rows": [each.fingerprint for each in studied]}
    return cached_analysis("ablate", out, question, find, overwrite=overwrite)


def ablation_variants(
    words: Sequence[Sequence[tagging.Word]], tags: Sequence[str], seed: int
) -> list[Variant]:
    """The rows as they are; then for each tag, the rows without it and the rows without random words."""
    variants = [Variant(row) for row in range(len(words))]
    for tag in tags:
        random = np.random.default_rng([seed, tagging.TAGS.index(tag)])
        masked = [tuple(word.span for word in own if word.tag == tag) for own in words]
        drawn = [
            tuple(own[index].span for index in sorted(random.choice(len(own), len(spans), replace=False)))
            for own, spans in zip(words, masked, strict=True)
        ]
        variants += [Variant(row, spans) for each in (masked, drawn) for row, spans in enumerate(each)]
    return variants


def _of_run(
    run: AnalysedRun, tags: Sequence[str], words: Callable[[str], list[tagging.Word]], seed: int
) -> list[dict[str, Any]]:
    rows, model = run.rows, run.model()
    variants = ablation_variants(list(map(words, rows.texts or ())), tags, seed)
    log.info("%s: %d variants of %d rows", run.run, len(set(variants)), len(rows))
    guesses = metrics.decide(model.predict_masked(rows, variants)).reshape(-1, len(rows))
    counts = np.reshape([len(variant.spans) for variant in variants], guesses.shape).sum(1).tolist()
    right = (guesses == rows.labels).astype(float)
    nameless = [""] * len(rows)
    pairs = {NOTHING: (0, 0)} | {tag: (2 * index + 1, 2 * index + 2) for index, tag in enumerate(tags)}
    return [
        {
            "run": str(run.run),
            "tag": tag,
            "rows": len(rows),
            "words_masked": counts[masked],
            "accuracy": float(right[masked].mean()),
            "control_accuracy": float(right[control].mean()),
            "p_by_speaker": metrics.paired_p_value(right[masked] - right[control], rows.speakers or nameless),
            "p_by_row": metrics.paired_p_value(right[masked] - right[control], nameless),
        }
        for tag, (masked, control) in pairs.items()
    ]


def _over_runs(tag: str, lines: list[dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {"tag": tag}
    summary["words_masked"] = sum(line["words_masked"] for line in lines) / sum(
        line["rows"] for line in lines
    )
    accuracy, control = np.array([[line["accuracy"], line["control_accuracy"]] for line in lines]).T
    for name, values in (
        ("accuracy", accuracy),
        ("control_accuracy", control),
        ("difference", accuracy - control),
    ):
        summary[name] = float(values.mean())
        summary[f"{name}_deviation"] = float(values.std(ddof=1)) if len(values) > 1 else None
    return summary
