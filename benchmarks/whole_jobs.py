"""Whole commands against `peer_script.py`, each timed from process start to exit with empty caches."""

import json
import math
import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import corpora
from benchmarks.options import Options
from benchmarks.processes import run_python
from jaxdecept.bench.timing import Timing

Result = dict[str, Any]

_PEER_SCRIPT = Path(__file__).with_name("peer_script.py")
_FEWEST_ROWS = 80
_SMOKE_EPOCHS, _SMOKE_TRIALS = 1, 2
_LEAST_SCORE_GAP = 0.02  # two seeds differ by about this much, however many rows are scored


@dataclass(frozen=True)
class WholeJob:
    name: str
    title: str
    command: str
    preset: str
    epochs: int
    rows: int = 2000
    corpus: Callable[[Path, int], Path] = corpora.speech
    trials: int = 0
    is_long: bool = False  # the peer's other variants run only on request


@dataclass(frozen=True)
class Variant:
    """One way to run the peer script."""

    processes: int
    threads: int
    packed: bool = False

    @property
    def title(self) -> str:
        layout = ", packed" if self.packed else ""
        return f"PyTorch, {self.processes} x {self.threads} threads{layout}"

    @property
    def arguments(self) -> list[object]:
        layout = ["--packed"] if self.packed else []
        return ["--processes", self.processes, "--threads", self.threads, *layout]


WHOLE_JOBS = (
    WholeJob("job-train", "train hybrid, 40 epochs, 2,000 clips", "train", "hybrid", 40),
    WholeJob("job-crossval-dnn", "crossval dnn, 30 epochs, 2,000 clips", "crossval", "dnn", 30),
    WholeJob("job-crossval-hybrid", "crossval hybrid, 20 epochs, 2,000 clips", "crossval", "hybrid", 20),
    WholeJob(
        "job-crossval-words",
        "crossval blstm-words, 8 epochs, 1,600 texts",
        "crossval",
        "blstm-words",
        8,
        rows=1600,
        corpus=corpora.reviews,
        is_long=True,
    ),
    WholeJob(
        "job-crossval-cxd",
        "crossval hybrid, 5 epochs, 37,870 clips",
        "crossval",
        "hybrid",
        5,
        rows=37_870,
        is_long=True,
    ),
    WholeJob(
        "job-tune",
        "tune hybrid, 30 trials of 20 epochs, 2,000 clips",
        "tune",
        "hybrid",
        20,
        trials=30,
        is_long=True,
    ),
)


def variants(job: WholeJob, options: Options) -> list[Variant]:
    """The likeliest to win comes first, since the others are stopped once they have lost."""
    cores = options.machine["cores"]
    has_lstm = job.preset != "dnn"
    on_gpu = options.machine["accelerator"]
    packed = has_lstm and on_gpu  # cuDNN runs both directions of packed rows in one call
    found = [Variant(1, 1, packed)] if on_gpu else [Variant(1, cores), Variant(1, 1)]
    if job.command == "train":
        found.append(replace(found[0], packed=not packed))
    else:
        several = Variant(min(cores, corpora.FOLDS) if on_gpu else cores, 1, packed)
        found = [several, replace(several, packed=has_lstm and not packed), *found]
    found = list(dict.fromkeys(found))
    if options.all_peers:
        return found
    return found[:1] if job.is_long or options.smoke else found[:2]


def allowed_gap(score: float, rows: int) -> float:
    """Three standard errors of the difference between two scores on so many rows."""
    return max(3 * math.sqrt(2 * score * (1 - score) / rows), _LEAST_SCORE_GAP)


def disagreement(ours: Result, peer: Result, scored_rows: int) -> str:
    """Why the two sides' times cannot be compared, or nothing."""
    if ours["epochs"] != peer["epochs"]:
        return f"It trained {peer['epochs']} epochs in all, and jaxdecept {ours['epochs']}."
    if abs(ours["uar"] - peer["uar"]) > allowed_gap((ours["uar"] + peer["uar"]) / 2, scored_rows):
        return f"Its UAR of {peer['uar']:.1%} and jaxdecept's {ours['uar']:.1%} differ by more than noise."
    return ""


def time_sides(job: WholeJob, scratch: Path, options: Options) -> Iterator[Result]:
    """jaxdecept's result, and then that of each variant of the peer."""
    rows = max(round(job.rows * options.scale), _FEWEST_ROWS)
    epochs = _SMOKE_EPOCHS if options.smoke else job.epochs
    folder = scratch / job.name
    out, trials = folder / "out", scratch / f"{job.name}-trials.json"
    common: list[object] = [job.command, job.preset, "--data", job.corpus(scratch, rows), "--out", out]

    command = ["-m", "jaxdecept", *common, "--set", f"train.epochs={epochs}", "--set", "train.patience=0"]
    if job.trials:
        command += ["--trials", _SMOKE_TRIALS if options.smoke else job.trials]
    ours = {"title": "jaxdecept", "role": "ours"} | _timed(command, folder, options)
    if "error" not in ours:
        ours |= _read_search(out, epochs, trials) if job.trials else _read_run(out)
    yield ours
    if job.trials and "error" in ours:
        return  # there are no trials for the peer to repeat

    scored_rows = rows if job.command == "crossval" else round(rows * corpora.HELD_OUT_SHARE)
    fastest = math.inf
    for variant in variants(job, options):
        command = [_PEER_SCRIPT, *common, "--epochs", epochs, *variant.arguments]
        if job.trials:
            command += ["--trials", trials]
        peer: dict[str, Any] = {"title": variant.title, "role": "peer"} | _timed(
            command, folder, options, fastest
        )
        if "median" in peer:
            peer |= json.loads((out / "scores.json").read_bytes())
            if "error" not in ours and (reason := disagreement(ours, peer, scored_rows)):
                peer["error"] = reason
            else:
                fastest = min(fastest, peer["median"])
        yield peer


def _timed(command: list[object], folder: Path, options: Options, to_beat: float = math.inf) -> Result:
    environment = {
        "JAXDECEPT_CACHE": str(folder / "cache"),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",  # as the command sets it for its own cache
        "JAX_NUM_CPU_DEVICES": "1",
    }
    runs = []
    for _ in range(options.repeats):
        shutil.rmtree(folder, ignore_errors=True)
        run = run_python(command, environment, min(to_beat, options.seconds_for_a_side()))
        if run.was_stopped and run.seconds > to_beat:
            return {"slower_than": to_beat}
        if run.error:
            return {"error": run.error}
        runs.append(run)
    seconds = [run.seconds for run in runs]
    return {
        "seconds": seconds,
        "median": statistics.median(seconds),
        "per_second": 1 / statistics.median(seconds),
        "spread": Timing(seconds[0], seconds).spread,
        "peak_mb": max(run.peak_mb for run in runs),
    }


def _read_run(out: Path) -> Result:
    metrics = json.loads((out / "metrics.json").read_bytes())
    epochs = sum(len(fold["training"]["history"]) for fold in metrics.get("folds", [metrics]))
    return {"uar": metrics["test"]["uar"], "accuracy": metrics["test"]["accuracy"], "epochs": epochs}


def _read_search(out: Path, epochs: int, path: Path) -> Result:
    """A trial's cost depends on its sizes and its pruning, so the trials go to `path` for the peer."""
    import optuna

    study = optuna.load_study(study_name="search", storage=f"sqlite:///{out / 'study.sqlite'}")
    trials = []
    for trial in study.trials:
        if trial.state == optuna.trial.TrialState.COMPLETE:
            trials.append({"params": trial.params, "epochs": epochs})
        elif trial.state == optuna.trial.TrialState.PRUNED:
            trials.append({"params": trial.params, "epochs": trial.last_step or 1})
    path.write_text(json.dumps(trials))
    return {"uar": study.best_value, "epochs": sum(trial["epochs"] for trial in trials), "trials": trials}
