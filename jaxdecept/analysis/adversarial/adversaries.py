"""Training a generator and a discriminator against each other, on the engine's devices."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from tqdm.auto import tqdm

from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.analysis.adversarial.settings import GanSettings
from jaxdecept.analysis.adversarial.steps import (
    Crops,
    Learner,
    LossWeights,
    Moment,
    Programs,
    Steps,
    compile_programs,
)
from jaxdecept.batch import Weights
from jaxdecept.devices import Devices, on_any_host
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.interrupts import held_signals
from jaxdecept.engine.optimizers import Rates
from jaxdecept.engine.plan import into_batches
from jaxdecept.engine.schedule import Epoch, Progress
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import TrainingError

log = logging.getLogger(__name__)

_SAMPLES_AT_ONCE = 40  # per device
_WARMUP = 0.1  # share of the steps, under the linear schedule


class Pair(NamedTuple):
    generator: Weights
    discriminator: Weights


@dataclass(frozen=True)
class Adversaries:
    """A generator, and a classifier that serves as its discriminator."""

    generator: Generator
    discriminator: nn.Module
    devices: Devices
    settings: GanSettings

    def train(
        self, first: Pair, label: int, texts: Sequence[np.ndarray], checkpoints: Checkpoints
    ) -> tuple[Pair, Progress]:
        """From host arrays to host arrays. Real samples are crops of `texts`, which are ids with no frame."""
        settings = self.settings
        programs = self._programs
        generator_rates, discriminator_rates = self._rates
        loss_weights = LossWeights(settings.adversarial_weight, settings.masked_lm_weight)
        generator, discriminator, progress = self._start(first, checkpoints)
        steps = range(progress.step, settings.steps)
        with held_signals() as signals:
            for step in tqdm(steps, "GAN", settings.steps, initial=steps.start, leave=False, disable=None):
                moment = self._moment(label, step)
                crops = self.crops(texts, np.random.default_rng([settings.seed, label, step]))
                generator, generated, measures = programs.train_generator(
                    generator, (discriminator.weights, moment, generator_rates, loss_weights), crops
                )
                if step % settings.discriminator_every == 0:
                    discriminator, measures["discriminator_loss"] = programs.train_discriminator(
                        discriminator, (moment, discriminator_rates), (crops, np.asarray(generated))
                    )
                _record(progress, measures)
                stopping = on_any_host(bool(signals))
                if stopping or checkpoints.is_due():
                    checkpoints.save(jax.device_get(_stored(generator, discriminator)), progress)
                if stopping:
                    log.info("Saved step %d", progress.step)
                    raise KeyboardInterrupt
        return jax.device_get(Pair(generator.weights, discriminator.weights)), progress

    def crops(self, texts: Sequence[np.ndarray], random: np.random.Generator) -> Crops:
        """A batch for the devices, from texts that are at least as long as a sample.

        Each number of gaps is as likely as any other, since writing a sample passes through all of them.
        """
        length = self.settings.length
        count = self.settings.batch_size
        chosen = [texts[index] for index in random.integers(len(texts), size=count)]
        starts = random.integers([len(text) - length + 1 for text in chosen])
        ids = np.stack([text[start : start + length] for text, start in zip(chosen, starts, strict=True)])
        gaps = random.permuted(np.arange(length) <= random.integers(length, size=(count, 1)), axis=1)
        slots = self._slots(np.arange(count))
        return Crops(slots, ids[slots], gaps[slots])

    def sample(self, weights: Pair, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Ids [samples, length], and the probability that the discriminator gives each of being real."""
        count = self.settings.samples
        placed = self.devices.replicate(weights)
        batches = math.ceil(count / (_SAMPLES_AT_ONCE * self.devices.count))
        size = math.ceil(count / batches)
        parts = []
        for slots in map(self._slots, into_batches(np.arange(count), size)):
            ids, p_real = jax.device_get(self._programs.sample(placed, self._moment(label, 0), slots))
            parts.append((ids[slots >= 0], p_real[slots >= 0]))
        ids, p_real = map(np.concatenate, zip(*parts, strict=True))
        return ids, p_real

    def _start(self, first: Pair, checkpoints: Checkpoints) -> tuple[Learner, Learner, Progress]:
        """The generator and the discriminator on the devices, from the checkpoint if there is one."""
        slots = self._slots(np.arange(self.devices.count))
        generator, discriminator = (
            self._programs.start(self.devices.replicate(weights), rates, slots)
            for weights, rates in zip(first, self._rates, strict=True)
        )
        if checkpoints.step is None:
            return generator, discriminator, Progress()
        restored, progress = checkpoints.restore(_stored(generator, discriminator))
        generator, discriminator = map(Learner, *self.devices.replicate(restored))
        return generator, discriminator, progress

    def _slots(self, numbers: np.ndarray) -> np.ndarray:
        """[devices, B] the numbers in order, with -1 for filler."""
        padded = np.pad(numbers, (0, -len(numbers) % self.devices.count), constant_values=-1)
        return padded.reshape(self.devices.count, -1)

    def _moment(self, label: int, step: int) -> Moment:
        return Moment(np.uint32(self.settings.seed), np.uint32(label), np.int32(step))

    @property
    def _rates(self) -> list[Rates]:
        """The generator's and the discriminator's."""
        schedule = self.settings.schedule
        warmup = _WARMUP if schedule == "linear" else 0
        return [
            Rates.of(
                TrainSettings(learning_rate=rate, clip_norm=1.0, schedule=schedule, warmup=warmup),
                rows=1,
                total_steps=self.settings.steps,
            )
            for rate in self.settings.learning_rates(self.generator.encoder.config.hidden_size)
        ]

    @property
    def _programs(self) -> Programs:
        steps = Steps(
            self.generator,
            self.discriminator,
            self.devices,
            fills_gaps=self.settings.training_samples == "gaps",
            has_masked_lm_loss=self.settings.masked_lm_weight > 0,
        )
        return compile_programs(steps)


def _stored(*learners: Learner) -> tuple[tuple[object, ...], ...]:
    """Both networks' weights and then their optimizers, in the order of a format-1 checkpoint."""
    return tuple(zip(*learners, strict=True))


def _record(progress: Progress, measures: dict[str, jax.Array]) -> None:
    line: Epoch = {name: float(value) for name, value in measures.items()}
    if not np.isfinite(list(measures.values())).all():
        raise TrainingError(
            f"The GAN's loss turned non-finite at step {progress.step + 1}. Lower its learning rates, "
            "and train again with --overwrite."
        )
    progress.step += 1
    progress.history.append(line)
