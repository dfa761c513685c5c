"""Scores against the amount of training data, on one test part."""

import csv
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import ConfigSource, read_configs
from jaxdecept.data import CorpusSource, Split, split_corpus, write_table
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.errors import ConfigError
from jaxdecept.files import local_path, write_bytes
from jaxdecept.inputs.base import Shared
from jaxdecept.runs import rules
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.searched_rows import refuse_searched
from jaxdecept.runs.training import PlannedRun, train_runs

PERCENTS = tuple(range(10, 101, 10))


def curve(
    configs: Sequence[str | Path] | Mapping[str, ConfigSource],
    corpus: CorpusSource,
    out: str | Path,
    *,
    percents: Sequence[int] = PERCENTS,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> list[dict[str, Any]]:
    """Train each config on growing shares of the training part, and write curve.csv and curve.png.

    The first config's split serves all. Each share holds the smaller ones, and validation stays whole.

    Gives a record for each of the `configs` at each of the `percents`. Runs go into the folder `out`.
    `corpus`, `overrides`, `overwrite`, `skip_bad_audio` and the errors are as in `train`.
    """
    from jaxdecept.reports import figures

    if not all(0 < percent <= 100 for percent in percents):
        raise ConfigError("Give the shares of the training data as percentages from 1 to 100.")
    named = read_configs(configs, overrides)
    out = local_path(out)
    runs = {(name, percent): out / name / f"{percent:03d}" for name in named for percent in sorted(percents)}
    _check_folder(out, {(name, str(percent)) for name, percent in runs}, overwrite)
    columns: set[str] = set()
    for model in map(make_classifier, named.values()):
        model.check_sources()
        columns.update(model.columns)
    data = JobData(corpus, sorted(columns), skip_bad_audio=skip_bad_audio)
    begun = [folder for folder in map(RunFolder, runs.values()) if folder.has_training]
    if begun and not overwrite:
        data.keep_rules_of(begun[0])
    first = next(iter(named.values()))
    whole = split_corpus(data.corpus, first.split, first.seed, ties=data.ties)
    for config in named.values():
        refuse_searched(config, data, [whole.test])
    data.announce(first.split.by)

    settings = dataclasses.replace(first.split, train_on_validation=False)
    points = []
    shared = Shared(training=True)
    shares = {
        percent: _share(whole, np.asarray(data.corpus.labels), percent, first.seed)
        for percent in sorted(percents)
    }
    for name, config in named.items():
        config = dataclasses.replace(config, split=settings)
        plans = [
            PlannedRun(config, data, split, runs[name, percent], f"{name} on {percent}%")
            for percent, split in shares.items()
        ]
        train_runs(plans, overwrite=overwrite, with_report=False, shared=shared)
        for percent, split in shares.items():
            scores = RunFolder(runs[name, percent]).read_metrics()["test"]
            points.append({"model": name, "percent": percent, "train_rows": len(split.train)} | scores)
    write_table(out / "curve.csv", as_columns(points))
    write_bytes(out / "curve.png", figures.learning_curve(points, data.corpus.source))
    return points


def _check_folder(out: Path, points: set[tuple[str, str]], overwrite: bool) -> None:
    """A curve may grow in its folder, but loses no point unless asked."""
    RunFolder(out).require_no_run()
    table = out / "curve.csv"

    def lost_points() -> list[str]:
        lines = csv.DictReader(table.read_text("utf-8", "replace").splitlines())
        lost = [line for line in lines if (line.get("model"), line.get("percent")) not in points]
        return [f"{line.get('model')} at {line.get('percent')}% is gone" for line in lost[:1]]

    rules.next_step(
        out, "another curve", lost_points, begun=table.exists(), finished=True, overwrite=overwrite
    )


def _share(split: Split, labels: np.ndarray, percent: int, seed: int) -> Split:
    """That share of each class's training rows, and at least one."""
    shuffled = np.random.default_rng(seed).permutation(split.train)
    classes = [shuffled[labels[shuffled] == label] for label in (0, 1)]
    kept = np.concatenate([rows[: max(round(len(rows) * percent / 100), 1)] for rows in classes])
    return dataclasses.replace(split, train=np.sort(kept), validation_only=True)
