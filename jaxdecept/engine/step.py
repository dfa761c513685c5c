"""One update, as one device sees it."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdecept.batch import Batch, Logits
from jaxdecept.devices import AXIS, KEPT_PROGRAMS, Devices
from jaxdecept.engine.rates import with_rates
from jaxdecept.engine.weights import Weights, flat, nested


class State(NamedTuple):
    """All that an update changes."""

    params: Weights
    statistics: Weights  # of batch norm
    optimizer: optax.OptState


class Objective(NamedTuple):
    """Numbers that enter the step as arguments, so that other values need no new compilation."""

    class_weights: Any  # [2]
    auxiliary_weight: Any
    l2: Any  # per training row
    dropout_rates: Any  # from `take_rates`


class Recipe(NamedTuple):
    """The settings that are compiled into the step."""

    optimizer: str
    clip_norm: float = 0.0
    weight_decay: float = 0.0
    has_l2: bool = False


class Moment(NamedTuple):
    """What differs from step to step, besides the batch."""

    step: Any
    learning_rate: Any
    encoder_learning_rate: Any


class Fixed(NamedTuple):
    """All that stays the same through a run."""

    weights: Weights  # frozen layers and scalers
    objective: Objective
    seed: Any


def summed_loss(logits: Logits, batch: Batch, objective: Objective) -> jax.Array:
    """Cross-entropy over the real rows; with two heads, lambda * auxiliary + (1 - lambda) * main."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits.main, batch.labels)
    if logits.auxiliary is not None:
        auxiliary = optax.softmax_cross_entropy_with_integer_labels(logits.auxiliary, batch.labels)
        losses = objective.auxiliary_weight * auxiliary + (1 - objective.auxiliary_weight) * losses
    return jnp.where(batch.real, losses * objective.class_weights[batch.labels], 0).sum()


def make_optimizer(recipe: Recipe) -> optax.GradientTransformation:
    """The direction of an update. The step scales it by the learning rates."""
    stages = [optax.clip_by_global_norm(recipe.clip_norm)] if recipe.clip_norm else []
    if recipe.optimizer == "adam":
        stages.append(optax.scale_by_adam())
    if recipe.weight_decay:
        stages.append(optax.add_decayed_weights(recipe.weight_decay, mask=_matrices))
    return optax.chain(*stages, optax.identity())


def fresh_optimizer(recipe: Recipe, params: Any) -> optax.OptState:
    """The optimizer's first state, as host arrays. Every stage starts from zeros."""
    shapes = jax.eval_shape(make_optimizer(recipe).init, params)
    return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)


@functools.lru_cache(KEPT_PROGRAMS)
def compiled_step(
    module: nn.Module, recipe: Recipe, pretrained: frozenset[str], devices: Devices
) -> Callable[..., tuple[State, jax.Array]]:
    return devices.spread(make_step(module, recipe, pretrained), donate=True)


def _matrices(params: Any) -> dict[str, bool]:
    """Decay and L2 spare biases and normalisation."""
    return {path: x.ndim > 1 for path, x in params.items()}


def make_step(
    module: nn.Module, recipe: Recipe, pretrained: Collection[str] = ()
) -> Callable[[State, tuple[Fixed, Moment], Batch], tuple[State, jax.Array]]:
    """A function for `Devices.spread` that gives the new state and the batch's summed loss.

    `module` is from `take_rates`. The batch has a leading axis of parts, whose gradients add up.
    `pretrained` lists the paths that learn at the encoder's rate.
    """
    optimizer = make_optimizer(recipe)

    def step(state: State, shared: tuple[Fixed, Moment], parts: Batch) -> tuple[State, jax.Array]:
        fixed, moment = shared
        rows = jax.lax.psum(parts.real.sum(), AXIS)
        key = jax.random.fold_in(jax.random.key(fixed.seed), moment.step)
        keys = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)), len(parts.real))

        def mean_loss(params: Weights, statistics: Weights, batch: Batch, key: jax.Array) -> tuple[Any, Any]:
            logits, changed = with_rates(module, fixed.objective.dropout_rates).apply(
                nested(params, statistics, fixed.weights), batch, train=True, axis_name=AXIS,
                rngs={"dropout": key}, mutable=["batch_stats"],
            )  # fmt: skip
            return summed_loss(logits, batch, fixed.objective) / rows, flat(changed)

        gradient = jax.value_and_grad(mean_loss, has_aux=True)

        def add_part(totals: tuple[Any, Weights], part: tuple[Batch, jax.Array]) -> tuple[Any, None]:
            (loss, statistics), grads = gradient(state.params, totals[1], *part)
            return (jax.tree.map(jnp.add, totals[0], (loss, grads)), statistics), None

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, state.params)
        (sums, statistics), _ = jax.lax.scan(add_part, (zeros, state.statistics), (parts, keys))
        loss, grads = jax.lax.psum(sums, AXIS) if jax.lax.axis_size(AXIS) > 1 else sums
        if recipe.has_l2:
            for path, penalised in _matrices(state.params).items():
                grads[path] += penalised * 2 * fixed.objective.l2 * state.params[path]
        directions, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
        params = {
            path: x
            - (moment.encoder_learning_rate if path in pretrained else moment.learning_rate)
            * directions[path]
            for path, x in state.params.items()
        }
        return State(params, statistics, optimizer_state), loss * rows

    return step
