"""`train`, `crossval` and `tune` as one script on openSMILE, PyTorch and Optuna. It imports no jaxdecept.

The models and settings are those of the presets `dnn`, `blstm-words` and `hybrid`. The manifest has the
columns label, speaker, split and fold, with audio or text or both.
"""

import argparse
import copy
import csv
import functools
import json
import multiprocessing
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

RATE, SHORTEST_CLIP = 16_000, 400
EMBEDDING_SIZE, UNKNOWN = 64, 1
SORTED_BATCHES = 16  # so many shuffled batches are sorted by length together
VALIDATION_SHARE = 0.15
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


@dataclass(frozen=True)
class Settings:
    batch_size: int = 32
    learning_rate: float = 2e-3
    weight_decay: float = 0.01
    l2: float = 0.0
    clip_norm: float = 1.0
    linear_decay: bool = False
    monitor_uar: bool = False
    auxiliary_weight: float = 0.67
    width: int = 256  # 0 leaves the dense branch out
    activation: str = "relu"
    layers: tuple[tuple[bool, float], ...] = ((True, 0.3), (True, 0.3))  # batch norm and dropout
    units: int = 32  # 0 leaves the word branch out
    input_dropout: float = 0.5
    lstm_dropout: float = 0.3


PRESETS = {
    "dnn": Settings(batch_size=64, learning_rate=1e-3, clip_norm=0.0, units=0),
    "blstm-words": Settings(linear_decay=True, monitor_uar=True, width=0),
    "hybrid": Settings(),
}


@dataclass(frozen=True)
class Data:
    labels: np.ndarray
    acoustic: np.ndarray  # [N, 384], or [N, 0] without audio
    words: np.ndarray  # [N, longest] numbers of the corpus's words, from 1; 0 is padding


@functools.cache
def smile() -> Any:
    import opensmile

    return opensmile.Smile(opensmile.FeatureSet.IS09)


def is09(path: Path) -> np.ndarray:
    import soundfile

    samples = soundfile.read(path, dtype="float32")[0]
    return smile()(np.pad(samples, (0, max(SHORTEST_CLIP - len(samples), 0))), RATE).ravel()


def read_data(rows: list[dict[str, str]], folder: Path, settings: Settings) -> Data:
    acoustic = np.zeros((len(rows), 0), np.float32)
    words = np.zeros((len(rows), 0), np.int64)
    if settings.width:
        smile()  # before the workers fork
        with multiprocessing.Pool(joblib.cpu_count()) as pool:
            acoustic = np.stack(pool.map(is09, [folder / row["audio"] for row in rows], chunksize=16))
    if settings.units:
        texts = [re.findall(r"\w+|\S", row["text"].lower()) for row in rows]
        counts = Counter(word for text in texts for word in text)
        numbers = {word: number for number, word in enumerate(counts, start=1)}
        words = np.zeros((len(rows), max(map(len, texts))), np.int64)
        for line, text in zip(words, texts, strict=True):
            line[: len(text)] = [numbers[word] for word in text]
    return Data(np.array([row["label"] == "deceptive" for row in rows], np.int64), acoustic, words)


class Network(nn.Module):
    def __init__(self, settings: Settings, features: int, vocabulary: int, packed: bool) -> None:
        super().__init__()
        self.settings = settings
        self.packed = packed
        if settings.width:
            self.dense = nn.Sequential()
            for batch_norm, dropout in settings.layers:
                self.dense.extend([nn.Linear(features, settings.width), ACTIVATIONS[settings.activation]()])
                if batch_norm:
                    self.dense.append(nn.BatchNorm1d(settings.width))
                self.dense.append(nn.Dropout(dropout))
                features = settings.width
        if settings.units:
            self.embedding = nn.Embedding.from_pretrained(
                0.1 * torch.randn(vocabulary, EMBEDDING_SIZE), False
            )
            self.lstms = nn.ModuleList(
                nn.LSTM(EMBEDDING_SIZE, settings.units, bidirectional=packed)
                for _ in range(1 if packed else 2)
            )
        self.head = nn.Linear(settings.width + 2 * settings.units, 2)
        self.auxiliary_head = nn.Linear(2 * settings.units, 2) if settings.width and settings.units else None

    def forward(self, acoustic: Tensor, words: Tensor, lengths: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """`words` is [2, T, B]: each text forwards and backwards, the longest first."""
        parts = []
        if self.settings.width:
            parts.append(self.dense(acoustic))
        if self.settings.units:
            parts.append(self.read(words, lengths))
        auxiliary = self.auxiliary_head(parts[-1]) if self.auxiliary_head else None
        return self.head(torch.cat(parts, 1)), auxiliary

    def read(self, words: Tensor, lengths: np.ndarray) -> Tensor:
        if self.packed:
            x = self.dropped(self.embedding(words[0]), self.settings.input_dropout)
            outputs = self.lstms[0](rnn.pack_padded_sequence(x, torch.from_numpy(lengths)))[0]
            states = rnn.pad_packed_sequence(outputs)[0]
        else:  # padded rows take oneDNN's fused kernel, and packed ones do not
            x = self.dropped(self.embedding(words), self.settings.input_dropout)
            states = torch.cat([lstm(part)[0] for lstm, part in zip(self.lstms, x, strict=True)], 2)
        real = (words[0] > 0)[..., None]
        return self.dropped((states * real).sum(0) / real.sum(0), self.settings.lstm_dropout)

    def dropped(self, x: Tensor, rate: float) -> Tensor:
        if not self.training or x.is_cuda:
            return nn.functional.dropout(x, rate, self.training)
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate)  # quicker than `dropout` on a CPU


class Fold:
    """The corpus on the device, with the scaler and the vocabulary of the training rows."""

    def __init__(self, data: Data, train: np.ndarray) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.lengths = np.count_nonzero(data.words, axis=1)
        known = np.bincount(data.words[train].ravel(), minlength=data.words.max(initial=0) + 1) >= 2
        known[0] = False
        ids = np.where(known, UNKNOWN + np.cumsum(known), UNKNOWN)
        ids[0] = 0
        self.vocabulary = int(ids.max()) + 1
        places = self.lengths[:, None] - 1 - np.arange(data.words.shape[1])  # negative ones reach padding
        both_ways = np.stack([data.words, np.take_along_axis(data.words, places, 1)])
        seen = data.acoustic[train]
        self.words = torch.from_numpy(ids[both_ways]).to(self.device)
        self.acoustic = torch.from_numpy((data.acoustic - seen.mean(0)) / (seen.std(0) + 1e-6)).to(
            self.device
        )
        self.labels = torch.from_numpy(data.labels).to(self.device)

    def longest_first(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(-self.lengths[rows], kind="stable")]

    def shuffled(self, rows: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
        groups = cut(random.permutation(rows), size * SORTED_BATCHES)
        batches = [batch for group in groups for batch in cut(self.longest_first(group), size)]
        return [batches[at] for at in random.permutation(len(batches)) if len(batches[at]) > 1]

    def outputs(self, model: Network, batches: list[np.ndarray]) -> Iterator[tuple[Tensor, Any, Tensor]]:
        """Each batch's main logits, auxiliary logits and labels."""
        on_device = torch.from_numpy(np.concatenate(batches)).to(self.device).split(list(map(len, batches)))
        for rows, index in zip(batches, on_device, strict=True):
            lengths = self.lengths[rows]
            words = self.words[:, index, : lengths[0]].transpose(1, 2)
            main, auxiliary = model(self.acoustic[index], words, lengths)
            yield main, auxiliary, self.labels[index]

    @torch.inference_mode()
    def predict(self, model: Network, rows: np.ndarray) -> np.ndarray:
        order = np.argsort(-self.lengths[rows], kind="stable")
        size = 4096 if self.device == "cuda" else 64 if self.lengths.mean() > 32 else 512
        logits = torch.cat([main for main, _, _ in self.outputs(model.eval(), cut(rows[order], size))])
        return logits.softmax(1)[:, 1].cpu().numpy()[np.argsort(order)]


def cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def uar(labels: np.ndarray, p: np.ndarray) -> float:
    return float(np.mean(p[labels == 1] > 0.5) + np.mean(p[labels == 0] <= 0.5)) / 2


def fit(
    args: argparse.Namespace,
    data: Data,
    settings: Settings,
    parts: Sequence[np.ndarray],
    after_epoch: Callable[[int, float], None] | None = None,
) -> tuple[np.ndarray, list[float]]:
    """Train on the first part and keep the best epoch on the second. Predict the third; give the losses."""
    train, validation, test = parts
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    fold = Fold(data, train)
    model = Network(settings, data.acoustic.shape[1], fold.vocabulary, args.packed).to(fold.device)
    weights = list(model.parameters())
    matrices = [x for x in weights if x.ndim > 1]
    groups: Any = [{"params": matrices}, {"params": [x for x in weights if x.ndim == 1], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(
        groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    loss_of = nn.CrossEntropyLoss(len(train) / (2 * fold.labels[train].bincount()))
    share = settings.auxiliary_weight
    losses: list[float] = []
    best, best_uar, kept = (-np.inf, -np.inf), 0.5, model.state_dict()
    for epoch in range(args.epochs):
        batches = fold.shuffled(train, settings.batch_size, random)
        for step, (main, auxiliary, labels) in enumerate(fold.outputs(model.train(), batches)):
            loss = loss_of(main, labels)
            if auxiliary is not None:
                loss = torch.lerp(loss, loss_of(auxiliary, labels), share)
            optimizer.zero_grad()
            loss.backward()
            if settings.l2:
                for x in matrices:
                    assert x.grad is not None
                    x.grad.add_(x.detach(), alpha=2 * settings.l2 / len(train))
            if settings.clip_norm:
                nn.utils.clip_grad_norm_(weights, settings.clip_norm, foreach=True)
            if settings.linear_decay:
                for group in optimizer.param_groups:
                    group["lr"] = settings.learning_rate * (1 - (epoch + step / len(batches)) / args.epochs)
            optimizer.step()
        p, truth = fold.predict(model, validation), data.labels[validation]
        losses.append(float(-np.log(np.where(truth, p, 1 - p) + 1e-9).mean()))
        merit = (uar(truth, p) if settings.monitor_uar else -losses[-1], -losses[-1])
        if merit > best:
            best, best_uar, kept = merit, uar(truth, p), copy.deepcopy(model.state_dict())
        if after_epoch:
            after_epoch(epoch + 1, best_uar)
    model.load_state_dict(kept)
    if not after_epoch:
        torch.save(kept, args.out / f"model-{test[0]}.pt")
    return fold.predict(model, test), losses


def side_by_side(work: Callable[[Any], Any], tasks: Sequence[Any], processes: int) -> list[Any]:
    if processes == 1:
        return [work(task) for task in tasks]
    with multiprocessing.Pool(min(processes, len(tasks))) as pool:
        return pool.map(work, tasks, chunksize=1)


def folds(rows: list[dict[str, str]]) -> Iterator[list[np.ndarray]]:
    names = np.array([row["fold"] for row in rows])
    speakers = np.array([row["speaker"] for row in rows])
    for name in np.unique(names):
        others = np.random.default_rng(0).permutation(np.unique(speakers[names != name]))
        held_out = np.isin(speakers, others[: max(round(VALIDATION_SHARE * len(others)), 1)])
        yield [np.flatnonzero(part) for part in ((names != name) & ~held_out, held_out, names == name)]


def report(out: Path, labels: np.ndarray, p: np.ndarray, curves: Sequence[list[float]]) -> dict[str, float]:
    from matplotlib.figure import Figure

    np.savetxt(out / "predictions.csv", p, header="p_deceptive", comments="")
    ranked = labels[np.argsort(-p)]
    hits, false_alarms = np.cumsum(ranked) / ranked.sum(), np.cumsum(1 - ranked) / (1 - ranked).sum()
    figure = Figure((8, 3))
    left, right = figure.subplots(1, 2)
    left.plot(np.transpose(curves))
    left.set(xlabel="Epoch", ylabel="Validation loss")
    right.plot(false_alarms, hits)
    right.set(xlabel="False alarms", ylabel="Hits")
    figure.savefig(out / "report.png")
    return {
        "uar": uar(labels, p),
        "accuracy": float(np.mean((p > 0.5) == labels)),
        "f1": float(2 * labels[p > 0.5].sum() / (labels.sum() + np.sum(p > 0.5))),
        "auc": float(np.trapezoid(hits, false_alarms)),
    }


def open_study(args: argparse.Namespace) -> Any:
    import optuna
    from optuna.storages import journal

    storage = journal.JournalStorage(journal.JournalFileBackend(str(args.out / "study.log")))
    return optuna.create_study(
        storage=storage, study_name="search", direction="maximize", load_if_exists=True
    )


def suggested(trial: Any) -> Settings:
    """The default space of `jaxdecept tune`, under its names."""
    layers = tuple(
        (
            trial.suggest_categorical(f"model.dense.batch_norm[{layer}]", [True, False]),
            trial.suggest_float(f"model.dense.dropout[{layer}]", 0, 0.7),
        )
        for layer in range(trial.suggest_int("model.dense.layers", 1, 6))
    )
    return replace(
        PRESETS["hybrid"],
        learning_rate=trial.suggest_float("train.learning_rate", 1e-4, 3e-2, log=True),
        batch_size=trial.suggest_categorical("train.batch_size", [16, 32, 64, 128]),
        l2=trial.suggest_float("train.l2", 1e-4, 1, log=True),
        auxiliary_weight=trial.suggest_float("train.auxiliary_weight", 0, 1),
        layers=layers,
        width=trial.suggest_int("model.dense.width", 32, 1200, log=True),
        activation=trial.suggest_categorical("model.dense.activation", list(ACTIVATIONS)),
        units=trial.suggest_int("model.lstm.units", 16, 256, log=True),
        lstm_dropout=trial.suggest_float("model.lstm.dropout", 0, 0.7),
    )


def run_trial(args: argparse.Namespace, data: Data, parts: list[np.ndarray], _: object) -> None:
    import optuna

    def objective(trial: optuna.Trial) -> float:
        def after_epoch(epoch: int, score: float) -> None:
            trial.report(score, epoch)
            if trial.user_attrs["epochs"] <= epoch < args.epochs:
                raise optuna.TrialPruned

        train, validation, _ = parts
        p, _ = fit(args, data, suggested(trial), [train, validation, validation], after_epoch)
        return uar(data.labels[validation], p)

    open_study(args).optimize(objective, n_trials=1)


def tune(args: argparse.Namespace, data: Data, parts: list[np.ndarray]) -> dict[str, float]:
    study, trials = open_study(args), json.loads(args.trials.read_bytes())
    for trial in trials:
        study.enqueue_trial(trial["params"], {"epochs": trial["epochs"]})
    side_by_side(functools.partial(run_trial, args, data, parts), trials, args.processes)
    (args.out / "best.json").write_text(json.dumps(study.best_params))
    return {"uar": study.best_value, "epochs": sum(len(trial.intermediate_values) for trial in study.trials)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "crossval", "tune"])
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--trials", type=Path, help="JSON: each trial's params, and the epochs until it ends")
    parser.add_argument("--processes", type=int, default=1, help="folds or trials at a time")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="in each process")
    parser.add_argument("--packed", action="store_true", help="packed sequences, in place of padded ones")
    args = parser.parse_args()

    args.out.mkdir(parents=True)
    with args.data.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    settings = PRESETS[args.preset]
    data = read_data(rows, args.data.parent, settings)
    given = [
        np.flatnonzero([row["split"] == part for row in rows]) for part in ("train", "validation", "test")
    ]
    if args.command == "tune":
        scores = tune(args, data, given)
    else:
        splits = list(folds(rows)) if args.command == "crossval" else [given]
        fitted = side_by_side(functools.partial(fit, args, data, settings), splits, args.processes)
        tested = np.concatenate([test for _, _, test in splits])
        p = np.concatenate([p for p, _ in fitted])[np.argsort(tested)]
        curves = [losses for _, losses in fitted]
        scores = report(args.out, data.labels[np.sort(tested)], p, curves) | {"epochs": sum(map(len, curves))}
    (args.out / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main()
