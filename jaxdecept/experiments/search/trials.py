"""A round of trials, which train side by side."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from jaxdecept import metrics
from jaxdecept.classifiers.protocol import Fitted, Task
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config
from jaxdecept.devices import is_out_of_memory
from jaxdecept.engine.member import Watcher
from jaxdecept.engine.schedule import Epoch, best_epoch
from jaxdecept.errors import TrainingError
from jaxdecept.experiments.search.trial_configs import TrialConfigs

log = logging.getLogger(__name__)

_Outcome = float | Exception  # a trial's score, or what ended it


def run_round(
    study: optuna.Study, configs: TrialConfigs, task: Task, count: int
) -> list[tuple[dict[str, Any], str | None]]:
    """Run so many trials. Gives each one's values, with the cause if it diverged or exhausted the memory.

    The study hears of their ends only when all have ended, so that no result depends on which was first.
    """
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    # The pruner reads the study after every epoch. From a database, that takes longer than a small epoch.
    earlier = optuna.create_study(direction=study.direction, pruner=study.pruner)
    earlier.add_trials(complete)
    known: dict[str, _Outcome] = {_key(other.params): other.value or 0.0 for other in complete}
    trials: list[optuna.Trial] = []
    try:
        for _ in range(count):
            trials.append(study.ask(configs.space))
        new = {_key(trial.params): trial for trial in reversed(trials) if _key(trial.params) not in known}
        if new:
            _train(list(reversed(new.values())), configs, task, earlier, known)
    finally:
        causes = [_tell(study, trial, known.get(_key(trial.params)), configs.base) for trial in trials]
    return [(trial.params, cause) for trial, cause in zip(trials, causes, strict=True)]


def _key(params: Mapping[str, Any]) -> str:
    return repr(sorted(params.items()))


def _train(
    trials: list[optuna.Trial],
    configs: TrialConfigs,
    task: Task,
    earlier: optuna.Study,
    known: dict[str, _Outcome],
) -> None:
    """Add each trial's outcome to `known`. An error that is not the fault of its settings is raised."""
    own_configs = [configs.config(trial.params) for trial in trials]
    models = list(map(make_classifier, own_configs))
    tasks = [
        dataclasses.replace(task, watch=_pruning(trial, config, earlier), name=f"Trial {trial.number}")
        for trial, config in zip(trials, own_configs, strict=True)
    ]

    labels = np.asarray(task.test.labels)

    def finish(index: int, outcome: Fitted | Exception) -> None:
        key = _key(trials[index].params)
        if not isinstance(outcome, Exception):
            scores = metrics.score(labels, outcome.test["main"])
            known[key] = scores[configs.base.tune.metric] or 0.0
        elif _is_fault_of_settings(outcome):
            known[key] = outcome.with_traceback(None)  # its frames would hold the device's memory
        else:
            raise outcome

    models[0].fit_together(models, tasks, finish)


def _pruning(trial: optuna.Trial, config: Config, earlier: optuna.Study) -> Watcher:
    history: list[Epoch] = []
    scores: dict[int, float] = {}

    def watch(epoch: Epoch) -> None:
        history[int(epoch["epoch"] or 0) - 1 :] = [epoch]  # a group that did not fit the memory starts again
        kept = history[best_epoch(config.train, history) - 1]
        scores[len(history)] = kept[f"validation_{config.tune.metric}"] or 0.0
        trial.report(scores[len(history)], len(history))
        so_far = optuna.trial.create_trial(state=TrialState.RUNNING, intermediate_values=scores)
        if len(history) < config.train.epochs and earlier.pruner.prune(earlier, so_far):
            raise optuna.TrialPruned(f"It is below the median at epoch {len(history)}")

    return watch


def _is_fault_of_settings(error: Exception) -> bool:
    """A low score, divergence and exhausted memory are. A device's other errors would fail every trial."""
    return is_out_of_memory(error) or isinstance(error, optuna.TrialPruned | TrainingError)


def _tell(study: optuna.Study, trial: optuna.Trial, outcome: _Outcome | None, config: Config) -> str | None:
    """Gives the cause if the trial diverged or exhausted the memory."""
    if outcome is None:
        study.tell(trial, state=TrialState.FAIL)
        return None
    if not isinstance(outcome, Exception):
        study.tell(trial, outcome)
        log.info("Trial %d: validation %s %.3f", trial.number, config.tune.metric, outcome)
        return None
    study.tell(trial, state=TrialState.PRUNED)
    cause = str(outcome).partition("\n")[0].partition(". ")[0] or "Out of memory"
    log.info("Trial %d is given up. %s", trial.number, cause)
    return None if isinstance(outcome, optuna.TrialPruned) else cause
