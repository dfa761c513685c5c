"""Training a generator and a discriminator against each other, on the engine's devices."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from tqdm.auto import tqdm

from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.batch import Batch
from jaxdecept.devices import KEPT_PROGRAMS, Devices, on_any_host
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.interrupts import held_signals
from jaxdecept.engine.plan import into_batches
from jaxdecept.engine.schedule import Progress
from jaxdecept.errors import TrainingError
from jaxdecept.settings import NonNegative, Positive, PositiveCount

log = logging.getLogger(__name__)

_TRAINING, _SAMPLING = 0, 1  # streams of random keys
_SAMPLES_AT_ONCE = 40  # per device
_MEASURES = "generator_loss", "discriminator_loss", "fooled"


@dataclass(frozen=True)
class GanSettings:
    steps: PositiveCount = 200  # for each class
    batch_size: PositiveCount = 8  # generated samples per step, over all devices; as many real ones join them
    length: PositiveCount = 48  # word pieces
    top_k: PositiveCount = 100
    generator_learning_rate: Positive = 1e-5  # at 1e-4, BERT-base collapses to one token
    discriminator_learning_rate: NonNegative = 1e-5
    samples: PositiveCount = 40  # written for each class, before training and after
    checkpoint_seconds: NonNegative = 60.0
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0


class Pair(NamedTuple):
    generator: Any
    discriminator: Any


@dataclass(frozen=True)
class Adversaries:
    """The discriminator is a classifier. For the samples of a class, that class's logit means "real"."""

    generator: Generator
    discriminator: nn.Module
    devices: Devices
    settings: GanSettings

    def train(
        self, params: Pair, label: int, texts: Sequence[np.ndarray], checkpoints: Checkpoints
    ) -> tuple[Pair, Progress]:
        """From host arrays to host arrays. Real samples are crops of `texts`, which are ids with no frame."""
        settings = self.settings
        progress = Progress()
        slots = self._slots(np.arange(settings.batch_size))
        state = self._programs.start(self.devices.replicate(params), None, slots)
        if checkpoints.step is not None:
            restored, progress = checkpoints.restore(state)
            state = self.devices.replicate(restored)
        rates = Pair(settings.generator_learning_rate, settings.discriminator_learning_rate)
        steps = range(progress.step, settings.steps)
        with held_signals() as signals:
            for step in tqdm(steps, "GAN", settings.steps, initial=steps.start, leave=False, disable=None):
                crops = self.crops(texts, np.random.default_rng([settings.seed, label, step]))
                shared = np.uint32(label), np.uint32(step), rates
                state, measures = self._programs.update(state, shared, (slots, crops[slots]))
                if not np.isfinite(measures).all():
                    raise TrainingError(
                        f"The GAN's loss turned non-finite at step {step + 1}. Lower its learning rates, "
                        "and train again with --overwrite."
                    )
                progress.step += 1
                progress.history.append(dict(zip(_MEASURES, measures.tolist(), strict=True)))
                stopping = on_any_host(bool(signals))
                if stopping or checkpoints.is_due():
                    checkpoints.save(jax.device_get(state), progress)
                if stopping:
                    log.info("Saved step %d", progress.step)
                    raise KeyboardInterrupt
        return jax.device_get(state[0]), progress

    def crops(self, texts: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
        """[batch size, length] from texts that are at least that long."""
        length, chosen = self.settings.length, random.integers(len(texts), size=self.settings.batch_size)
        starts = random.integers([len(texts[index]) - length + 1 for index in chosen])
        return np.stack(
            [texts[index][start : start + length] for index, start in zip(chosen, starts, strict=True)]
        )

    def sample(self, params: Pair, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Ids [samples, length], and the probability that the discriminator gives each of being real."""
        count = self.settings.samples
        placed = self.devices.replicate(params)
        batches = math.ceil(count / (_SAMPLES_AT_ONCE * self.devices.count))
        size = math.ceil(count / batches)
        parts = []
        for slots in map(self._slots, into_batches(np.arange(count), size)):
            ids, p_real = jax.device_get(self._programs.sample(placed, np.uint32(label), slots))
            parts.append((ids[slots >= 0], p_real[slots >= 0]))
        ids, p_real = map(np.concatenate, zip(*parts, strict=True))
        return ids, p_real

    def _slots(self, numbers: np.ndarray) -> np.ndarray:
        """[devices, B] the numbers in order, with -1 for filler."""
        return np.pad(numbers, (0, -len(numbers) % self.devices.count), constant_values=-1).reshape(
            self.devices.count, -1
        )

    def _key(self, *path: Any) -> jax.Array:
        return functools.reduce(jax.random.fold_in, path, jax.random.key(self.settings.seed))

    def _logits(self, params: Any, inputs: jax.Array, dropout: jax.Array | None = None) -> jax.Array:
        batch = Batch.from_padded(sequences=inputs, lengths=jnp.full(len(inputs), inputs.shape[1]))
        rngs = None if dropout is None else {"dropout": dropout}
        logits: Any = self.discriminator.apply(
            {"params": params}, batch, train=dropout is not None, rngs=rngs
        )
        return logits.main

    def _sample(self, params: Pair, label: jax.Array, slots: jax.Array) -> Any:
        keys = jax.vmap(lambda slot: self._key(_SAMPLING, label, slot))(slots)
        ids = self.generator.sample(params.generator, keys).ids
        p_real = jax.nn.softmax(self._logits(params.discriminator, self.generator.framed(ids)))[:, label]
        return self.devices.gather((ids, p_real))

    def _start(self, params: Pair, _: None, slots: jax.Array) -> tuple[Pair, Pair]:
        states = (_optimizer(0.0).init(own) for own in params)
        return jax.tree.map(jnp.copy, params), Pair(*states)  # each step takes over these buffers

    @property
    def _programs(self) -> "_Programs":
        """Only some settings are compiled in."""
        settings = GanSettings(batch_size=self.settings.batch_size, seed=self.settings.seed)
        return _compile(dataclasses.replace(self, settings=settings))

    def _update(
        self, state: tuple[Pair, Pair], shared: tuple[jax.Array, jax.Array, Pair], shard: Any
    ) -> tuple[Any, jax.Array]:
        params, optimizer_states = state
        label, step, rates = shared
        slots, crops = shard
        generator = self.generator
        settings = self.settings
        samples = generator.sample(
            params.generator, jax.vmap(lambda s: self._key(_TRAINING, label, step, s))(slots)
        )

        def mean(values: jax.Array) -> jax.Array:
            return jnp.where(slots >= 0, values, 0).sum() / settings.batch_size

        def generator_loss(own: Any) -> tuple[jax.Array, jax.Array]:
            table = params.discriminator["branch"]["encoder"]["embedder"]["words"]
            logits = self._logits(params.discriminator, generator.word_vectors(own, samples, table))
            return mean(-jax.nn.log_softmax(logits)[:, label]), mean(logits.argmax(1) == label)

        def discriminator_loss(own: Any) -> jax.Array:
            dropout = jax.random.fold_in(self._key(_TRAINING, label, step), ~self.devices.index())
            logits = self._logits(own, generator.framed(jnp.concatenate([crops, samples.ids])), dropout)
            real, generated = jnp.split(-jax.nn.log_softmax(logits), 2)
            return mean(real[:, label] + generated[:, 1 - label]) / 2

        (loss, fooled), generator_grads = jax.value_and_grad(generator_loss, has_aux=True)(params.generator)
        other_loss, discriminator_grads = jax.value_and_grad(discriminator_loss)(params.discriminator)
        grads = self.devices.sum(Pair(generator_grads, discriminator_grads))
        new_params = []
        new_states = []
        for rate, own, own_grads, own_state in zip(rates, params, grads, optimizer_states, strict=True):
            updates, new_state = _optimizer(rate).update(own_grads, own_state)
            new_params.append(optax.apply_updates(own, updates))
            new_states.append(new_state)
        return (Pair(*new_params), Pair(*new_states)), self.devices.sum(jnp.stack([loss, other_loss, fooled]))


def _optimizer(rate: float | jax.Array) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


class _Programs(NamedTuple):
    start: Callable[..., tuple[Pair, Pair]]
    update: Callable[..., tuple[tuple[Pair, Pair], jax.Array]]
    sample: Callable[..., tuple[jax.Array, jax.Array]]


@functools.lru_cache(KEPT_PROGRAMS)
def _compile(adversaries: Adversaries) -> _Programs:
    devices = adversaries.devices
    return _Programs(
        devices.compile(adversaries._start, "once"),
        devices.compile(adversaries._update, donate=True),
        devices.compile(adversaries._sample),
    )
