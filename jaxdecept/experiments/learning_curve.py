"""Scores against the amount of training data, on one test part."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.classifiers.config import Config
from jaxdecept.classifiers.factory import make_classifier
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.errors import ConfigError
from jaxdecept.experiments.run import train_on_split
from jaxdecept.experiments.run_folder import RunFolder
from jaxdecept.experiments.scoring import usable_rows
from jaxdecept.files import replacing

PERCENTS = tuple(range(10, 101, 10))


def curve(
    configs: Mapping[str, Config],
    corpus: Corpus,
    out: str | Path,
    *,
    percents: Sequence[int] = PERCENTS,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> list[dict[str, Any]]:
    """Train each named config on growing shares of the training part, and write curve.csv and curve.png.

    The first config's split serves all. Each share holds the smaller ones, and validation stays whole.
    """
    from jaxdecept.reports import figures

    if not all(0 < percent <= 100 for percent in percents):
        raise ConfigError("Give the shares of the training data as percentages from 1 to 100.")
    columns = {column for config in configs.values() for column in make_classifier(config).columns}
    corpus, skipped = usable_rows(corpus, [*sorted(columns), "label"], skip_bad_audio=skip_bad_audio)
    first, out, points = next(iter(configs.values())), Path(out).expanduser(), []
    whole = split_corpus(corpus, first.split, first.seed)
    for name, config in configs.items():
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
    write_table(out / "curve.csv", {key: [point[key] for point in points] for key in points[0]})
    with replacing(out / "curve.png") as scratch:
        scratch.write_bytes(figures.learning_curve(points, corpus.source))
    return points


def _share(split: Split, labels: np.ndarray, percent: int, seed: int) -> Split:
    """That share of each class's training rows, and at least one."""
    shuffled = np.random.default_rng(seed).permutation(split.train)
    classes = [shuffled[labels[shuffled] == label] for label in (0, 1)]
    kept = np.concatenate([rows[: max(round(len(rows) * percent / 100), 1)] for rows in classes])
    return dataclasses.replace(split, train=np.sort(kept))
