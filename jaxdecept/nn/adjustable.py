"""Settings that a module reads from its variables, so that one compiled program serves all their values.

`"rates"` holds dropout rates, and `"sizes"` the number of units in use. A module whose variables hold no
value for it uses its own field. To get the fields as variables, name the collection in `mutable`:

    variables = module.init(key, x, mutable=["params", "batch_stats", RATES, SIZES])
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

RATES = "rates"
SIZES = "sizes"


def adjustable(module: nn.Module, collection: str, name: str, field: float | jax.Array) -> float | jax.Array:
    """The module's variable `name` in `collection` where it has one, and otherwise `field`."""
    if module.has_variable(collection, name):
        return module.get_variable(collection, name)
    # A plain `init` may write every collection, even one that nobody names.
    if module.is_mutable_collection(collection) and not module.is_mutable_collection("unnamed"):
        module.put_variable(collection, name, jnp.asarray(field, jnp.result_type(field)))
    return field
