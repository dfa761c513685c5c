import csv
import math
import signal
import subprocess
import sys
import time

import numpy as np
import optuna
import pytest

import jaxdecept
from jaxdecept import features
from jaxdecept.classifiers.linear import LinearClassifier
from jaxdecept.cli import main
from jaxdecept.data import split_corpus
from jaxdecept.errors import ConfigError, RunError
from jaxdecept.experiments.search import trials as trials_module
from jaxdecept.experiments.search.gaussian_sampler import GaussianSampler
from jaxdecept.experiments.search.trial_configs import TrialConfigs

C = {"tune.space.model.c": {"low": 0.01, "high": 10, "log": True}}


def trials(out):
    with (out / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def stored(out):
    return optuna.load_study(study_name="search", storage=f"sqlite:///{out}/study.sqlite").trials


def test_the_search_beats_random_search_at_equal_trials():
    kinds = optuna.distributions
    space = {
        "x": kinds.FloatDistribution(-5, 10),
        "y": kinds.FloatDistribution(math.exp(0), math.exp(15), log=True),
        "n": kinds.IntDistribution(0, 4),
        "c": kinds.CategoricalDistribution(["a", "b", "c"]),
    }

    def regret(x, y, n, c):  # Branin's function, whose least value is 0.398, and two discrete terms
        branin = (math.log(y) - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
        return (
            branin + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.398 + (n - 3) ** 2 + 3 * (c != "b")
        )

    def search(sampler):
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for _ in range(35):
            trial = study.ask(space)
            study.tell(trial, -regret(**trial.params))
        return -study.best_value

    ours = [search(GaussianSampler(space, seed)) for seed in range(4)]
    random = [search(optuna.samplers.RandomSampler(seed)) for seed in range(20)]
    assert np.mean(ours) < 0.5 * np.mean(random)


def test_rates_do_not_recompile_features_come_once_and_the_test_part_stays_unseen(
    small_corpus, tmp_path, monkeypatch, compilations
):
    space = {
        "train": {"learning_rate": {"low": 1e-3, "high": 0.1}, "l2": {"low": 1e-3, "high": 1}},
        "train.auxiliary_weight": {"low": 0, "high": 1},
        "model.dense.dropout": {"low": 0, "high": 0.6, "per_layer": True},
        "model.lstm.input_dropout": [0.1, 0.2, 0.3],
    }
    overrides = {"tune.space": space, "tune.trials": 12, "train.epochs": 3, "model.dense.width": 24}
    extracted = []
    extract = features.extract
    monkeypatch.setattr(
        features, "extract", lambda clips, *a, **k: extracted.extend(clips) or extract(clips, *a, **k)
    )
    best = jaxdecept.tune("hybrid", small_corpus, tmp_path / "search", overrides=overrides)

    assert [compilations.count(f"jit({name})") for name in ("initialise", "train", "predict")] == [1, 1, 1]
    split = split_corpus(small_corpus, best["config"].split, 0)
    assert sorted(map(small_corpus.clips.index, extracted)) == sorted([*split.train, *split.validation])
    lines = trials(tmp_path / "search")
    assert len({line["train.auxiliary_weight"] for line in lines}) > 8
    assert lines[0]["model.dense.dropout[0]"] != lines[0]["model.dense.dropout[1]"]

    model = jaxdecept.train(tmp_path / "search/best.toml", small_corpus, tmp_path / "best")
    validation = small_corpus.take(split.validation)
    again = jaxdecept.metrics.score(validation.labels, model.predict_proba(validation))["uar"]
    assert (
        again
        == best["validation"]["uar"]
        == max(float(x["validation_uar"]) for x in lines if x["state"] == "complete")
    )


def test_trials_of_a_round_share_two_structures_and_do_not_depend_on_their_threads(
    small_corpus, tmp_path, compilations
):
    space = {"train.learning_rate": {"low": 1e-3, "high": 0.1}, "model.dense.width": {"low": 4, "high": 60}}
    overrides = {"tune.space": space, "tune.trials": 6, "train.epochs": 3, "model.dense.layers": 1}
    for mode in "threads", "off":
        jaxdecept.tune(
            "dnn", small_corpus, tmp_path / mode, overrides=overrides | {"train.side_by_side": mode}
        )
    lines = trials(tmp_path / "threads")
    assert lines == trials(tmp_path / "off")
    assert len({line["train.learning_rate"] for line in lines}) == 6
    assert len({line["model.dense.width"] for line in lines}) == compilations.count("jit(train)") == 2


def test_diverging_trials_do_not_end_the_search(small_corpus, tmp_path):
    space = {"train.learning_rate": [1e-9, 0.03, 1e30]}
    overrides = {"tune.space": space, "tune.trials": 9, "train.epochs": 2, "train.clip_norm": 0}
    best = jaxdecept.tune(
        "blstm-words", small_corpus, tmp_path, overrides=overrides | {"model.lstm.units": 4}
    )
    diverged = [trial for trial in stored(tmp_path) if trial.params["train.learning_rate"] == 1e30]
    assert {trial.state.name for trial in diverged} == {"PRUNED"}
    assert best["settings"]["train.learning_rate"] < 1


def test_a_trial_below_the_median_stops_early(small_corpus, tmp_path, monkeypatch):
    pruning = trials_module._pruning

    def worse_each_time(trial, *others):
        watch = pruning(trial, *others)
        return lambda epoch: watch(epoch | {"validation_uar": 1 / (1 + trial.number), "validation_loss": 1})

    monkeypatch.setattr(trials_module, "_pruning", worse_each_time)
    overrides = {
        "tune.space.train.l2": {"low": 0.1, "high": 1},
        "tune.trials": 10,
        "tune.at_once": 4,
        "train.epochs": 4,
        "model.lstm.units": 4,
    }
    jaxdecept.tune("blstm-words", small_corpus, tmp_path, overrides=overrides)
    assert [len(trial.intermediate_values) for trial in stored(tmp_path)] == [4] * 8 + [1] * 2


def test_failing_settings_do_not_end_the_search_and_none_are_scored_twice(
    small_corpus, tmp_path, monkeypatch
):
    fitted, fit = [], LinearClassifier.fit

    def fails_later(self, *args, **options):
        fitted.append(self.settings.c)
        if self.settings.c != fitted[0]:
            raise MemoryError
        return fit(self, *args, **options)

    monkeypatch.setattr(LinearClassifier, "fit", fails_later)
    best = jaxdecept.tune(
        "ngram", small_corpus, tmp_path, overrides={"tune.space.model.c": [1, 2], "tune.trials": 10}
    )
    assert (best["trials"], best["config"].model.c, fitted.count(fitted[0])) == (10, fitted[0], 1)
    assert len(set(fitted)) == 2


def test_the_default_space_covers_what_the_paper_tuned():
    configs = TrialConfigs(jaxdecept.read_config("hybrid"))
    ends = {key.rpartition(".")[2] for key in configs.ranges}
    assert ends >= {
        "learning_rate",
        "layers",
        "width",
        "batch_size",
        "activation",
        "dropout",
        "l2",
        "batch_norm",
    }
    assert "train.auxiliary_weight" in configs.ranges
    for config in configs.extremes():
        assert (
            len(config.model.dense.batch_norm) == len(config.model.dense.dropout) == config.model.dense.layers
        )


def test_two_workers_share_a_study_and_a_kill_loses_only_the_trials_under_way(small_manifest, tmp_path):
    words = ["tune", "ngram", "--data", str(small_manifest), "--out", str(tmp_path)]
    words += ["--set", "tune.space.model.c={low=0.01, high=10, log=true}"]
    command = [sys.executable, "-m", "jaxdecept", *words, "--trials", "10000"]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    numbers = []
    try:
        for worker in workers:
            lines = (line for line in worker.stderr if line.startswith("Trial"))
            numbers += [int(next(lines).split()[1].strip(":")) for _ in range(3)]
        time.sleep(0.1)
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGKILL)
            worker.communicate()
    assert len(set(numbers)) == 6
    before = stored(tmp_path)
    ended = {trial.number: trial.params for trial in before if trial.state.is_finished()}
    assert set(numbers) <= set(ended)
    assert len(before) - len(ended) <= 2

    assert main([*words, "--trials", str(len(ended) + 2)]) == 0
    after = {int(line["trial"]): {"model.c": float(line["model.c"])} for line in trials(tmp_path)}
    assert len(after) == len(ended) + 2
    assert ended.items() <= after.items()


def test_another_search_is_refused_unless_it_may_overwrite(small_corpus, tmp_path):
    out, options = tmp_path / "a b", {"storage": f"sqlite:///{tmp_path}/all.db"}
    jaxdecept.tune("ngram", small_corpus, out, overrides=C | {"tune.trials": 2}, **options)
    with pytest.raises(RunError, match="seed was 0 and is now 1"):
        jaxdecept.tune("ngram", small_corpus, out, overrides=C | {"seed": 1}, **options)
    with pytest.raises(RunError, match="rows have changed"):
        jaxdecept.tune("ngram", small_corpus.take(range(70)), out, overrides=C, **options)
    assert len(trials(out)) == 2
    jaxdecept.tune(
        "ngram", small_corpus, out, overrides=C | {"seed": 1, "tune.trials": 1}, overwrite=True, **options
    )
    assert len(trials(out)) == 1
    with pytest.raises(RunError, match="storage was"):
        jaxdecept.tune("ngram", small_corpus, out, overrides=C)
    with pytest.raises(RunError, match="another study 'a b'"):
        jaxdecept.tune("ngram", small_corpus, tmp_path / "x/a b", overrides=C, overwrite=True, **options)
    with pytest.raises(RunError, match="--storage"):
        jaxdecept.tune("ngram", small_corpus, tmp_path / "other", overrides=C, storage="no url")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "no default search space"),
        ({"tune.space.model.cc": [1, 2]}, "Did you mean 'model.c'"),
        ({"tune.space.model.c": [1, -1]}, "model.c = -1"),
        ({"tune.space.model.c": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"tune.space.model.c": 3}, "list of choices"),
        ({"tune.space.train.l2": [1, 2]}, "does not read"),
        ({"tune.space.seed": [1, 2]}, "cannot vary"),
        (C | {"split.validation": 0}, "validation part"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(small_corpus, tmp_path, overrides, message):
    with pytest.raises(ConfigError, match=message):
        jaxdecept.tune("ngram", small_corpus, tmp_path / "out", overrides=overrides)
    assert not (tmp_path / "out").exists()
