"""The compiled programs of training, as one device sees them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxdecept.batch import Batch, Logits, Weights, flat, nested
from jaxdecept.devices import KEPT_PROGRAMS, Devices, Tuning
from jaxdecept.engine.bundles import Bundles
from jaxdecept.engine.keys import random_key
from jaxdecept.engine.optimizers import OptimizerKind, Rates, make_optimizer
from jaxdecept.engine.packing import gather
from jaxdecept.engine.predict import head_logits

Features = Mapping[str, jax.Array | np.ndarray]  # the inputs that are on the device, by name


class Learnt(NamedTuple):
    """The weights that training changes."""

    params: Weights  # on the device, the small ones are in bundles
    statistics: Weights  # of batch norm


class Fixed(NamedTuple):
    """All that stays the same through one model's training. Other values need no new compilation."""

    weights: Weights  # frozen layers, scalers and dropout rates
    features: Features  # those that are this model's own, such as its word ids
    seed: ArrayLike
    rates: Rates
    class_weights: ArrayLike  # [2]
    auxiliary_weight: ArrayLike


class Chunk(NamedTuple):
    """Which steps one dispatch takes."""

    first: ArrayLike
    length: ArrayLike
    plateau_factor: ArrayLike


class Programs(NamedTuple):
    """Each is called as `(state, (own, features that the models share), plan)`."""

    start: Callable[..., optax.OptState]
    train: Callable[..., tuple[optax.OptState, Learnt, jax.Array]]
    predict: Callable[..., jax.Array]


def summed_loss(logits: Logits, batch: Batch, fixed: Fixed) -> jax.Array:
    """Cross-entropy over the real rows; with two heads, lambda * auxiliary + (1 - lambda) * main."""
    is_deceptive = batch.labels == 1

    def losses_of(head: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(head[:, 1] - head[:, 0], is_deceptive)

    losses = losses_of(logits.main)
    if logits.auxiliary is not None:
        losses = fixed.auxiliary_weight * losses_of(logits.auxiliary) + (1 - fixed.auxiliary_weight) * losses
    truthful_weight, deceptive_weight = jnp.asarray(fixed.class_weights)
    return jnp.where(batch.real, losses * jnp.where(is_deceptive, deceptive_weight, truthful_weight), 0).sum()


@functools.lru_cache(KEPT_PROGRAMS)
def compile_programs(
    module: nn.Module,
    kind: OptimizerKind,
    devices: Devices,
    tunings: tuple[Tuning, ...],
    *,
    side_by_side: bool,
) -> Programs:
    """With `side_by_side` the devices divide several models, and otherwise they share each batch of one."""
    sharing = Devices(count=1) if side_by_side else devices
    compiler = devices.compile_side_by_side if side_by_side else devices.compile

    def start(learnt: Learnt, shared: tuple[Fixed, Features], _: None) -> optax.OptState:
        return make_optimizer(kind, shared[0].rates, 0, 1).init(learnt.params)

    def train(
        state: tuple[optax.OptState, Learnt], shared: tuple[tuple[Fixed, Chunk], Features], plan: Batch
    ) -> tuple[optax.OptState, Learnt, jax.Array]:
        """The first `length` steps of a plan [steps, parts, ...], and each one's summed loss."""
        (fixed, chunk), common = shared

        def advance(at: jax.Array, carried: tuple[optax.OptState, Learnt, jax.Array]) -> Any:
            optimizer, learnt, losses = carried
            step = at + chunk.first
            parts = gather(jax.tree.map(lambda x: x[at], plan), {**common, **fixed.features})
            loss, grads, statistics = _gradients(module, kind.bundles, sharing, learnt, fixed, step, parts)
            transformation = make_optimizer(kind, fixed.rates, step, chunk.plateau_factor)
            mean = loss / jnp.maximum(sharing.sum(parts.real.sum()), 1)  # some optimizers follow it
            updates, optimizer = transformation.update(grads, optimizer, learnt.params, value=mean)
            params: Any = optax.apply_updates(learnt.params, updates)
            return optimizer, Learnt(params, statistics), losses.at[at].set(loss)

        return jax.lax.fori_loop(0, chunk.length, advance, (*state, jnp.zeros(len(plan.real))))

    def predict(learnt: Learnt, shared: tuple[Fixed, Features], plan: Batch) -> jax.Array:
        """[devices, B, heads, 2] for a plan of one step."""
        fixed, common = shared
        batch = gather(jax.tree.map(lambda x: x[0], plan), {**common, **fixed.features})
        variables = nested(kind.bundles.separate(learnt.params), learnt.statistics, fixed.weights)
        return sharing.gather(head_logits(module, variables, batch))

    return Programs(
        compiler(start, "once"), compiler(train, *tunings, donate=True), compiler(predict, *tunings)
    )


def _gradients(
    module: nn.Module,
    bundles: Bundles,
    devices: Devices,
    learnt: Learnt,
    fixed: Fixed,
    step: jax.Array,
    parts: Batch,
) -> tuple[jax.Array, Weights, Weights]:
    """The summed loss of all devices' parts, the gradient of its mean, and the new statistics.

    Dropout follows from the seed and the step's number, so neither chunks nor resuming change a result.
    """
    rows = jnp.maximum(devices.sum(parts.real.sum()), 1)
    count = len(parts.real)
    numbers = devices.index() * count + jnp.arange(count)
    step_key = jax.random.fold_in(random_key(fixed.seed), step)

    @functools.partial(jax.value_and_grad, has_aux=True)
    def mean_loss(params: Weights, statistics: Weights, batch: Batch, number: jax.Array) -> Any:
        key = jax.random.fold_in(step_key, number) if devices.count * count > 1 else step_key
        logits, changed = module.apply(
            nested(bundles.separate(params), statistics, fixed.weights), batch, train=True,
            axis_name=devices.axis_name, rngs={"dropout": key}, mutable=["batch_stats"],
        )  # fmt: skip
        return summed_loss(logits, batch, fixed) / rows, flat(changed)

    def add_part(totals: tuple[Any, Weights], part: tuple[Batch, jax.Array]) -> tuple[Any, None]:
        (loss, statistics), grads = mean_loss(learnt.params, totals[1], *part)
        return (jax.tree.map(jnp.add, totals[0], (loss, grads)), statistics), None

    if count == 1:
        (loss, statistics), grads = mean_loss(*learnt, *jax.tree.map(lambda x: x[0], (parts, numbers)))
    else:
        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, learnt.params)
        ((loss, grads), statistics), _ = jax.lax.scan(add_part, (zeros, learnt.statistics), (parts, numbers))
    loss, grads = devices.sum((loss, grads))
    return loss * rows, grads, statistics
