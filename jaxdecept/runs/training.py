"""Training a classifier into a run folder, and loading it again."""

import copy
import dataclasses
import importlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax

from jaxdecept.classifiers.protocol import Classifier, Fitted, Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, check_overrides, read_config
from jaxdecept.data import CorpusSource, Split, read_corpus, split_corpus
from jaxdecept.data.splitting.splits import split_unseen
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.inputs.base import Shared
from jaxdecept.runs.held_out import held_out, namesake_notes, with_validation_held_out
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.resuming import OpenRun, open_run
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.script import Callback, Script, checked_script
from jaxdecept.runs.searched_rows import keep_rules_of_search, refuse_searched
from jaxdecept.runs.trained_run import StoredRun, TrainedRun, notes, sizes, write_splits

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
    out: str | Path | None
    name: str = ""  # which run of its job it is, in the log
    script: Script = Script()


def train(
    config: ConfigSource,
    corpus: CorpusSource,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callback] = (),
    start_from: str | Path | Classifier | None = None,
) -> Classifier:
    """Train a model and score it on the test part.

    >>> days = "Monday Tuesday Friday Sunday".split() * 5
    >>> texts = [f"{start} {day}" for start in ("I was in on", "honestly never") for day in days]
    >>> model = train("ngram", {"text": texts, "label": ["truth"] * 20 + ["lie"] * 20})
    >>> model.metrics["test"]["accuracy"], (model.predict_proba(["honestly no"]) > 0.5).tolist()
    (1.0, [True])

    Args:
        config: A preset's name, a TOML file, a table or a `Config`.
        corpus: Labelled rows, as anything that `read_corpus` takes.
        out: The run's folder. The same call again resumes an unfinished run and loads a finished one.
            Without it no run is written until `model.save`.
        overrides: Settings by dotted key, as in `{"train.epochs": 3}`.
        overwrite: Whether a new run replaces what is in `out`, once it has finished.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.
        optimizer: Any Optax transformation. It replaces the rates, decay, clipping and schedule of `[train]`.
        callbacks: Each is called with every epoch's record, and may give True to stop.
        start_from: A run's folder or a model, whose weights, scalers and vocabulary this run starts from.
            Rows that it learnt from are not held out, here or in `evaluate`.

    Raises:
        ConfigError: A setting or an argument is unknown, or does not suit the model.
        DataError: The data cannot be read or split.
        RunError: `out` holds other work, or `start_from` is no finished run.
        TrainingError: The loss turned non-finite.
    """
    config = read_config(config, overrides)
    with checked_script(config, optimizer, callbacks, start_from) as script:
        corpus = read_corpus(corpus, like=script.reading)
        data = JobData(corpus, make_classifier(config).columns, skip_bad_audio=skip_bad_audio)
        split = _planned(config, data, out, script, overwrite=overwrite)
        data.announce(config.split.by)
        model = train_runs([PlannedRun(config, data, split, out, script=script)], overwrite=overwrite)
    return model or load(out or "")


def train_seeds(
    config: ConfigSource,
    corpus: CorpusSource,
    out: str | Path,
    seeds: int,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
    start_from: str | Path | Classifier | None = None,
) -> list[Path]:
    """Train a run in `out`/seed-N for so many `seeds`, from the config's own on, and give their folders.

    `config`, `corpus`, `overrides`, `overwrite`, `skip_bad_audio`, `start_from` and the errors are `train`'s.
    """
    config = read_config(config, overrides)
    if seeds < 1:
        raise ConfigError("Give --seeds a number above 0.")
    parent = RunFolder(out)
    parent.require_no_run()
    runs = {seed: parent.path / f"seed-{seed}" for seed in range(config.seed, config.seed + seeds)}
    with checked_script(config, start_from=start_from) as script:
        corpus = read_corpus(corpus, like=script.reading)
        data = JobData(corpus, make_classifier(config).columns, skip_bad_audio=skip_bad_audio)
        plans = []  # all of them first, so that any refusal comes before any training
        for seed, run in runs.items():
            own = config.with_seed(seed)
            split = _planned(own, data, run, script, overwrite=overwrite)
            plans.append(PlannedRun(own, copy.copy(data), split, run, f"Seed {seed}", script))
        data.announce(config.split.by)
        train_runs(plans, overwrite=overwrite)
    return list(runs.values())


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


@contextmanager
def importing_reports() -> Iterator[None]:
    """For training that ends in a report: Matplotlib is slow to import, and compiling leaves Python idle."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(importlib.import_module, "jaxdecept.reports.html")
        yield


def _as_trained(split: Split, config: Config) -> Split:
    return split.with_validation_trained() if config.split.train_on_validation else split


def _train_together(
    plans: Sequence[PlannedRun], job_rows: np.ndarray, shared: Shared, overwrite: bool, with_report: bool
) -> Classifier | None:
    corpus = plans[0].data.corpus
    columns = make_classifier(plans[0].config).columns
    open_plans: list[tuple[PlannedRun, OpenRun | None]] = []
    with ExitStack() as held:
        for plan in plans:
            run = None
            if plan.out is not None:
                folder = RunFolder(plan.out)
                rows = plan.data.rows(plan.split.names(len(corpus)), columns)
                run = held.enter_context(
                    open_run(
                        folder, plan.config, plan.data, rows, overwrite=overwrite, given=plan.script.facts
                    )
                )
                if run is None:
                    continue
                write_splits(run.folder, corpus, plan.split)
            open_plans.append((plan._replace(config=run.config) if run else plan, run))
        if not open_plans:
            return None
        tasks = [_task(plan, run, shared, job_rows) for plan, run in open_plans]
        for note in dict.fromkeys(note for task in tasks for note in notes(corpus, task.split, columns)):
            log.warning("%s", note)
        for task in tasks:
            counts = ", ".join(f"{count} {name} rows" for name, count in sizes(task.split).items())
            log.info("%s: %s", task.name or corpus.source, counts)
        models = [make_classifier(plan.config) for plan, _ in open_plans]

        def finish(index: int, outcome: Fitted | Exception) -> None:
            if isinstance(outcome, Exception):
                raise outcome
            plan, run = open_plans[index]
            trained = TrainedRun(
                plan.config, plan.data, plan.split, columns, plan.script, outcome, with_report
            )
            models[index].run = trained
            models[index].reading = corpus.reading
            if run:
                trained.write(models[index], run)

        if with_report and plans[0].out is not None:
            held.enter_context(importing_reports())
        try:
            models[0].fit_together(models, tasks, finish)
        except DataError:
            if "audio" in columns:
                corpus.check_audio(decode=True)  # names all the damaged files at once, with their rows
            raise
    return models[-1] if open_plans[-1][0].out == plans[-1].out else None


def _task(plan: PlannedRun, run: OpenRun | None, shared: Shared, job_rows: np.ndarray) -> Task:
    script = plan.script
    return Task(
        plan.data.corpus,
        plan.split,
        shared,
        job_rows,
        scratch=run.folder.checkpoints if run else None,
        watch=script.watch if script.callbacks else None,
        optimizer=script.optimizer,
        name=plan.name,
        start=script.start,
        ties=plan.data.ties,
    )


def load(run: str | Path, overrides: Mapping[str, Any] | None = None) -> Classifier:
    """The classifier of the finished run in the folder `run`. No code in it is run, and no network is used.

    `overrides` may change how it computes, but not what it is, as in `{"train.precision": "float32"}`.

    Raises:
        RunError: The folder is no finished run, is damaged, or needs a branch that is not registered.
        ConfigError: An override would change the model.
    """
    check_overrides(overrides)
    if fixed := [key for key in overrides or () if key not in _FREE_AFTER_TRAINING]:
        raise ConfigError(
            f"'{fixed[0]}' is fixed by training. Only these can change: {', '.join(_FREE_AFTER_TRAINING)}."
        )
    folder = RunFolder(run)
    model = make_classifier(read_config(folder.read_config(), overrides))
    folder.require_model()
    with folder.reading():
        model.restore(folder.model)
    model.reading = folder.read_reading()
    model.run = StoredRun(RunFolder(folder.path.absolute()), folder.stamp())
    return model


def _planned(
    config: Config, data: JobData, out: str | Path | None, script: Script, *, overwrite: bool
) -> Split:
    """The split of the run in `out`."""
    if out is not None and not overwrite:
        data.keep_rules_of(RunFolder(out))
    keep_rules_of_search(config, data)
    split = split_corpus(data.corpus, config.split, config.seed, ties=data.ties)
    if script.seen:
        rows = data.rows([""] * len(data.corpus))
        may_test = held_out(script.seen, data.ties, rows, data.columns)
        may_validate = held_out(
            list(map(with_validation_held_out, script.seen)), data.ties, rows, data.columns
        )
        split = split_unseen(data.ties, split, may_validate, may_test, config.split, config.seed)
        shared = namesake_notes(script.seen, data.corpus.take(split.test).speakers)
        split = dataclasses.replace(split, notes=(*split.notes, *shared))
    refuse_searched(config, data, [split.test])
    return split
