"""A run for each fold and seed, scored on the pooled out-of-fold predictions."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept import metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, Split
from jaxdecept.data.splitting.folds import assign_folds, split_fold
from jaxdecept.data.splitting.splits import natural_order
from jaxdecept.runs import identity
from jaxdecept.runs.baselines import trivial_scores
from jaxdecept.runs.resuming import workplace
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, usable_rows, write_predictions
from jaxdecept.runs.training import train_on_split

log = logging.getLogger(__name__)


class _Fold(NamedTuple):
    seed: int
    name: str
    folder: str  # a fold's own name may be any text
    split: Split


def crossval(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Cross-validate into the folder `out`, and give its metrics. The same call resumes, as `train` does."""
    config = read_config(config, overrides)
    columns = make_classifier(config).columns
    corpus, skipped = usable_rows(corpus, [*columns, "label"], skip_bad_audio=skip_bad_audio)
    folds, first_seeds, notes = _plan(corpus, config)
    rows = identity.describe_rows(corpus, [f"fold {name}" for name in first_seeds], columns)
    with workplace(RunFolder(out), config, rows, corpus.source, overwrite=overwrite) as work:
        if work is not None:
            for fold in folds:
                log.info("Seed %d, fold %s", fold.seed, fold.name)
                run = work.folds / fold.folder
                train_on_split(config.with_seed(fold.seed), corpus, fold.split, run, with_report=False)
            baselines = trivial_scores(corpus, [fold.split for fold in folds], with_audio="audio" in columns)
            _pool(work, config, corpus, folds, {"baselines": baselines, "skipped": skipped, "notes": notes})
    return RunFolder(out).read_metrics()


def _plan(corpus: Corpus, config: Config) -> tuple[list[_Fold], list[str], list[str]]:
    """Every fold, so that any refusal comes first; each row's fold under the first seed; and notes."""
    seeds = range(config.seed, config.seed + config.crossval.seeds)
    dealt = {seed: assign_folds(corpus, config.crossval.folds, config.split, seed) for seed in seeds}
    folds = [
        _Fold(seed, name, f"seed-{seed}-fold-{number}", split_fold(corpus, names, name, config.split, seed))
        for seed, (names, _) in dealt.items()
        for number, name in enumerate(natural_order(names), start=1)
    ]
    return folds, *dealt[config.seed]


def _pool(work: RunFolder, config: Config, corpus: Corpus, folds: list[_Fold], facts: dict[str, Any]) -> None:
    """Put the folds' predictions in input order, one seed after another, and score them."""
    runs = [RunFolder(work.folds / fold.folder) for fold in folds]
    parts, records = [run.read_heads() for run in runs], [run.read_metrics() for run in runs]
    sizes, repeats = [len(fold.split.test) for fold in folds], config.crossval.seeds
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
    write_predictions(work.predictions, corpus.ids * repeats, heads["main"], **more)
    shown = dataclasses.replace(corpus, folds=names[: len(corpus)])
    work.write_report(config.model.kind, results, shown, by_seed[config.seed])
    work.finish(results, heads)
