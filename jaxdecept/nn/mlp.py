"""A stack of dense layers."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.errors import ConfigError
from jaxdecept.nn.dropout import Dropout
from jaxdecept.nn.normalization import MaskedBatchNorm
from jaxdecept.settings import PositiveCount, Rate


@dataclass(frozen=True)
class MLPSettings:
    """`batch_norm` and `dropout` take one value for all layers, or one for each.

    There are so many `layers` of one `width` and `activation`. Raises `ConfigError` for a list of another
    length.
    """

    layers: PositiveCount = 2
    width: PositiveCount = 256
    activation: Literal["relu", "tanh", "sigmoid", "elu", "silu"] = "relu"
    batch_norm: bool | tuple[bool, ...] = True
    dropout: Rate | tuple[Rate, ...] = 0.3

    def __post_init__(self) -> None:
        for name, value in ("batch_norm", self.batch_norm), ("dropout", self.dropout):
            if isinstance(value, tuple) and len(value) != self.layers:
                raise ConfigError(
                    f"{name} lists {len(value)} values for {self.layers} layers. Give one, or one per layer."
                )


class MLP(nn.Module):
    """x [B, F] to [B, width]. Each layer is dense, activation, batch norm, dropout.

    `settings` give the layers, and `dtype` is that of the arithmetic. Batch norm counts the `real` [B] rows
    alone.
    """

    settings: MLPSettings = MLPSettings()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        real: jax.Array | None = None,
        *,
        train: bool = False,
        axis_name: str | None = None,
    ) -> jax.Array:
        settings = self.settings
        real = jnp.ones(x.shape[0], bool) if real is None else real
        normed = np.broadcast_to(settings.batch_norm, settings.layers)
        rates = (
            settings.dropout
            if isinstance(settings.dropout, tuple | list)
            else [settings.dropout] * len(normed)
        )
        uniform = nn.initializers.lecun_uniform()
        for layer in range(settings.layers):
            x = nn.Dense(settings.width, dtype=self.dtype, kernel_init=uniform, name=f"dense_{layer}")(x)
            x = getattr(jax.nn, settings.activation)(x)
            if normed[layer]:
                x = MaskedBatchNorm(name=f"norm_{layer}")(x, real, train=train, axis_name=axis_name)
            x = Dropout(rates[layer], name=f"dropout_{layer}")(x, train=train)
        return x
