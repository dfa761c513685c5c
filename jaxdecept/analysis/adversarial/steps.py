"""The GAN's compiled programs, as one device sees them: a step of each network, and sampling."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.batch import Array, Batch, Logits, Weights, nested
from jaxdecept.devices import KEPT_PROGRAMS, Devices
from jaxdecept.engine.bundles import Bundles
from jaxdecept.engine.keys import random_key
from jaxdecept.engine.optimizers import OptimizerKind, Rates, make_optimizer

_WHOLE, _SEEDS, _DRAWS, _DROPOUT, _SAMPLING = range(5)  # streams of random keys
_WORDS = "params/branch/encoder/embedder/words"  # the discriminator's
_ADAM = OptimizerKind(
    "adam", has_l2=False, clips=True, decayed=frozenset(), pretrained=frozenset(), bundles=Bundles()
)


class Learner(NamedTuple):
    """One of the two networks, while it trains."""

    weights: Weights
    optimizer: optax.OptState


class Moment(NamedTuple):
    """Which step of which GAN this is. Every random choice follows from it."""

    seed: ArrayLike
    label: ArrayLike
    step: ArrayLike


class LossWeights(NamedTuple):
    adversarial: float
    masked_lm: float


class Crops(NamedTuple):
    """Real text for one step."""

    slots: Array  # [B] each row's number in the batch, or -1 for filler
    ids: Array  # [B, length]
    gaps: Array  # [B, length] true where the generator sees a mask


class Programs(NamedTuple):
    """The compiled forms of the methods of `Steps` that have these names."""

    start: Callable[..., Learner]
    train_generator: Callable[..., tuple[Learner, jax.Array, dict[str, jax.Array]]]
    train_discriminator: Callable[..., tuple[Learner, jax.Array]]
    sample: Callable[..., tuple[jax.Array, jax.Array]]


@dataclass(frozen=True)
class Steps:
    """All that is compiled in. For the samples of a class, the discriminator's logit of it means "real"."""

    generator: Generator
    discriminator: nn.Module
    devices: Devices
    fills_gaps: bool  # or else it trains on whole samples
    has_masked_lm_loss: bool

    def start(self, weights: Weights, rates: Rates, slots: jax.Array) -> Learner:
        """With a copy of the weights, since each step takes over their buffers."""
        return Learner(jax.tree.map(jnp.copy, weights), make_optimizer(_ADAM, rates, 0, 1).init(weights))

    def train_generator(
        self, learner: Learner, shared: tuple[Weights, Moment, Rates, LossWeights], crops: Crops
    ) -> tuple[Learner, jax.Array, dict[str, jax.Array]]:
        """The generator after a step, the ids [devices, B, length] that it wrote, and what was measured."""
        discriminator, moment, rates, loss_weights = shared
        generator = self.generator
        real = crops.slots >= 0
        masked = jnp.where(crops.gaps, generator.mask_id, crops.ids)
        gapped = generator.seeded(masked, _keys(moment, _SEEDS, crops.slots))

        def loss(weights: Weights) -> tuple[jax.Array, tuple[jax.Array, dict[str, jax.Array]]]:
            gap_scores = generator.scores(weights, gapped)  # XLA drops this pass if nothing reads it
            if self.fills_gaps:
                scores = gap_scores
                drawn = generator.draw(jax.lax.stop_gradient(scores), _keys(moment, _DRAWS, crops.slots))
                ids = jnp.where(crops.gaps, drawn, crops.ids)
                written = crops.gaps
            else:
                ids, last_inputs = generator.sample(learner.weights, _keys(moment, _WHOLE, crops.slots))
                scores = generator.scores(weights, last_inputs)
                written = jnp.ones_like(crops.gaps)
            vectors = generator.word_vectors(ids, scores, written, discriminator[_WORDS])
            realness = self.realness(discriminator, vectors, moment.label)
            measures = {
                "generator_loss": self._mean(jax.nn.softplus(-realness), real),
                "fooled": self._mean(realness > 0, real),
            }
            total = loss_weights.adversarial * measures["generator_loss"]
            if self.has_masked_lm_loss:
                losses = generator.cross_entropy(gap_scores, crops.ids)
                measures["masked_lm_loss"] = self._mean(losses, crops.gaps & real[:, None])
                total += loss_weights.masked_lm * measures["masked_lm_loss"]
            return total, (ids, measures)

        grads, (ids, measures) = jax.grad(loss, has_aux=True)(learner.weights)
        learner = self._descend(learner, grads, rates, moment)
        return learner, self.devices.gather(ids), self.devices.sum(measures)

    def train_discriminator(
        self, learner: Learner, shared: tuple[Moment, Rates], shard: tuple[Crops, jax.Array]
    ) -> tuple[Learner, jax.Array]:
        """The discriminator after a step on real crops against the generator's ids, and its loss."""
        moment, rates = shared
        crops, generated = shard
        inputs = self.generator.framed(jnp.concatenate([crops.ids, generated]))
        dropout = _keys(moment, _DROPOUT, self.devices.index()[None])[0]

        def loss(weights: Weights) -> jax.Array:
            of_real, of_generated = jnp.split(self.realness(weights, inputs, moment.label, dropout), 2)
            return self._mean(jax.nn.softplus(-of_real) + jax.nn.softplus(of_generated), crops.slots >= 0) / 2

        value, grads = jax.value_and_grad(loss)(learner.weights)
        return self._descend(learner, grads, rates, moment), self.devices.sum(value)

    def sample(
        self, weights: tuple[Weights, Weights], moment: Moment, slots: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Ids [devices, B, length], and the probability that the discriminator gives each of being real."""
        generator, discriminator = weights
        ids = self.generator.sample(generator, _keys(moment, _SAMPLING, slots)).ids
        realness = self.realness(discriminator, self.generator.framed(ids), moment.label)
        return self.devices.gather((ids, jax.nn.sigmoid(realness)))

    def realness(
        self, weights: Weights, inputs: jax.Array, label: ArrayLike, dropout: jax.Array | None = None
    ) -> jax.Array:
        """[B] the discriminator's log odds that framed ids or word vectors are real text of the class."""
        batch = Batch.from_padded(sequences=inputs, lengths=jnp.full(len(inputs), inputs.shape[1]))
        rngs = None if dropout is None else {"dropout": dropout}
        logits = self.discriminator.apply(nested(weights), batch, train=dropout is not None, rngs=rngs)
        truthful, deceptive = cast(Logits, logits).main.T
        return jnp.where(label == 1, deceptive - truthful, truthful - deceptive)

    def _mean(self, values: jax.Array, counted: Array) -> jax.Array:
        """This device's part of the mean over all devices."""
        return jnp.where(counted, values, 0).sum() / self.devices.sum(counted.sum())

    def _descend(self, learner: Learner, grads: Weights, rates: Rates, moment: Moment) -> Learner:
        adam = make_optimizer(_ADAM, rates, moment.step, 1)
        updates, optimizer = adam.update(self.devices.sum(grads), learner.optimizer, learner.weights)
        return Learner(cast(Weights, optax.apply_updates(learner.weights, updates)), optimizer)


def _keys(moment: Moment, stream: int, slots: Array) -> jax.Array:
    """[B] keys, which do not depend on how the slots are shared among devices."""
    key = functools.reduce(jax.random.fold_in, (stream, moment.label, moment.step), random_key(moment.seed))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, slots)


@functools.lru_cache(KEPT_PROGRAMS)
def compile_programs(steps: Steps) -> Programs:
    """Both classes, and other seeds and rates, share these."""
    devices = steps.devices
    return Programs(
        devices.compile(steps.start, "once"),
        devices.compile(steps.train_generator, donate=True),
        devices.compile(steps.train_discriminator, donate=True),
        devices.compile(steps.sample),
    )
