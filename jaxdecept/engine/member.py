"""One model under training, as the host keeps track of it: its rows, its next steps and its history."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

from jaxdecept import metrics
from jaxdecept.batch import Examples, Weights
from jaxdecept.engine import plan, schedule
from jaxdecept.engine.bundles import Bundles
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.optimizers import OptimizerKind, Rates
from jaxdecept.engine.packing import Arranged, Layout, Packer, round_up
from jaxdecept.engine.predict import most_rows, probabilities
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.engine.step import Fixed, Learnt
from jaxdecept.errors import TrainingError

log = logging.getLogger(__name__)

_NO_ROWS = np.zeros(0, np.int64)
_HELD_OUT_SHARE = 1 / 8  # of the rows, in one batch: about the usual validation part

Watcher = Callable[[schedule.Epoch], bool | None]  # sees each epoch's record, and gives True to stop
Conversion = Callable[[Weights], Weights]


@dataclass(frozen=True, eq=False)
class Member:
    """One model to train. Members with equal modules and `job_rows` share their compiled programs."""

    module: nn.Module
    weights: Weights  # host arrays to start from
    examples: Examples  # the job's whole corpus
    settings: TrainSettings
    seed: int
    train_rows: np.ndarray
    job_rows: np.ndarray  # the rows that any member of the job trains on, which set the shapes
    validation_rows: np.ndarray = field(default_factory=_NO_ROWS.copy)
    test_rows: np.ndarray = field(default_factory=_NO_ROWS.copy)  # predicted once training has ended
    layouts: Mapping[str, Layout] = field(default_factory=dict)  # for each input of sequences
    frozen: frozenset[str] = frozenset()  # paths that get no gradient
    pretrained: frozenset[str] = frozenset()  # paths that learn at the encoder's rate
    stacked: frozenset[str] = frozenset()  # paths whose first axis counts layers
    to_stored: Conversion = dict  # from the weights' form in training to that of a run, and back
    from_stored: Conversion = dict
    optimizer: optax.GradientTransformation | None = None  # replaces that of the settings
    checkpoints: Checkpoints | None = None
    watch: Watcher | None = None
    name: str = ""  # which member of its job it is; a run that stands alone has none

    @property
    def batch_size(self) -> int:
        settings = self.settings
        size = min(settings.batch_size, len(self.job_rows))
        if settings.least_batches == 1:
            return size
        filling = max(len(self.train_rows) // settings.least_batches, 1)
        power_of_two = 1 << filling.bit_length() - 1  # so that folds share it
        return min(size, max(power_of_two, settings.accumulate))

    @property
    def work_per_step(self) -> float:
        """A rough size of a step: the weights times the rows or tokens that meet them."""
        weights = sum(map(np.size, self.weights.values()))
        return weights * self.batch_size * max(self.examples.lengths[self.job_rows].mean(), 1)

    def learnt(self) -> Learnt:
        weights = self.weights
        return Learnt(
            {
                path: x
                for path, x in weights.items()
                if path.startswith("params/") and path not in self.frozen
            },
            {path: x for path, x in weights.items() if path.startswith("batch_stats/")},
        )

    def optimizer_kind(self) -> OptimizerKind:
        """Decay and L2 spare biases and normalisation."""
        params = self.learnt().params
        matrices = [path for path, x in params.items() if x.ndim > (2 if path in self.stacked else 1)]
        bundles = Bundles.of(params, lambda path: (path in matrices, path in self.pretrained))
        return OptimizerKind(
            self.optimizer or self.settings.optimizer,
            has_l2=self.settings.l2 > 0,
            clips=self.settings.clip_norm > 0,
            decayed=frozenset(matrices),
            pretrained=self.pretrained,
            bundles=Bundles() if self.optimizer else bundles,  # a user's own may go by names and shapes
        )


class Trained(NamedTuple):
    weights: Weights  # of the epoch that is kept, as host arrays in the form of a run
    history: list[schedule.Epoch]
    validation_logits: np.ndarray  # [rows, heads, 2], of that epoch
    test_logits: np.ndarray  # likewise
    test_seconds: float


class Saved(NamedTuple):
    """What a checkpoint holds."""

    learnt: Learnt
    optimizer: optax.OptState
    best: Learnt


class Course:
    """A member's way through its epochs, on so many `devices`."""

    def __init__(self, member: Member, devices: int) -> None:
        self.member = member
        self.progress = schedule.Progress()
        self.error: Exception | None = None
        self.best_logits: np.ndarray | None = None  # on validation; a checkpoint does not hold them
        self.steps_per_epoch = math.ceil(len(member.train_rows) / member.batch_size)
        self._devices = devices
        self._epochs: dict[int, list[Arranged]] = {}

        examples, settings = member.examples, member.settings
        if member.batch_size < min(settings.batch_size, len(member.job_rows)):
            log.info("Batches have %d rows, to fill train.least_batches", member.batch_size)
        labels = np.asarray(examples.labels)[member.train_rows]
        self.class_weights = np.ones(2, np.float32)
        if settings.class_weights:
            self.class_weights[:] = len(labels) / (2 * np.maximum(np.bincount(labels, minlength=2), 1))

        rows = max(member.batch_size / (devices * settings.accumulate), 1)
        is_tight = any(layout.tight for layout in member.layouts.values())
        like = member.train_rows if is_tight else member.job_rows
        self.packer = Packer(examples, rows, like, member.layouts, spare=True)
        self._whole_batches = Packer(
            examples, member.batch_size, member.train_rows, member.layouts, spare=True
        )
        usual = round_up(max(_HELD_OUT_SHARE * len(examples), 16) / devices, per_doubling=1)
        self._slots = min(usual, most_rows(examples, member.layouts, settings.predict_batch_size))
        self.held_out_packer = Packer(
            examples, self._slots, np.arange(len(examples)), member.layouts, spare=True
        )

    @property
    def has_ended(self) -> bool:
        if self.error or self.progress.was_stopped:
            return True
        return schedule.is_done(self.member.settings, self.progress.history)

    def fixed(self) -> Fixed:
        """As host arrays, and without the features."""
        member, learnt = self.member, self.member.learnt()
        total_steps = member.settings.epochs * self.steps_per_epoch
        return Fixed(
            {
                p: x
                for p, x in member.weights.items()
                if p not in learnt.params and p not in learnt.statistics
            },
            {},
            np.uint32(member.seed),
            Rates.of(member.settings, rows=len(member.train_rows), total_steps=total_steps),
            self.class_weights,
            np.float32(member.settings.auxiliary_weight),
        )

    def steps_left(self) -> list[Arranged]:
        """Of the epoch under way."""
        if self.has_ended:
            return []
        epoch = len(self.progress.history)
        return self.epoch_steps(epoch)[self.progress.step - epoch * self.steps_per_epoch :]

    def epoch_steps(self, epoch: int) -> list[Arranged]:
        """Like steps follow each other, for one dispatch to take. Neither devices nor members change that."""
        if epoch not in self._epochs:
            member, lengths = self.member, self.member.examples.lengths
            batches = plan.training_batches(member.train_rows, lengths, member.batch_size, member.seed, epoch)
            batches = self._whole_batches.longest_lanes_first(batches)
            shards = plan.into_shards(batches, lengths, self._devices, member.settings.accumulate)
            self._epochs.pop(epoch - 2, None)
            self._epochs[epoch] = self.packer.arrange(shards)
        return self._epochs[epoch]

    def held_out_steps(self, rows: np.ndarray) -> list[Arranged]:
        """Batches to predict these rows, as many as it takes for each to fit the usual shape."""
        if not len(rows):
            return []
        lengths = self.member.examples.lengths
        usual_rows = lengths[rows].sum() / max(lengths.mean(), 1)
        batches = math.ceil(max(len(rows), usual_rows) / (self._slots * self._devices))
        return self.held_out_packer.arrange(
            plan.prediction_shards(rows, lengths, batches, self._devices, self._slots)
        )

    def add_steps(self, losses: np.ndarray, seconds: float) -> None:
        progress = self.progress
        progress.step += len(losses)
        progress.seconds += seconds
        for loss in losses.tolist():  # in order, so that the size of a chunk changes no bit
            progress.loss_sum += loss
        self.check_finite("training loss", progress.loss_sum)

    def close_epoch(self, validation_logits: np.ndarray | None) -> bool:
        """Record the epoch, and say whether it is the best so far."""
        member, progress = self.member, self.progress
        record: schedule.Epoch = {"train_loss": progress.loss_sum / len(member.train_rows)}
        if validation_logits is not None:
            if not self.check_finite("validation loss", validation_logits):
                return False
            record |= self._validation_scores(validation_logits[:, 0].astype(np.float64))
        scores = ", ".join(f"{name.replace('_', ' ')} {x:.3f}" for name, x in record.items() if x is not None)
        progress.history.append(record | {"seconds": progress.seconds})
        prefix = f"{member.name}, " if member.name else ""
        speed = len(member.train_rows) / progress.seconds
        log.info("%sepoch %d: %s, %.1f rows/s", prefix, len(progress.history), scores, speed)
        progress.loss_sum = 0.0
        progress.seconds = 0.0
        if member.watch:
            try:
                progress.was_stopped = (
                    member.watch({"epoch": len(progress.history)} | progress.history[-1]) is True
                )
            except Exception as error:  # the caller's own, which must not end the other members
                self.error = error
        is_best = schedule.best_epoch(member.settings, progress.history) == len(progress.history)
        if is_best:
            self.best_logits = validation_logits
        return is_best

    def check_finite(self, what: str, values: Any) -> bool:
        """Whether a tree of host arrays is finite. If not, this member ends with an error."""
        if all(np.isfinite(x).all() for x in jax.tree.leaves(values)):
            return True
        checkpoints = self.member.checkpoints
        saved = checkpoints.step if checkpoints else None
        kept = "" if saved is None else f" The last good checkpoint, of step {saved}, is kept."
        prefix = f"{self.member.name}: " if self.member.name else ""
        self.error = TrainingError(
            f"{prefix}The {what} turned non-finite by step {self.progress.step}.{kept} "
            "Lower train.learning_rate, or set train.clip_norm, and train again with --overwrite."
        )
        return False

    def restore(self, fresh: Saved) -> Saved:
        """The state of the member's checkpoint, if it has one."""
        checkpoints = self.member.checkpoints
        if checkpoints is None or checkpoints.step is None:
            return fresh
        like = _converted(self.member.to_stored, fresh, fresh.learnt.params)
        saved, self.progress = checkpoints.restore(like, lambda leaves: _from_format_1(leaves, like))
        return _converted(self.member.from_stored, saved, like.learnt.params)

    def save(self, checkpoints: Checkpoints, state: Saved) -> None:
        """In the form of a run, which does not depend on the job's other members."""
        checkpoints.save(_converted(self.member.to_stored, state, state.learnt.params), self.progress)

    def _validation_scores(self, logits: np.ndarray) -> schedule.Epoch:
        labels = np.asarray(self.member.examples.labels)[self.member.validation_rows]
        losses = np.logaddexp(*logits.T) - logits[np.arange(len(labels)), labels]
        loss = float(np.average(losses, weights=self.class_weights[labels]))
        scores = metrics.score(labels, probabilities(logits))
        return {"validation_loss": loss} | {f"validation_{m}": scores[m] for m in ("accuracy", "uar", "f1")}


def _converted(change: Conversion, state: Saved, params: Weights) -> Saved:
    """The state with a change to its params, and to all that has their shapes, such as Adam's moments."""
    shapes = jax.tree.map(np.shape, params)

    def is_like_params(node: object) -> bool:
        return isinstance(node, dict) and jax.tree.map(np.shape, node) == shapes

    return jax.tree.map(lambda x: change(x) if is_like_params(x) else x, state, is_leaf=is_like_params)


def _from_format_1(leaves: list[np.ndarray], like: Saved) -> Saved:
    """It lists the params, the statistics, Adam's state and the best weights."""
    params, statistics = like.learnt
    optimizer: Any = like.optimizer
    structure = jax.tree.structure((params, statistics, optimizer.get("adam"), params | statistics))
    params, statistics, adam, best = jax.tree.unflatten(structure, leaves)
    return Saved(
        Learnt(params, statistics),
        optimizer | {"adam": adam} if adam else optimizer,
        Learnt({path: best[path] for path in params}, {path: best[path] for path in statistics}),
    )
