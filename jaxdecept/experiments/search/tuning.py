"""Bayesian search for the settings that score best on the validation part."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from jaxdecept import files
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, CorpusSource, Split, split_corpus, write_table
from jaxdecept.errors import ConfigError, DataError, TrainingError
from jaxdecept.experiments.search.gaussian_sampler import GaussianSampler
from jaxdecept.experiments.search.study import BEST_CONFIG, TRIALS, opened_study, stored_record
from jaxdecept.experiments.search.trial_configs import TrialConfigs
from jaxdecept.experiments.search.trials import run_round
from jaxdecept.files import write_text
from jaxdecept.runs import identity
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.searched_rows import seen_sample

log = logging.getLogger(__name__)

_ENDED = TrialState.COMPLETE, TrialState.PRUNED
_MOST_FAILURES = 5  # trials in a row that diverge or exhaust the memory
_STRUCTURES_AT_ONCE = 2  # each is compiled, which takes a small model longer than training does


def tune(
    config: ConfigSource,
    corpus: CorpusSource,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    storage: str | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> dict[str, Any]:
    """Search until `tune.trials` have ended, and write best.toml and trials.csv into the folder `out`.

    The same call resumes the search, or joins it as one more worker. `storage` is an SQLAlchemy URL.
    Gives the best `config`, its varied `settings`, its `validation` score and the number of `trials`.

    `config`, `corpus`, `overrides`, `overwrite`, `skip_bad_audio` and the errors are as in `train`.
    """
    config = read_config(config, overrides)
    out = files.local_path(out)
    record = None if overwrite else stored_record(out, storage)
    if record and not identity.config_changes(record["config"], config):
        config = identity.stored_config(record["config"], config)
    models = list(map(make_classifier, TrialConfigs(config).extremes()))
    for model in models:
        model.check_sources()
    columns = sorted({column for model in models for column in model.columns})
    data = JobData(corpus, columns, skip_bad_audio=skip_bad_audio)
    split = _split(config, data, record)
    if not len(split.validation):
        raise ConfigError("A search scores its trials on the validation part. Set split.validation above 0.")
    data.announce(config.split.by)
    for note in split.notes:
        log.warning("%s", note)
    rows = data.rows(split.names(len(data.corpus)))
    marked = read_config(config, {"tune.seen": seen_sample(config, data, split)})
    at_once = min(config.tune.at_once, *(model.most_together for model in models))
    with opened_study(out, config, rows, data.ties.rules, storage, overwrite=overwrite) as study:
        ended = study.get_trials(deepcopy=False, states=_ENDED)
        configs = TrialConfigs(marked, ended[0].distributions if ended else None)
        alike = math.ceil(at_once / _STRUCTURES_AT_ONCE)
        study.sampler = GaussianSampler(configs.space, config.seed, configs.structure, alike)
        _search(study, configs, _without_test_part(data.corpus, split), at_once, out)
        best = _write_results(study, configs, out)
    if best is None:
        raise TrainingError(f"No trial in {out} trained to its end. Lower the learning rates of the space.")
    return best | {"data": data.corpus.source}


def _split(config: Config, data: JobData, record: Mapping[str, Any] | None) -> Split:
    """A study that was begun under the first rules keeps their split, which only its fingerprint tells."""
    if record and record.get("split_rules", 1) == 1:
        for speakers in data.corpus.speakers, None:
            data.use_first_rules(speakers)
            with suppress(DataError):
                split = split_corpus(data.corpus, config.split, config.seed, ties=data.ties)
                if files.fingerprint(data.rows(split.names(len(data.corpus)))) == record["data"]:
                    return split
    return split_corpus(data.corpus, config.split, config.seed, ties=data.ties)


def _without_test_part(corpus: Corpus, split: Split) -> Task:
    """What every trial does: it trains, and predicts the validation rows."""
    rows = np.union1d(split.train, split.validation)
    validation = np.searchsorted(rows, split.validation)
    train = np.searchsorted(rows, split.train)
    return Task.alone(corpus.take(rows), Split(train, validation, validation, validation_only=True))


def _search(study: optuna.Study, configs: TrialConfigs, task: Task, at_once: int, out: Path) -> None:
    failed: list[dict[str, Any]] = []  # the distinct settings that have failed since the last that trained
    while (left := configs.base.tune.trials - len(study.get_trials(deepcopy=False, states=_ENDED))) > 0:
        try:
            failures = run_round(study, configs, task, min(at_once, left))
        finally:
            _write_results(study, configs, out)
        for params, cause in failures:
            if cause is None:
                failed.clear()
            elif params not in failed:
                failed.append(params)
            if len(failed) == _MOST_FAILURES:
                raise TrainingError(
                    f"{_MOST_FAILURES} trials in a row diverged or ran out of memory. The last: {cause}. "
                    "Give each worker a device of its own, or lower the rates and sizes of tune.space. "
                    "The same command carries on."
                )


def _write_results(study: optuna.Study, configs: TrialConfigs, out: Path) -> dict[str, Any] | None:
    trials = study.get_trials(deepcopy=False, states=_ENDED)
    metric = configs.base.tune.metric
    table: dict[str, list[Any]] = {
        "trial": [trial.number for trial in trials],
        "state": [trial.state.name.lower() for trial in trials],
        f"validation_{metric}": [trial.value for trial in trials],
    }
    write_table(
        out / TRIALS, table | {name: [trial.params[name] for trial in trials] for name in configs.space}
    )
    if not any(trial.state == TrialState.COMPLETE for trial in trials):
        return None
    best = study.best_trial
    config = configs.config(best.params)
    write_text(out / BEST_CONFIG, config.to_toml())
    settings = configs.overrides(best.params)
    return {"config": config, "settings": settings, "validation": {metric: best.value}, "trials": len(trials)}
