"""Bayesian search for the settings that score best on the validation part."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optuna
from optuna.trial import TrialState

from jaxdecept import metrics
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, split_corpus, write_table
from jaxdecept.engine.schedule import best_epoch
from jaxdecept.errors import ConfigError, DataError, TrainingError
from jaxdecept.experiments.search.gaussian_sampler import GaussianSampler
from jaxdecept.experiments.search.study import BEST_CONFIG, TRIALS, opened_study
from jaxdecept.experiments.search.trial_configs import TrialConfigs
from jaxdecept.files import write_text
from jaxdecept.inputs.memo import keeping_features
from jaxdecept.runs import identity
from jaxdecept.runs.scoring import usable_rows

log = logging.getLogger(__name__)

_ENDED = TrialState.COMPLETE, TrialState.PRUNED
_HOPELESS = optuna.TrialPruned, TrainingError
_FAILURES = ConfigError, DataError, MemoryError, jax.errors.JaxRuntimeError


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
    config, out = read_config(config, overrides), Path(out).expanduser()
    configs = TrialConfigs(config)
    models = list(map(make_classifier, configs.extremes()))
    for model in models:
        model.check_sources()
    columns = sorted({column for model in models for column in model.columns})
    corpus, _ = usable_rows(corpus, [*columns, "label"], skip_bad_audio=skip_bad_audio)
    split = split_corpus(corpus, config.split, config.seed)
    if not len(split.validation):
        raise ConfigError("A search scores its trials on the validation part. Set split.validation above 0.")
    for note in split.notes:
        log.warning("%s", note)
    train, validation = corpus.take(split.train), corpus.take(split.validation)
    rows = identity.describe_rows(corpus, split.names(len(corpus)), columns)
    sampler = GaussianSampler(configs.space, config.seed)
    with opened_study(out, config, rows, sampler, storage, overwrite) as study, keeping_features():
        while len(study.get_trials(deepcopy=False, states=_ENDED)) < config.tune.trials:
            _run_trial(study, configs, train, validation)
            _write_results(study, configs, out)
        best = _write_results(study, configs, out)
    if best is None:
        raise TrainingError(f"No trial in {out} trained to its end. Lower the learning rates of the space.")
    return best | {"data": corpus.source}


def _run_trial(study: optuna.Study, configs: TrialConfigs, train: Corpus, validation: Corpus) -> None:
    trial, metric = study.ask(configs.space), configs.base.tune.metric
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    try:
        known = [other.value for other in complete if other.params == trial.params]
        score = known[0] if known else _score(trial, configs.config(trial.params), train, validation)
    except BaseException as error:
        # Once any settings have worked, a failure is the fault of these, and the search learns from it.
        if not isinstance(error, _HOPELESS + _FAILURES * bool(complete)):
            study.tell(trial, state=TrialState.FAIL)
            raise
        study.tell(trial, state=TrialState.PRUNED)
        log.info("Trial %d is given up. %s", trial.number, str(error).partition(". ")[0])
    else:
        study.tell(trial, score)
        log.info("Trial %d: validation %s %.3f", trial.number, metric, score)


def _score(trial: optuna.Trial, config: Config, train: Corpus, validation: Corpus) -> float:
    metric, history = config.tune.metric, []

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
    trials, metric = study.get_trials(deepcopy=False, states=_ENDED), configs.base.tune.metric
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
