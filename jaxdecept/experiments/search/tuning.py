"""Bayesian search for the settings that score best on the validation part."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optuna
from optuna.trial import TrialState

from jaxdecept import files, metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.engine.schedule import best_epoch
from jaxdecept.errors import ConfigError, DataError, TrainingError
from jaxdecept.experiments.search.gaussian_sampler import GaussianSampler
from jaxdecept.experiments.search.study import BEST_CONFIG, TRIALS, opened_study, stored_record
from jaxdecept.experiments.search.trial_configs import TrialConfigs
from jaxdecept.files import write_text
from jaxdecept.inputs.memo import keeping_features
from jaxdecept.runs import identity
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.searched_rows import seen_sample

log = logging.getLogger(__name__)

_ENDED = TrialState.COMPLETE, TrialState.PRUNED
_MOST_FAILURES = 5  # trials in a row that diverge or exhaust the memory


def tune(
    config: ConfigSource,
    corpus: Corpus,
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
    train = data.corpus.take(split.train)
    validation = data.corpus.take(split.validation)
    rows = data.rows(split.names(len(data.corpus)))
    marked = read_config(config, {"tune.seen": seen_sample(config, data, split)})
    with (
        opened_study(out, config, rows, data.ties.rules, storage, overwrite=overwrite) as study,
        keeping_features(),
    ):
        ended = study.get_trials(deepcopy=False, states=_ENDED)
        configs = TrialConfigs(marked, ended[0].distributions if ended else None)
        study.sampler = GaussianSampler(configs.space, config.seed)
        _search(study, configs, train, validation, out)
        best = _write_results(study, configs, out)
    if best is None:
        raise TrainingError(f"No trial in {out} trained to its end. Lower the learning rates of the space.")
    return best | {"data": corpus.source}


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


def _search(study: optuna.Study, configs: TrialConfigs, train: Corpus, validation: Corpus, out: Path) -> None:
    failed: list[dict[str, Any]] = []  # the distinct settings that have failed since the last that trained
    while len(study.get_trials(deepcopy=False, states=_ENDED)) < configs.base.tune.trials:
        trial = study.ask(configs.space)
        failure = _run_trial(study, trial, configs, train, validation)
        _write_results(study, configs, out)
        if failure is None:
            failed.clear()
        elif trial.params not in failed:
            failed.append(trial.params)
        if len(failed) == _MOST_FAILURES:
            raise TrainingError(
                f"{_MOST_FAILURES} trials in a row diverged or ran out of memory. The last: {failure}. "
                "Give each worker a device of its own, or lower the rates and sizes of tune.space. "
                "The same command carries on."
            )


def _run_trial(
    study: optuna.Study, trial: optuna.Trial, configs: TrialConfigs, train: Corpus, validation: Corpus
) -> str | None:
    """Score a trial and tell the study. Gives the cause if it diverged or exhausted the memory."""
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    try:
        known = [other.value for other in complete if other.params == trial.params]
        score = known[0] if known else _score(trial, configs.config(trial.params), train, validation)
    except BaseException as error:
        is_below_median = isinstance(error, optuna.TrialPruned)
        if not (is_below_median or _is_fault_of_settings(error)):
            study.tell(trial, state=TrialState.FAIL)
            raise
        study.tell(trial, state=TrialState.PRUNED)
        cause = str(error).partition("\n")[0].partition(". ")[0] or "Out of memory"
        log.info("Trial %d is given up. %s", trial.number, cause)
        return None if is_below_median else cause
    study.tell(trial, score)
    log.info("Trial %d: validation %s %.3f", trial.number, configs.base.tune.metric, score)
    return None


def _is_fault_of_settings(error: BaseException) -> bool:
    """Divergence and exhausted memory are. Any other error of a device would fail every trial."""
    if isinstance(error, jax.errors.JaxRuntimeError):
        return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return isinstance(error, TrainingError | MemoryError)


def _score(trial: optuna.Trial, config: Config, train: Corpus, validation: Corpus) -> float:
    metric = config.tune.metric
    history = []

    def watch(epoch: Mapping[str, Any]) -> None:
        history.append(dict(epoch))
        kept = history[best_epoch(config.train, history) - 1]
        trial.report(kept[f"validation_{metric}"], len(history))
        if len(history) < config.train.epochs and trial.should_prune():
            raise optuna.TrialPruned(f"It is below the median at epoch {len(history)}")

    model = make_classifier(config)
    model.fit(train, validation, watch=watch)
    return metrics.score(np.asarray(validation.labels), model.predict_proba(validation))[metric] or 0.0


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
