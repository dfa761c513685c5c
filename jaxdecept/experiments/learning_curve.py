"""Scores against the amount of training data, on one test part."""

import csv
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import ConfigSource, read_configs
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.errors import ConfigError, RunError
from jaxdecept.files import write_bytes
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import usable_rows
from jaxdecept.runs.training import train_on_split

PERCENTS = tuple(range(10, 101, 10))


def curve(
    configs: Sequence[str | Path] | Mapping[str, ConfigSource],
    corpus: Corpus,
    out: str | Path,
    *,
    percents: Sequence[int] = PERCENTS,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> list[dict[str, Any]]:
    """Train each config on growing shares of the training part, and write curve.csv and curve.png.

    The first config's split serves all. Each share holds the smaller ones, and validation stays whole.
    """
    from jaxdecept.reports import figures

    if not all(0 < percent <= 100 for percent in percents):
        raise ConfigError("Give the shares of the training data as percentages from 1 to 100.")
    named, out, points = read_configs(configs, overrides), Path(out).expanduser(), []
    _check_folder(out, {(name, str(percent)) for name in named for percent in percents}, overwrite)
    columns, first = {"label"}, next(iter(named.values()))
    for model in map(make_classifier, named.values()):
        model.check_sources()
        columns.update(model.columns)
    corpus, skipped = usable_rows(corpus, sorted(columns), skip_bad_audio=skip_bad_audio)
    whole = split_corpus(corpus, first.split, first.seed)
    for name, config in named.items():
        config = dataclasses.replace(
            config, split=dataclasses.replace(first.split, train_on_validation=False)
        )
        for percent in sorted(set(percents)):
            split, run = (
                _share(whole, np.asarray(corpus.labels), percent, first.seed),
                out / name / f"{percent:03d}",
            )
            train_on_split(
                config, corpus, split, run, overwrite=overwrite, skipped=skipped, with_report=False
            )
            results = RunFolder(run).read_metrics()
            points.append(
                {"model": name, "percent": percent, "train_rows": len(split.train)} | results["test"]
            )
    write_table(out / "curve.csv", as_columns(points))
    write_bytes(out / "curve.png", figures.learning_curve(points, corpus.source))
    return points


def _check_folder(out: Path, points: set[tuple[str, str]], overwrite: bool) -> None:
    """A curve may grow in its folder, but loses no point unless asked."""
    RunFolder(out).require_no_run()
    if (out / "curve.csv").exists() and not overwrite:
        lines = csv.DictReader((out / "curve.csv").read_text("utf-8", "replace").splitlines())
        if any((line.get("model"), line.get("percent")) not in points for line in lines):
            raise RunError(f"{out} holds another curve. Give --out a new folder, or add --overwrite.")


def _share(split: Split, labels: np.ndarray, percent: int, seed: int) -> Split:
    """That share of each class's training rows, and at least one."""
    shuffled = np.random.default_rng(seed).permutation(split.train)
    classes = [shuffled[labels[shuffled] == label] for label in (0, 1)]
    kept = np.concatenate([rows[: max(round(len(rows) * percent / 100), 1)] for rows in classes])
    return dataclasses.replace(split, train=np.sort(kept))
