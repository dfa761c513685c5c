"""Running one per-device function on every device of every host."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jaxdecept.errors import ConfigError

AXIS = "devices"
KEPT_PROGRAMS = 16  # of each kind, for later models of the same shape

Parallel = Literal["jit", "pmap"]
Precision = Literal["auto", "float32", "bfloat16"]


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def describe() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


@functools.cache
def cpu_options(**options: Any) -> dict[str, Any] | None:
    """`compiler_options` that change only the speed: None on an accelerator, or if XLA has renamed one."""
    if on_accelerator():
        return None
    options["xla_cpu_prefer_vector_width"] = 512
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return None
    return options


def compute_dtype(precision: Precision) -> DTypeLike:
    if precision == "auto":
        return jnp.bfloat16 if on_accelerator() else jnp.float32
    return jnp.dtype(precision).type


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Start `jax.distributed`, which fills in what is None where it knows the cluster."""
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except ValueError as error:
        raise ConfigError(
            f"The other hosts cannot be joined: {error} Give --coordinator, --processes and --process-id."
        ) from error


def is_first_host() -> bool:
    return jax.process_index() == 0


def first_hosts_choice(choice: bool) -> bool:
    """The first host's value on every host. All hosts must call this."""
    return on_any_host(choice and is_first_host())


def on_any_host(fact: bool) -> bool:
    """All hosts must call this."""
    if jax.process_count() == 1:
        return fact
    return bool(multihost_utils.process_allgather(np.asarray(fact)).any())


def wait_for_hosts() -> None:
    first_hosts_choice(True)


class Devices:
    """The devices that share each batch: by default, all of them."""

    def __init__(self, parallel: Parallel = "jit", count: int | None = None) -> None:
        self.parallel = parallel
        self.members = sorted(jax.devices(), key=lambda device: device.process_index)[:count]
        self.count = len(self.members)
        self._mesh = Mesh(np.array(self.members), (AXIS,))
        self._local = [i for i, d in enumerate(self.members) if d.process_index == jax.process_index()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Devices) and (self.parallel, self.members) == (other.parallel, other.members)

    def __hash__(self) -> int:
        return hash((self.parallel, *self.members))

    def replicate(self, tree: Any) -> Any:
        """Put a copy of the host arrays on every device. Every host passes the same values."""
        if self.parallel == "pmap" and jax.process_count() > 1:
            return tree  # here pmap takes host-local arrays, and places them itself
        everywhere = NamedSharding(self._mesh, PartitionSpec())
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(everywhere, np.asarray(x)), tree)

    def spread(
        self, function: Callable[[Any, Any, Any], Any], *, donate: bool = False, **options: Any
    ) -> Callable[..., Any]:
        """Compile `function(state, shared, shard)`, whose result must be the same on every device.

        The compiled form takes host shards stacked on a leading axis, one for each device.
        `function` may use collectives over `AXIS`. With `donate`, it takes over the buffers of `state`.
        `options` go to the CPU's compiler under `jit`.
        """
        donated = (0,) if donate else ()
        if self.parallel == "pmap":
            mapped = jax.pmap(
                function, AXIS, in_axes=(None, None, 0), out_axes=None, devices=self.members,
                donate_argnums=donated,
            )  # fmt: skip
            return lambda state, shared, shards: mapped(state, shared, self._local_part(shards))

        def on_shard(state: Any, shared: Any, shards: Any) -> Any:
            return function(state, shared, jax.tree.map(lambda x: x[0], shards))

        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        sharded = jax.shard_map(
            on_shard, mesh=self._mesh, in_specs=(whole, whole, split), out_specs=whole, check_vma=False
        )
        jitted = jax.jit(sharded, donate_argnums=donated, compiler_options=cpu_options(**options))
        if jax.process_count() == 1:
            return jitted
        sharding = NamedSharding(self._mesh, split)
        return lambda state, shared, shards: jitted(
            state, shared, jax.make_array_from_process_local_data(sharding, self._local_part(shards))
        )

    def _local_part(self, shards: Any) -> Any:
        return jax.tree.map(lambda x: x[self._local[0] : self._local[-1] + 1], shards)
