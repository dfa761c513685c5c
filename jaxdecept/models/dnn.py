"""The branch that reads one vector of acoustic statistics per row."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxdecept.batch import Batch
from jaxdecept.nn.mlp import MLP, MLPSettings
from jaxdecept.nn.normalization import Standardize


class AcousticDNN(nn.Module):
    """Vectors [B, F], standardised by the "scaler" collection, through dense layers to [B, width].

    `settings` are those of the layers, and `dtype` is that of the arithmetic. It is called as `(batch, *,
    train=False, axis_name=None)`.
    """

    settings: MLPSettings = MLPSettings()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, batch: Batch, *, train: bool = False, axis_name: str | None = None) -> jax.Array:
        x = jnp.where(batch.real[:, None], Standardize(name="standardize")(batch.acoustic, batch.real), 0)
        return MLP(self.settings, self.dtype, name="mlp")(x, batch.real, train=train, axis_name=axis_name)
