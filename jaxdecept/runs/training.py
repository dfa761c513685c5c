"""Training a classifier into a run folder, and loading it again."""

import copy
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.devices import is_first_host
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.runs.baselines import baseline_scores
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.resuming import open_run
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, write_predictions
from jaxdecept.runs.searched_rows import keep_rules_of_search, refuse_searched

log = logging.getLogger(__name__)

_FREE_AFTER_TRAINING = "features.backend", "train.precision", "train.parallel"


def train(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> Classifier:
    """Train, score the test part and save it all in the folder `out`.

    `config` is a preset's name, a TOML file, a table or a `Config`; `overrides` has dotted keys.
    The same call again resumes an unfinished run and loads a finished one. Other data or settings
    are refused. With `overwrite`, a new run replaces the old one once it has finished.
    """
    config = read_config(config, overrides)
    data = JobData(corpus, make_classifier(config).columns, skip_bad_audio=skip_bad_audio)
    split = _planned(config, data, out, overwrite=overwrite)
    data.announce(config.split.by)
    return train_on_split(config, data, split, out, overwrite=overwrite) or load(out)


def train_seeds(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    seeds: int,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> list[Path]:
    """Train a run in `out`/seed-N for so many seeds, from the config's own on. The rest is as in `train`."""
    config = read_config(config, overrides)
    if seeds < 1:
        raise ConfigError("Give --seeds a number above 0.")
    parent = RunFolder(out)
    parent.require_no_run()
    data = JobData(corpus, make_classifier(config).columns, skip_bad_audio=skip_bad_audio)
    plans = []  # all of them first, so that any refusal comes before any training
    for seed in range(config.seed, config.seed + seeds):
        run = parent.path / f"seed-{seed}"
        split = _planned(config.with_seed(seed), data, run, overwrite=overwrite)
        plans.append((seed, copy.copy(data), split, run))
    data.announce(config.split.by)
    for seed, own_data, split, run in plans:
        log.info("Seed %d", seed)
        train_on_split(config.with_seed(seed), own_data, split, run, overwrite=overwrite)
    return [run for *_, run in plans]


def train_on_split(
    config: Config,
    data: JobData,
    split: Split,
    out: str | Path,
    *,
    overwrite: bool = False,
    with_report: bool = True,
) -> Classifier | None:
    """The new classifier, or None if `out` already held this run, finished."""
    if config.split.train_on_validation:
        split = Split(
            np.union1d(split.train, split.validation), split.validation[:0], split.test, split.notes
        )
    corpus = data.corpus
    rows = data.rows(split.names(len(corpus)), make_classifier(config).columns)
    with open_run(RunFolder(out), config, data, rows, overwrite=overwrite) as run:
        if run is None:
            return None
        model = make_classifier(run.config)
        if is_first_host():
            write_table(run.folder.splits, {"id": corpus.ids, "split": [row.split for row in rows]})
        heads, facts = _fit_and_predict(model, corpus, split, run.folder)
        if is_first_host():
            test = corpus.take(split.test)
            results = score_heads(test, heads) | {"data": corpus.source, "skipped": data.skipped} | facts
            if with_report:
                results["baselines"] = baseline_scores(corpus, [split], with_audio="audio" in model.columns)
                run.folder.write_report(config.model.kind, results, test, heads["main"])
            model.save(run.folder.model)
            write_predictions(run.folder.predictions, test.ids, heads["main"])
            run.finish(results, heads)
    return model


def load(run: str | Path, overrides: Mapping[str, Any] | None = None) -> Classifier:
    """The classifier of a finished run. No code in the folder is run, and no network is used.

    `overrides` may change how it computes, but not what it is.
    """
    if fixed := [key for key in overrides or () if key not in _FREE_AFTER_TRAINING]:
        raise ConfigError(
            f"'{fixed[0]}' is fixed by training. Only these can change: {', '.join(_FREE_AFTER_TRAINING)}."
        )
    folder = RunFolder(run)
    model = make_classifier(read_config(folder.read_config(), overrides))
    folder.require_model()
    with folder.reading():
        model.restore(folder.model)
    return model


def _planned(config: Config, data: JobData, out: str | Path, *, overwrite: bool) -> Split:
    """The split of the run in `out`."""
    folder = RunFolder(out)
    if not overwrite:
        data.keep_rules_of(folder)
    keep_rules_of_search(config, data)
    split = split_corpus(data.corpus, config.split, config.seed, ties=data.ties)
    refuse_searched(config, data, [split.test])
    return split


def _fit_and_predict(
    model: Classifier, corpus: Corpus, split: Split, folder: RunFolder
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The test part's predictions, and what metrics.json says of how they came about."""
    notes = list(split.notes)
    if corpus.features and "audio" in model.columns:
        notes.append(
            f"The acoustic features are the {len(corpus.features.names)} columns of a table made elsewhere."
        )
    for note in notes:
        log.warning("%s", note)
    train, validation, test = map(corpus.take, (split.train, split.validation, split.test))
    sizes = {"train": len(train), "validation": len(validation), "test": len(test)}
    log.info("%s: %s", corpus.source, ", ".join(f"{count} {name} rows" for name, count in sizes.items()))
    try:
        if "audio" in model.columns:
            test.check_audio(decode=True)  # now, and not after the training
        training = model.fit(train, validation, scratch=folder.checkpoints)
    except DataError:
        if "audio" in model.columns:
            corpus.check_audio(decode=True)  # names the damaged files of all parts at once, with their rows
        raise
    started = time.perf_counter()
    heads = model.predict_heads(test)
    seconds = time.perf_counter() - started
    return heads, {"rows": sizes, "notes": notes, "test_seconds": seconds, "training": training}
