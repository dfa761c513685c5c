"""A run for each fold and seed, scored on the pooled out-of-fold predictions."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept import metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, CorpusSource, Split, write_table
from jaxdecept.data.splitting.folds import assign_folds, split_fold
from jaxdecept.data.splitting.splits import natural_order
from jaxdecept.runs.baselines import Baseline, fit_baselines
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.predictions import Predictions, group_predictions, row_predictions
from jaxdecept.runs.resuming import OpenRun, open_run
from jaxdecept.runs.row_groups import RowGroups, group_rows
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_groups, score_heads, score_subgroups
from jaxdecept.runs.searched_rows import refuse_searched
from jaxdecept.runs.trained_run import machine_text_notes
from jaxdecept.runs.training import PlannedRun, importing_reports, train_runs


class _Fold(NamedTuple):
    seed: int
    name: str
    folder: str  # a fold's own name may be any text
    split: Split


def crossval(
    config: ConfigSource,
    corpus: CorpusSource,
    out: str | Path,
    *,
    by: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Cross-validate into the folder `out`, and give its metrics. The same call resumes, as `train` does.

    `by` names a column as in `predict`. The scores of its groups then come under `["pooled"][by]`. It can be
    added to a finished cross-validation, and nothing is trained again.

    `config`, `corpus`, `overrides`, `overwrite`, `skip_bad_audio` and the errors are as in `train`.
    """
    config = read_config(config, overrides)
    columns = make_classifier(config).columns
    folder = RunFolder(out)
    data = JobData(corpus, columns, skip_bad_audio=skip_bad_audio)
    groups = None if by is None else group_rows(data.corpus, by)
    if not overwrite:
        data.keep_rules_of(folder, for_folds=True)
    folds, first_seeds, notes = _plan(data, config)
    data.announce(config.split.by, for_folds=True)
    rows = data.rows([f"fold {name}" for name in first_seeds])
    with open_run(folder, config, data, rows, overwrite=overwrite) as work:
        if work is not None:
            plans = [
                PlannedRun(
                    work.config.with_seed(fold.seed), data, fold.split, work.folder.folds / fold.folder,
                    f"Seed {fold.seed}, fold {fold.name}",
                )
                for fold in folds
            ]  # fmt: skip
            with importing_reports():
                train_runs(plans, with_report=False)
            _finish(work, folds, notes, groups)
        elif groups:
            _add_groups(folder, config.model.kind, data, folds, groups)
    return folder.read_metrics()


def _plan(data: JobData, config: Config) -> tuple[list[_Fold], list[str], list[str]]:
    """Every fold, so that any refusal comes first; each row's fold under the first seed; and notes."""
    corpus = data.corpus
    refuse_searched(config, data, [range(len(corpus))])
    folds = []
    dealt = []
    for seed in range(config.seed, config.seed + config.crossval.seeds):
        names, notes = assign_folds(corpus, config.crossval.folds, config.split, seed, data.ties)
        dealt.append((names, notes))
        for number, name in enumerate(natural_order(names), start=1):
            split = split_fold(corpus, names, name, config.split, seed, data.ties)
            folds.append(_Fold(seed, name, f"seed-{seed}-fold-{number}", split))
    return folds, *dealt[0]


def _in_input_order(folds: list[_Fold], parts: Sequence[np.ndarray]) -> np.ndarray:
    """Values of the folds' test rows, as the corpus has those rows, one seed after another."""
    seeds = np.concatenate([np.full(len(fold.split.test), fold.seed) for fold in folds])
    return np.concatenate(parts)[np.lexsort((np.concatenate([fold.split.test for fold in folds]), seeds))]


def _fold_names(folds: list[_Fold]) -> np.ndarray:
    """[seeds, N] the fold in which each row is tested."""
    names = _in_input_order(folds, [np.full(len(fold.split.test), fold.name, object) for fold in folds])
    return names.reshape(len({fold.seed for fold in folds}), -1)


def _baselines(data: JobData, folds: list[_Fold]) -> list[Baseline]:
    fitted = fit_baselines(data.corpus, [fold.split for fold in folds], with_audio="audio" in data.columns)
    return [each._replace(p=_in_input_order(folds, [each.p])) for each in fitted]


def _subgroups(corpus: Corpus, folds: list[_Fold], p: np.ndarray) -> dict[str, Any]:
    """Folds are subgroups only if every seed has the same ones."""
    names = _fold_names(folds)
    return score_subgroups(
        dataclasses.replace(corpus, folds=names[0] if (names == names[0]).all() else None), p
    )


def _finish(work: OpenRun, folds: list[_Fold], notes: list[str], groups: RowGroups | None) -> None:
    """Join the folds' predictions, and score them."""
    config = work.config
    corpus = work.data.corpus
    labels = np.asarray(corpus.labels)
    runs = [RunFolder(work.folder.folds / fold.folder) for fold in folds]
    parts = [run.read_heads() for run in runs]
    records = [run.read_metrics() for run in runs]
    heads = {head: _in_input_order(folds, [part[head] for part in parts]) for head in parts[0]}
    by_seed = dict(enumerate(heads["main"].reshape(-1, len(corpus)), start=config.seed))
    baselines = _baselines(work.data, folds)

    results = score_heads(corpus, heads) | {
        "baselines": [each.scores(labels) for each in baselines],
        "skipped": work.data.skipped,
        "notes": notes + machine_text_notes(corpus, work.data.columns),
        "data": corpus.source,
        "transcribed_by": corpus.transcribers,
        "subgroups": _subgroups(corpus, folds, heads["main"]),
        "seeds": {seed: metrics.score(labels, p) for seed, p in by_seed.items()},
        "folds": [
            {"seed": fold.seed, "fold": fold.name, "test": record["test"], "training": record["training"]}
            for fold, record in zip(folds, records, strict=True)
        ],
    }
    if groups:
        results["pooled"] = {groups.by: _pool(work.folder, folds, groups, heads, baselines)}
    more: Predictions = {"fold": _fold_names(folds).ravel()}
    if len(by_seed) > 1:
        more["seed"] = np.repeat(list(by_seed), len(corpus))
    write_table(work.folder.predictions, row_predictions(corpus, heads["main"], more))
    work.folder.write_report(config.model.kind, results, corpus, by_seed[config.seed])
    work.finish(results, heads)


def _add_groups(folder: RunFolder, kind: str, data: JobData, folds: list[_Fold], groups: RowGroups) -> None:
    """Pool the stored predictions of a finished cross-validation. Its other scores stay."""
    results = folder.read_metrics()
    heads = folder.read_heads()
    pooled = _pool(folder, folds, groups, heads, _baselines(data, folds))
    results.setdefault("pooled", {})[groups.by] = pooled
    results["subgroups"] = _subgroups(data.corpus, folds, heads["main"])
    folder.write_report(kind, results, data.corpus, heads["main"][: len(data.corpus)])
    folder.write_metrics(results)


def _pool(
    folder: RunFolder,
    folds: list[_Fold],
    groups: RowGroups,
    heads: Mapping[str, np.ndarray],
    baselines: list[Baseline],
) -> dict[str, Any]:
    """Write the groups' predictions, and give their scores."""
    write_table(folder.pooled_predictions(groups.by), group_predictions(groups, heads["main"], folds[0].seed))
    spanning = max(groups.common(names.tolist()).count(None) for names in _fold_names(folds))
    return score_groups(groups, heads, baselines, partly_trained=spanning)
