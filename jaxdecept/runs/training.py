"""Training a classifier into a run folder, and loading it again."""

import copy
import importlib
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdecept.classifiers.protocol import Classifier, Fitted, Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.devices import is_first_host
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.inputs.base import Shared
from jaxdecept.runs.baselines import baseline_scores
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.resuming import OpenRun, open_run
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, write_predictions
from jaxdecept.runs.searched_rows import keep_rules_of_search, refuse_searched

log = logging.getLogger(__name__)

_FREE_AFTER_TRAINING = (
    "features.backend",
    "train.precision",
    "train.parallel",
    "train.devices",
    "train.fused_attention",
    "train.predict_batch_size",
)


class PlannedRun(NamedTuple):
    config: Config
    data: JobData
    split: Split
    out: str | Path
    name: str = ""  # which run of its job it is, in the log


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
    return train_runs([PlannedRun(config, data, split, out)], overwrite=overwrite) or load(out)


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
        plans.append(PlannedRun(config.with_seed(seed), copy.copy(data), split, run, f"Seed {seed}"))
    data.announce(config.split.by)
    train_runs(plans, overwrite=overwrite)
    return [Path(plan.out) for plan in plans]


def train_runs(
    plans: Sequence[PlannedRun],
    *,
    overwrite: bool = False,
    with_report: bool = True,
    shared: Shared | None = None,
) -> Classifier | None:
    """Train runs of one kind of model on one corpus, side by side where the model can, each into its folder.

    Gives the classifier of the last plan, or None if its folder already held it, finished.
    """
    plans = [plan._replace(split=_as_trained(plan.split, plan.config)) for plan in plans]
    job_rows = np.unique(np.concatenate([plan.split.train for plan in plans]))
    shared = shared or Shared(training=True)
    together = make_classifier(plans[0].config).most_together
    model = None
    for first in range(0, len(plans), together):
        model = None  # its memory is free before the next trains
        model = _train_together(plans[first : first + together], job_rows, shared, overwrite, with_report)
    return model


def _as_trained(split: Split, config: Config) -> Split:
    if not config.split.train_on_validation:
        return split
    return Split(np.union1d(split.train, split.validation), split.validation[:0], split.test, split.notes)


def _train_together(
    plans: Sequence[PlannedRun], job_rows: np.ndarray, shared: Shared, overwrite: bool, with_report: bool
) -> Classifier | None:
    corpus = plans[0].data.corpus
    columns = make_classifier(plans[0].config).columns
    runs: list[OpenRun] = []
    tasks: list[Task] = []
    with ExitStack() as held:
        for plan in plans:
            rows = plan.data.rows(plan.split.names(len(corpus)), columns)
            run = held.enter_context(
                open_run(RunFolder(plan.out), plan.config, plan.data, rows, overwrite=overwrite)
            )
            if run is None:
                continue
            if is_first_host():
                write_table(run.folder.splits, {"id": corpus.ids, "split": [row.split for row in rows]})
            runs.append(run)
            tasks.append(Task(corpus, plan.split, shared, job_rows, run.folder.checkpoints, name=plan.name))
        if not runs:
            return None
        for note in dict.fromkeys(note for task in tasks for note in _notes(task, columns)):
            log.warning("%s", note)
        for task in tasks:
            sizes = ", ".join(f"{count} {name} rows" for name, count in _sizes(task.split).items())
            log.info("%s: %s", task.name or corpus.source, sizes)
        models = [make_classifier(run.config) for run in runs]

        def finish(index: int, outcome: Fitted | Exception) -> None:
            if isinstance(outcome, Exception):
                raise outcome
            if is_first_host():
                _write_run(runs[index], models[index], tasks[index], outcome, with_report)

        # Matplotlib is slow to import, and compiling leaves Python idle.
        held.enter_context(ThreadPoolExecutor(1)).submit(importlib.import_module, "jaxdecept.reports.html")
        try:
            models[0].fit_together(models, tasks, finish)
        except DataError:
            if "audio" in columns:
                corpus.check_audio(decode=True)  # names all the damaged files at once, with their rows
            raise
    return None if run is None else models[-1]


def _sizes(split: Split) -> dict[str, int]:
    return {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)}


def _notes(task: Task, columns: Sequence[str]) -> list[str]:
    notes = list(task.split.notes)
    if (table := task.corpus.features) and "audio" in columns:
        notes.append(f"The acoustic features are the {len(table.names)} columns of a table made elsewhere.")
    return notes


def _write_run(run: OpenRun, model: Classifier, task: Task, fitted: Fitted, with_report: bool) -> None:
    corpus = task.corpus
    test = corpus.take(task.split.test)
    results = score_heads(test, fitted.test) | {
        "data": corpus.source,
        "skipped": run.data.skipped,
        "rows": _sizes(task.split),
        "notes": _notes(task, model.columns),
        "test_seconds": fitted.test_seconds,
        "training": fitted.record,
    }
    if with_report:
        results["baselines"] = baseline_scores(corpus, [task.split], with_audio="audio" in model.columns)
        run.folder.write_report(run.config.model.kind, results, test, fitted.test["main"])
    model.save(run.folder.model)
    write_predictions(run.folder.predictions, test.ids, fitted.test["main"])
    run.finish(results, fitted.test)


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
