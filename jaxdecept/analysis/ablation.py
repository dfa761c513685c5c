"""Accuracy without a part of speech, a group of acoustic features or a branch, beside a random control."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdecept import metrics
from jaxdecept.analysis import tagging
from jaxdecept.analysis.analysed_runs import WAYS, analysed_run, predictor, require_among, require_text
from jaxdecept.analysis.feature_groups import GROUPS
from jaxdecept.analysis.folder import Findings, cached_analysis
from jaxdecept.analysis.swapping import Hidden, swap_inputs
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.errors import ConfigError
from jaxdecept.experiments.evaluation import NOT_HELD_OUT
from jaxdecept.features.masking import Variant
from jaxdecept.reports import analysis_figures, analysis_wording
from jaxdecept.runs.run_folder import RunFolder, runs_within

log = logging.getLogger(__name__)

NOTHING = "none"

Line = dict[str, Any]


def ablate(
    runs: Sequence[str | Path] | str | Path,
    corpus: CorpusSource,
    out: str | Path,
    *,
    tags: Sequence[str] = (),
    groups: Sequence[str] = (),
    branches: bool = False,
    hide: Literal["delete", "mask"] = "delete",
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Hide one thing at a time in each run's held-out rows, write tables and a report, and give the results.

    Unless `tags`, `groups` or `branches` is given, it hides all of those that a model has.

    Args:
        runs: Folders of runs, of several runs, or of cross-validations.
        corpus: Labelled rows, as in `evaluate`.
        out: The folder for the results.
        tags: Parts of speech, by their Penn Treebank tags.
        groups: Of acoustic features: "pitch", "energy", "spectrum", "voice-quality", "timing" or "other".
        branches: Whether to hide each branch of a network or forest, and each member of a fusion.
        hide: Whether words are deleted, or masked as in Barsever et al.
        overrides: As in `load`.
        include_seen: Whether to use all rows, for results that are not held out.
        overwrite: Whether the results may replace others in `out`.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.

    Raises:
        ConfigError: A tag or group is unknown, or a model reads nothing of its kind.
        DataError: The rows cannot be used, or too few are held out.
        RunError: A folder is no finished run, or `out` holds other work.
    """
    tags = list(dict.fromkeys(tag.upper() for tag in _listed(tags)))
    groups = list(dict.fromkeys("-".join(name.lower().replace("_", " ").split()) for name in _listed(groups)))
    for tag in tags:
        require_among("Penn Treebank tag of words", tag, tagging.TAGS)
    for group in groups:
        require_among("group of acoustic features", group, GROUPS)
    require_among("way to hide text", hide, WAYS)
    folders = runs_within(runs)
    corpus = read_corpus(corpus, like=RunFolder(folders[0]).read_reading())
    corpus.require("label", purpose="ablate")
    flags = {"include_seen": include_seen, "skip_bad_audio": skip_bad_audio}
    studied = [analysed_run(run, corpus, overrides, **flags) for run in folders]
    everything = not (tags or groups or branches)
    for each in studied:
        if tags:
            require_text(each.run)
        if groups and "audio" not in each.columns:
            raise ConfigError(
                f"{each.run} reads no audio, so it has no acoustic features. Leave out --groups."
            )
    wanted_tags = list(tagging.TAGS) if everything else tags
    wanted_groups = GROUPS if everything else groups

    def find(_: Path) -> Findings:
        words = functools.cache(tagging.words)
        by_run = []
        for seed, each in enumerate(studied):
            model = each.model()
            log.info("%s: %d rows", each.run, len(each.rows))
            if "text" in each.columns and wanted_tags:
                found = _without_tags(model, each.rows, wanted_tags, words, hide, seed)
            else:
                found = [_nothing_hidden(model.predict_proba(each.rows))]
            # Hiding a model's only branch leaves chance, which is worth a line only if there is no other.
            has_no_parts = {"text", "audio"}.isdisjoint(each.columns)
            with_branches = branches or (everything and (model.has_several_branches or has_no_parts))
            if with_branches or (wanted_groups and "audio" in each.columns):
                found += swap_inputs(model, each.rows, wanted_groups, branches=with_branches, seed=seed)
            by_run += [{"run": str(each.run)} | _scores(hidden, found[0].p, each.rows) for hidden in found]
        results = _results(by_run, groups)
        results |= {"data": corpus.source, "runs": len(studied), "hide": hide}
        results["summary"] = analysis_wording.ablation(results)
        if include_seen:
            results["summary"].append(NOT_HELD_OUT)
        tables = {"ablation": as_columns(results["tags"]), "runs": as_columns(by_run)}
        return Findings(results, tables, {"ablation": analysis_figures.ablation(results)}, {})

    question = {
        "tags": wanted_tags,
        "groups": groups,
        "branches": branches,
        "hide": hide,
        "runs and rows": [each.fingerprint for each in studied],
    }
    assumed = {"groups": [], "branches": False}
    return cached_analysis("ablate", out, question, find, overwrite=overwrite, assumed=assumed)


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


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _without_tags(
    model: Classifier,
    rows: Corpus,
    tags: Sequence[str],
    words: Callable[[str], list[tagging.Word]],
    hide: str,
    seed: int,
) -> list[Hidden]:
    """The rows as they are, and then without each tag."""
    variants = ablation_variants(list(map(words, rows.texts or ())), tags, seed)
    whole, hidden = np.split(predictor(model, hide)(rows, variants), [len(rows)])
    pairs = hidden.reshape(len(tags), 2, 1, len(rows))  # the tag and its control, one draw of each
    counts = np.reshape([len(variant.spans) for variant in variants[len(rows) :]], (len(tags), -1)).mean(1)
    found = [
        Hidden("tag", tag, count, *pair)
        for tag, count, pair in zip(tags, counts.tolist(), pairs, strict=True)
    ]
    return [_nothing_hidden(whole), *found]


def _nothing_hidden(p: np.ndarray) -> Hidden:
    return Hidden("none", NOTHING, 0, p[None], p[None])


def _scores(hidden: Hidden, whole: np.ndarray, rows: Corpus) -> Line:
    right, control = ((metrics.decide(p) == rows.labels).mean(0) for p in (hidden.p, hidden.control))
    nameless = [""] * len(rows)
    return {
        "tag": hidden.name,
        "kind": hidden.kind,
        "rows": len(rows),
        "words_masked": round(hidden.amount * len(rows)) if hidden.kind == "tag" else 0,
        "features_hidden": hidden.amount if hidden.kind == "features" else 0,
        "accuracy": float(right.mean()),
        "control_accuracy": float(control.mean()),
        "change": float(hidden.p.mean() - whole.mean()),
        "control_change": float(hidden.control.mean() - whole.mean()),
        "p_by_speaker": metrics.paired_p_value(right - control, rows.speakers or nameless),
        "p_by_row": metrics.paired_p_value(right - control, nameless),
    }


def _results(by_run: list[Line], asked_groups: Sequence[str]) -> dict[str, Any]:
    """A line for each thing that was hidden, and the names of the tags and groups that nothing has."""
    alike: dict[tuple[str, str], list[Line]] = {}
    for line in by_run:
        alike.setdefault((line["kind"], line["tag"]), []).append(line)
    lines = list(map(_over_runs, alike.values()))
    empty = [line for line in lines if line["kind"] == "tag" and not line["words_masked"]]
    return {
        "tags": [line for line in lines if line not in empty],
        "absent": [line["tag"] for line in empty],
        "absent_groups": [group for group in asked_groups if ("features", group) not in alike],
    }


def _over_runs(lines: list[Line]) -> Line:
    columns = {name: np.array(values) for name, values in as_columns(lines).items()}
    summary: Line = {"tag": lines[0]["tag"], "kind": lines[0]["kind"]}
    summary["words_masked"] = float(columns["words_masked"].sum() / columns["rows"].sum())
    columns["difference"] = columns["accuracy"] - columns["control_accuracy"]
    for name in "accuracy", "control_accuracy", "difference":
        summary[name] = float(columns[name].mean())
        summary[f"{name}_deviation"] = float(columns[name].std(ddof=1)) if len(lines) > 1 else None
    return summary | {
        name: float(columns[name].mean()) for name in ("features_hidden", "change", "control_change")
    }
