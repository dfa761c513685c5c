"""Dropout rates that a module reads from its variables, so that one compiled program serves them all."""

import flax.linen as nn
import jax

RATES = "rates"


def adjusted_rate(module: nn.Module, field: float | jax.Array) -> float | jax.Array:
    """The module's variable `rate` in the `RATES` collection where it has one, and otherwise `field`."""
    return module.get_variable(RATES, "rate", field)
