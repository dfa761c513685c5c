"""A run for each fold and seed, scored on the pooled out-of-fold predictions."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept import metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import CorpusSource, Split
from jaxdecept.data.splitting.folds import assign_folds, split_fold
from jaxdecept.data.splitting.splits import natural_order
from jaxdecept.runs.baselines import baseline_scores
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.resuming import OpenRun, open_run
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, write_predictions
from jaxdecept.runs.searched_rows import refuse_searched
from jaxdecept.runs.training import PlannedRun, train_runs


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
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Cross-validate into the folder `out`, and give its metrics. The same call resumes, as `train` does.

    `config`, `corpus`, `overrides`, `overwrite`, `skip_bad_audio` and the errors are as in `train`.
    """
    config = read_config(config, overrides)
    columns = make_classifier(config).columns
    folder = RunFolder(out)
    data = JobData(corpus, columns, skip_bad_audio=skip_bad_audio)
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
            train_runs(plans, with_report=False)
            splits = [fold.split for fold in folds]
            baselines = baseline_scores(data.corpus, splits, with_audio="audio" in columns)
            _pool(work, folds, {"baselines": baselines, "skipped": data.skipped, "notes": notes})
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


def _pool(work: OpenRun, folds: list[_Fold], facts: dict[str, Any]) -> None:
    """Put the folds' predictions in input order, one seed after another, and score them."""
    config = work.config
    corpus = work.data.corpus
    runs = [RunFolder(work.folder.folds / fold.folder) for fold in folds]
    parts = [run.read_heads() for run in runs]
    records = [run.read_metrics() for run in runs]
    sizes = [len(fold.split.test) for fold in folds]
    repeats = config.crossval.seeds
    seeds = np.repeat([fold.seed for fold in folds], sizes)
    order = np.lexsort((np.concatenate([fold.split.test for fold in folds]), seeds))
    names = np.repeat([fold.name for fold in folds], sizes)[order].tolist()
    heads = {head: np.concatenate([part[head] for part in parts])[order] for head in parts[0]}
    by_seed = dict(enumerate(np.split(heads["main"], repeats), start=config.seed))

    results = score_heads(corpus, heads) | facts | {"data": corpus.source}
    results["seeds"] = {seed: metrics.score(np.asarray(corpus.labels), p) for seed, p in by_seed.items()}
    results["folds"] = [
        {"seed": fold.seed, "fold": fold.name, "test": record["test"], "training": record["training"]}
        for fold, record in zip(folds, records, strict=True)
    ]
    more = {"fold": names} | ({"seed": seeds} if repeats > 1 else {})
    write_predictions(work.folder.predictions, corpus.ids * repeats, heads["main"], **more)
    shown = dataclasses.replace(corpus, folds=names[: len(corpus)])
    work.folder.write_report(config.model.kind, results, shown, by_seed[config.seed])
    work.finish(results, heads)
