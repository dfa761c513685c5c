"""The one training loop."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxdecept import metrics
from jaxdecept.batch import Batch
from jaxdecept.devices import is_first_host
from jaxdecept.engine import schedule
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.packing import Packer
from jaxdecept.engine.plan import deal, even_out, into_batches
from jaxdecept.engine.predict import Predictor, probabilities
from jaxdecept.engine.rates import take_rates
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.engine.step import Fixed, Moment, Objective, Recipe, State, compiled_step, fresh_optimizer
from jaxdecept.engine.weights import Weights, nested
from jaxdecept.errors import TrainingError

log = logging.getLogger(__name__)

_STEPS_BETWEEN_CHECKS = 16  # a check waits for the device, and for the other hosts


class Trainer:
    """Trains the predictor's module on its devices, from the host arrays `weights`.

    Paths in `frozen` get no gradient, which also spares the backward pass through them.
    Paths in `pretrained` learn at the encoder's rate. Batches and dropout follow from `seed` and the
    step number alone, so a resumed run equals an unbroken one.
    """

    def __init__(
        self,
        predictor: Predictor,
        weights: Weights,
        settings: TrainSettings,
        train: Examples,
        validation: Examples | None = None,
        *,
        seed: int,
        frozen: Collection[str] = (),
        pretrained: Collection[str] = (),
        checkpoints: Checkpoints | None = None,
    ) -> None:
        assert train.labels is not None
        self.settings, self.train, self.validation = settings, train, validation
        self.predictor, self.seed, self.checkpoints = predictor, seed, checkpoints
        devices = predictor.devices
        self.batch_size = min(settings.batch_size, len(train))
        self.steps_per_epoch = math.ceil(len(train) / self.batch_size)
        self.packer = Packer(train, max(self.batch_size / (devices.count * settings.accumulate), 1))
        module, dropout_rates = take_rates(predictor.module)
        recipe = Recipe(settings.optimizer, settings.clip_norm, settings.weight_decay, settings.l2 > 0)
        self._update = compiled_step(module, recipe, frozenset(pretrained), devices)

        params = {p: x for p, x in weights.items() if p.startswith("params/") and p not in frozen}
        statistics = {p: x for p, x in weights.items() if p.startswith("batch_stats/")}
        self.constants = {p: x for p, x in weights.items() if p not in params and p not in statistics}
        self.class_weights = _class_weights(train.labels, settings)
        shares = np.float32(settings.auxiliary_weight), np.float32(settings.l2 / len(train))
        objective = Objective(self.class_weights, *shares, dropout_rates)
        self.fixed = devices.replicate(Fixed(self.constants, objective, np.uint32(seed)))

        state = State(params, statistics, fresh_optimizer(recipe, params))
        self.best, self.progress = params | statistics, schedule.Progress()
        if checkpoints and checkpoints.step is not None:
            (state, self.best), self.progress = checkpoints.restore((state, self.best))
        self.state, self._plateau = devices.replicate(state), 1.0

    def run(self, watch: Callable[[schedule.Epoch], None] | None = None) -> Weights:
        """Train to the end, and give the weights of the epoch that is kept. `watch` sees each epoch."""
        with self.checkpoints.before_signals() if self.checkpoints else nullcontext():
            while not schedule.is_done(self.settings, self.progress.history):
                self.train_epoch()
                self._close_epoch()
                self._save_if_due(force=len(self.progress.history) == 1)
                if watch:
                    watch(self.progress.history[-1])
        return self.constants | self.best

    def epoch_rows(self, epoch: int) -> np.ndarray:
        """[steps, batch size] the rows of each batch of an epoch, with -1 for filler."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        return even_out(into_batches(order, self.batch_size), self.train.lengths)

    def batches(self, epoch: int, first: int = 0) -> Iterator[Batch]:
        """An epoch's batches from the `first` on, with the leading axes [devices, parts]."""
        lengths = self.train.lengths
        for rows in self.epoch_rows(epoch)[first:]:
            parts = deal(rows, lengths, self.settings.accumulate)
            yield self.packer.pack(
                np.stack([deal(part, lengths, self.predictor.devices.count) for part in parts], 1)
            )

    def take_step(self, state: State, batch: Batch) -> tuple[State, jax.Array]:
        """The state after the step that `progress` has reached, and the summed loss. `state` is used up."""
        settings, step = self.settings, self.progress.step
        factor = self._plateau * schedule.rate_factor(settings, step, settings.epochs * self.steps_per_epoch)
        rates = (
            np.float32(factor * settings.learning_rate),
            np.float32(factor * settings.encoder_learning_rate),
        )
        return self._update(state, (self.fixed, Moment(np.uint32(step), *rates)), batch)

    def train_epoch(self) -> None:
        """Take the remaining steps of the epoch under way."""
        progress, epoch = self.progress, len(self.progress.history)
        done = progress.step % self.steps_per_epoch
        self._plateau = schedule.plateau_factor(self.settings, progress.history)
        bar = tqdm(
            self.batches(epoch, done), f"epoch {epoch + 1}/{self.settings.epochs}", self.steps_per_epoch,
            initial=done, leave=False, disable=None if is_first_host() else True,
        )  # fmt: skip
        losses: list[jax.Array] = []
        started = time.perf_counter()
        for batch in bar:
            self.state, loss = self.take_step(self.state, batch)
            progress.step += 1
            if losses:
                losses[-1].block_until_ready()  # stay one step ahead of the device, and no more
            losses.append(loss)
            at_end = progress.step % self.steps_per_epoch == 0
            is_urgent = self.checkpoints and self.checkpoints.is_urgent
            if at_end or is_urgent or progress.step % _STEPS_BETWEEN_CHECKS == 0:
                for value in jax.device_get(losses):
                    progress.loss_sum += float(value)
                losses.clear()
                progress.seconds += time.perf_counter() - started
                self._require_finite("training loss", progress.loss_sum)
                if not at_end:
                    self._save_if_due()
                started = time.perf_counter()

    def _close_epoch(self) -> None:
        progress = self.progress
        record: schedule.Epoch = {"train_loss": progress.loss_sum / len(self.train), **self._validate()}
        scores = ", ".join(f"{name.replace('_', ' ')} {x:.3f}" for name, x in record.items() if x is not None)
        progress.history.append(record | {"seconds": progress.seconds})
        log.info(
            "epoch %d: %s, %.1f rows/s", len(progress.history), scores, len(self.train) / progress.seconds
        )
        progress.loss_sum = progress.seconds = 0.0
        if schedule.best_epoch(self.settings, progress.history) == len(progress.history):
            # A copy: on the CPU a view would share the buffers that the next step reuses.
            self.best = jax.tree.map(np.copy, self._on_host(self.state.params | self.state.statistics))

    def _validate(self) -> schedule.Epoch:
        if not self.validation or self.validation.labels is None:
            return {}
        variables = nested(self.state.params, self.state.statistics, self.fixed.weights)
        logits = self.predictor.logits(variables, self.validation)[:, 0].astype(np.float64)
        self._require_finite("validation loss", logits)
        labels = self.validation.labels
        losses = np.logaddexp(*logits.T) - logits[np.arange(len(labels)), labels]
        loss = float(np.average(losses, weights=self.class_weights[labels]))
        scores = metrics.score(labels, probabilities(logits))
        return {"validation_loss": loss} | {f"validation_{m}": scores[m] for m in ("accuracy", "uar", "f1")}

    def _save_if_due(self, *, force: bool = False) -> None:
        if self.checkpoints:
            self.checkpoints.save_if_due(
                lambda: (self._on_host(self.state), self.best), self.progress, force=force
            )

    def _on_host(self, tree: Any) -> Any:
        """Checked host arrays, which hold only until the next step."""
        arrays = jax.tree.map(np.asarray, tree)
        self._require_finite("weights", *jax.tree.leaves(arrays))
        return arrays

    def _require_finite(self, what: str, *values: Any) -> None:
        if all(np.isfinite(x).all() for x in values):
            return
        saved = self.checkpoints.step if self.checkpoints else None
        kept = "" if saved is None else f" The last good checkpoint, of step {saved}, is kept."
        raise TrainingError(
            f"The {what} turned non-finite by step {self.progress.step}.{kept} "
            "Lower train.learning_rate, or set train.clip_norm, and train again with --overwrite."
        )


def _class_weights(labels: np.ndarray, settings: TrainSettings) -> np.ndarray:
    counts = np.maximum(np.bincount(labels, minlength=2), 1)
    return (len(labels) / (2 * counts) if settings.class_weights else np.ones(2)).astype(np.float32)
