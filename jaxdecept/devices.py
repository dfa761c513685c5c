"""Compiling one function for the devices at hand: to share a batch, or to train models side by side."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jaxdecept.errors import ConfigError

AXIS = "devices"
KEPT_PROGRAMS = 16  # of each kind, for later models of the same shape

Parallel = Literal["jit", "pmap"]
Precision = Literal["auto", "float32", "bfloat16"]
Tuning = Literal["unsplit", "wide", "quick", "once"]
Tree = TypeVar("Tree")

# Options of the CPU's compiler. They change only the speed.
_ALWAYS: dict[str, object] = {"xla_cpu_prefer_vector_width": 512}
_TUNINGS: dict[Tuning, dict[str, object]] = {
    # Where each core has work of its own, sharing out every small loop as well only costs wake-ups.
    "unsplit": {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
    # XLA's other library of matrix products is faster on thousands of rows, and slower on few.
    "wide": {"xla_cpu_experimental_ynn_fusion_type": ""},
    # Small loops run as fast, and compile sooner.
    "quick": {"xla_backend_optimization_level": 1, "xla_cpu_enable_concurrency_optimized_scheduler": False},
    "once": {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False},
}
_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's Ampere
_SHARE_FOR_FEATURES = 0.25  # of an accelerator's memory, for one input
_CPU_BYTES_FOR_FEATURES = 128 << 20  # a CPU gains little by a second copy of larger ones


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def describe(count: int | None = None) -> str:
    """So many devices, or all, with their kind."""
    return f"{count or jax.device_count()} x {jax.devices()[0].device_kind}"


def cpu_options(*tunings: Tuning) -> dict[str, object] | None:
    """`compiler_options` for the CPU, without any that this XLA lacks; None on an accelerator."""
    if on_accelerator():
        return None
    wanted = _ALWAYS | {name: value for tuning in tunings for name, value in _TUNINGS[tuning].items()}
    return {name: value for name, value in wanted.items() if name in _known_options()}


@functools.cache
def _known_options() -> Collection[str]:
    def compiles(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    ours = {name: value for each in (_ALWAYS, *_TUNINGS.values()) for name, value in each.items()}
    return ours if compiles(ours) else [name for name, value in ours.items() if compiles({name: value})]


def compute_dtype(precision: Precision) -> DTypeLike:
    """The type of a model's arithmetic. "auto" is bfloat16 on an accelerator that has it."""
    if precision != "auto":
        return jnp.dtype(precision).type
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))  # "9.0", or AMD's "gfx942"
    major = capability.partition(".")[0]
    if not on_accelerator() or (major.isdigit() and int(major) < _FIRST_WITH_BFLOAT16):
        return jnp.float32
    return jnp.bfloat16


def bytes_for_features() -> int:
    """The size of the largest input that is kept on a device."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(_SHARE_FOR_FEATURES * limit) if limit else _CPU_BYTES_FOR_FEATURES


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, jax.errors.JaxRuntimeError):
        return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return isinstance(error, MemoryError)


def is_first_host() -> bool:
    return jax.process_index() == 0


def first_hosts_choice(choice: bool) -> bool:
    """The first host's value on every host. All hosts must call this."""
    return on_any_host(choice and is_first_host())


def on_any_host(fact: bool) -> bool:
    """All hosts must call this."""
    if jax.process_count() == 1:
        return fact
    from jax.experimental import multihost_utils

    return bool(multihost_utils.process_allgather(np.asarray(fact)).any())


def wait_for_hosts() -> None:
    first_hosts_choice(True)


class Devices:
    """The first `count` devices, which share each batch. By default they are all of them."""

    def __init__(self, parallel: Parallel = "jit", count: int | None = None) -> None:
        if count and not 1 <= count <= jax.device_count():
            raise ConfigError(f"JAX sees {describe()}, so {count} devices cannot be used. Ask for fewer.")
        self.parallel = parallel
        self.used = sorted(jax.devices(), key=lambda device: device.process_index)[: count or None]
        self.count = len(self.used)
        self.axis_name = AXIS if self.count > 1 else None
        self._mesh = Mesh(np.array(self.used), (AXIS,))
        self._local = [i for i, d in enumerate(self.used) if d.process_index == jax.process_index()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Devices) and (self.parallel, self.used) == (other.parallel, other.used)

    def __hash__(self) -> int:
        return hash((self.parallel, *self.used))

    def sum(self, tree: Tree) -> Tree:
        """Within a compiled function, the sum over the devices."""
        return jax.lax.psum(tree, AXIS) if self.axis_name else tree

    def gather(self, tree: Tree) -> Tree:
        """Within a compiled function, every device's value, on a new leading axis."""
        return jax.lax.all_gather(tree, AXIS) if self.axis_name else jax.tree.map(lambda x: x[None], tree)

    def index(self) -> jax.Array:
        """Within a compiled function, this device's number."""
        return jax.lax.axis_index(AXIS) if self.axis_name else jnp.int32(0)

    def replicate(self, tree: Tree) -> Tree:
        """Put a copy of the host arrays on every device. Every host passes the same values."""
        if self.parallel == "pmap" and jax.process_count() > 1:
            return tree  # here pmap takes host-local arrays, and places them itself
        return self._place(tree, PartitionSpec())

    def deal_out(self, tree: Tree) -> Tree:
        """Put each device's part of host arrays [devices, ...] on it, where they are needed often."""
        if self.parallel == "pmap" or jax.process_count() > 1:
            return tree  # here each call takes this host's part
        return self._place(tree, PartitionSpec(AXIS))

    def compile(self, function: Callable[..., Any], *tunings: Tuning, donate: bool = False) -> Any:
        """Compile `function(state, shared, shard)`, whose result must be the same on every device.

        The compiled form takes shards stacked on a leading axis, one for each device.
        With `donate`, it takes over the buffers of `state`.
        """
        function = in_full_precision(function)
        donated = (0,) if donate else ()
        if self.parallel == "pmap":
            mapped = jax.pmap(
                function, AXIS, in_axes=(None, None, 0), out_axes=None, devices=self.used,
                donate_argnums=donated,
            )  # fmt: skip
            return lambda state, shared, shards: mapped(state, shared, self._local_part(shards))

        @functools.wraps(function)
        def on_shard(state: Any, shared: Any, shards: Any) -> Any:
            return function(state, shared, jax.tree.map(lambda x: x[0], shards))

        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        sharded = self._on_each(on_shard, (whole, whole, split), whole)
        jitted = jax.jit(sharded, donate_argnums=donated, compiler_options=cpu_options(*tunings))
        if jax.process_count() == 1:
            return jitted
        sharding = NamedSharding(self._mesh, split)
        return lambda state, shared, shards: jitted(
            state, shared, jax.make_array_from_process_local_data(sharding, self._local_part(shards))
        )

    def compile_side_by_side(
        self, function: Callable[..., Any], *tunings: Tuning, donate: bool = False
    ) -> Any:
        """Compile `function(state, (own, common), shard)` of one model on one device, for several models.

        In the compiled form, all but `common` has a leading axis of models, which the devices divide.
        """

        @functools.wraps(function)
        def of_one_model(state: Any, shared: tuple[Any, Mapping[str, Any]], shards: Any) -> Any:
            return function(state, shared, jax.tree.map(lambda x: x[0], shards))

        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        mapped = jax.vmap(in_full_precision(of_one_model), (0, (0, None), 0))
        sharded = self._on_each(mapped, (split, (split, whole), split), split)
        return jax.jit(sharded, donate_argnums=(0,) if donate else (), compiler_options=cpu_options(*tunings))

    def _on_each(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        if self.count == 1:
            return function
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )

    def _place(self, tree: Tree, spec: PartitionSpec) -> Tree:
        if self.count == 1:
            return jax.device_put(tree)  # not committed, as results are, so that both find the same program
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree)

    def _local_part(self, shards: Tree) -> Tree:
        return jax.tree.map(lambda x: x[self._local[0] : self._local[-1] + 1], shards)


def in_full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """By default, a TPU multiplies float32 matrices in bfloat16, and a recent GPU in TF32."""

    @functools.wraps(function)
    def precise(*arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return precise
