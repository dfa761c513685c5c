"""The update and its schedule, from Optax. Every rate is an argument of the compiled step."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxdecept.batch import Weights
from jaxdecept.engine.bundles import Bundles
from jaxdecept.engine.settings import TrainSettings


class OptimizerKind(NamedTuple):
    """What is compiled into the update."""

    optimizer: str | optax.GradientTransformation  # "adam", "sgd", or one that sets its own rates
    has_l2: bool
    clips: bool
    decayed: frozenset[str]  # the paths that decay and L2 reach
    pretrained: frozenset[str]  # the paths that learn at the encoder's rate
    bundles: Bundles


class Rates(NamedTuple):
    learning_rate: ArrayLike
    encoder_learning_rate: ArrayLike
    weight_decay: ArrayLike
    l2: ArrayLike  # per training row
    clip_norm: ArrayLike
    warmup_steps: ArrayLike
    total_steps: ArrayLike
    final_share: ArrayLike  # of the learning rate, after the last step

    @classmethod
    def of(cls, settings: TrainSettings, *, rows: int, total_steps: int) -> Self:
        rates = cls(
            learning_rate=settings.learning_rate,
            encoder_learning_rate=settings.encoder_learning_rate,
            weight_decay=settings.weight_decay,
            l2=settings.l2 / rows,
            clip_norm=settings.clip_norm,
            warmup_steps=int(settings.warmup * total_steps),
            total_steps=total_steps,
            final_share=0 if settings.schedule == "linear" else 1,
        )
        return jax.tree.map(np.float32, rates)


def scheduled_share(rates: Rates, step: ArrayLike) -> jax.Array:
    """The share of the learning rate at `step`, from warm-up and linear decay."""
    # Optax needs a schedule's length before compiling, so each runs from 0 to 1.
    rising = optax.linear_schedule(0.0, 1.0, 1)((step + 1) / jnp.maximum(rates.warmup_steps, 1))
    elapsed = jnp.subtract(step, rates.warmup_steps) / jnp.subtract(rates.total_steps, rates.warmup_steps)
    return jnp.asarray(rising * optax.linear_schedule(1.0, rates.final_share, 1)(elapsed))


def make_optimizer(
    kind: OptimizerKind, rates: Rates, step: ArrayLike, plateau_factor: ArrayLike
) -> optax.GradientTransformationExtraArgs:
    """The update at one step. Its state has the same names at every step."""

    def among(paths: frozenset[str], *, inside: bool = True) -> Callable[[Weights], dict[str, bool]]:
        return lambda params: {path: (path in paths) == inside for path in params}

    def decay(rate: ArrayLike) -> optax.GradientTransformation:
        return optax.masked(optax.add_decayed_weights(rate), among(kind.decayed))

    stages = {}
    if kind.has_l2:
        stages["l2"] = decay(2 * rates.l2)
    if not isinstance(kind.optimizer, str):
        return optax.named_chain(*stages.items(), ("given", kind.optimizer))
    if kind.clips:
        stages["clip"] = optax.clip_by_global_norm(rates.clip_norm)
    if kind.optimizer == "adam":
        stages["adam"] = optax.scale_by_adam()
    stages["decay"] = decay(rates.weight_decay)
    share = plateau_factor * scheduled_share(rates, step)
    stages["rate"] = optax.masked(
        optax.scale(-share * rates.learning_rate), among(kind.pretrained, inside=False)
    )
    stages["encoder_rate"] = optax.masked(
        optax.scale(-share * rates.encoder_learning_rate), among(kind.pretrained)
    )
    return optax.named_chain(*stages.items())
