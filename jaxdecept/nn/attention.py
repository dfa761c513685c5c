"""Multi-head self-attention within the sequences of packed lanes.

B is lanes, T tokens in a lane, H heads and d the size of a head. In `segments` [B, T], 0 is padding and
each run of one positive value is a sequence. Padding reads the sequence before it, as in transformers,
and no sequence reads padding.

The three ways to attend agree but for their dropout masks. Each maps `qkv` [B, T, 3, H, d] to [B, T, H, d].
With a `reach`, a token sees only so many tokens to each side. It may be traced, and so differ between the
layers of one scan.
"""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from jaxdecept.nn.dropout import dropout
from jaxdecept.nn.linear import PRODUCT, Linear
from jaxdecept.nn.rotary import rotate

_QUERY_BLOCK = 64
_WINDOW_WIDTHS = (192, 256, 384, 512, 1024, 2048, 4096)  # few, because each that fits a lane is compiled
_LONGEST_WHOLE_LANE = 2048  # past this, the scores of all pairs would fill an accelerator's memory

# Recomputing a block's weights in the cache is faster than storing them for the backward pass.
_recomputed = functools.partial(jax.checkpoint, prevent_cse=False)


def sequence_starts(segments: jax.Array) -> jax.Array:
    """For each token, the index at which the latest sequence began, or 0. [B, T] -> [B, T]."""
    begins = (segments > 0) & (segments != jnp.roll(segments, 1, axis=-1))
    return jax.lax.cummax(jnp.where(begins, jnp.arange(segments.shape[-1]), 0), axis=segments.ndim - 1)


def _groups(segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each token's group as a query and as a key: a query sees the keys of its own group."""
    starts = sequence_starts(segments)
    # Padding that opens a lane sees its own first token, so that no softmax is empty.
    return starts, jnp.where(segments > 0, starts, -1).at[..., 0].set(0)


def _visible(query_groups: jax.Array, key_groups: jax.Array) -> jax.Array:
    """[..., Q] and [..., K] -> a mask [..., 1, Q, K] for all heads."""
    return query_groups[..., None, :, None] == key_groups[..., None, None, :]


def _near(query_places: jax.Array, key_places: jax.Array, reach: jax.Array) -> jax.Array:
    """[Q] and [K] -> a mask [Q, K]."""
    return jnp.abs(query_places[:, None] - key_places) <= reach


def _by_head(qkv: jax.Array) -> tuple[jax.Array, ...]:
    """[..., T, 3, H, d] -> queries, keys and values [..., H, T, d]."""
    return tuple(part.swapaxes(-2, -3) for part in jnp.unstack(qkv, axis=-3))


def _attend(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    visible: jax.Array,
    rng: jax.Array | None,
    rate: float,
) -> jax.Array:
    """Queries [..., H, Q, d], keys and values [..., H, K, d] -> [..., Q, H, d], by a float32 softmax."""
    queries *= queries.shape[-1] ** -0.5
    scores = jnp.einsum("...qd,...kd->...qk", queries, keys, preferred_element_type=jnp.float32)
    scores += jnp.where(visible, 0, jnp.float32(-1e30))  # XLA fuses a sum into the product, but not a choice
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    total = weights.sum(-1, keepdims=True)
    if rng is not None:
        weights = dropout(rng, weights, rate)
    mixed = jnp.matmul(weights.astype(values.dtype), values, preferred_element_type=jnp.float32)
    return (mixed / total).astype(values.dtype).swapaxes(-2, -3)  # dividing last touches d numbers, not K


def whole_attention(
    qkv: jax.Array, segments: jax.Array, rng: jax.Array | None, rate: float, reach: jax.Array | None = None
) -> jax.Array:
    """Score every pair of tokens at once: for accelerators, and for short lanes."""
    queries, keys, values = _by_head(qkv)
    visible = _visible(*_groups(segments))
    if reach is not None:
        places = jnp.arange(segments.shape[1])
        visible &= _near(places, places, reach)
    return _attend(queries, keys, values, visible, rng, rate)


@functools.partial(jax.jit, static_argnames="rate")  # traced once for all layers
def windowed_attention(
    qkv: jax.Array, segments: jax.Array, rng: jax.Array | None, rate: float, reach: jax.Array | None = None
) -> jax.Array:
    """For CPUs and very long lanes: score each block of queries against only the keys that it can see."""
    lanes, length = segments.shape
    blocks = math.ceil(length / _QUERY_BLOCK)
    padding = [(0, 0), (0, blocks * _QUERY_BLOCK - length)]
    qkv = jnp.pad(qkv, padding + [(0, 0)] * 3)
    rngs = None if rng is None else jax.random.split(rng, (lanes, blocks))
    attend_lane = _recomputed(lambda lane: _attend_lane(*lane, rate=rate, reach=reach))
    return jax.lax.map(attend_lane, (qkv, *_groups(jnp.pad(segments, padding)), rngs))[:, :length]


def _attend_lane(
    qkv: jax.Array,
    query_groups: jax.Array,
    key_groups: jax.Array,
    rngs: jax.Array | None,
    *,
    rate: float,
    reach: jax.Array | None,
) -> jax.Array:
    """[T, 3, H, d] -> [T, H, d], where T is a whole number of blocks."""
    length, _, heads, size = qkv.shape
    queries, keys, values = _by_head(qkv)
    lane_places = jnp.arange(length)
    narrow_widths = [width for width in _WINDOW_WIDTHS if width < length]

    def attend_window(
        width: int,
        first: jax.Array,
        block: jax.Array,
        groups: jax.Array,
        places: jax.Array,
        rng: jax.Array | None,
    ) -> jax.Array:
        def window(x: jax.Array, axis: int) -> jax.Array:  # slides back where it would pass the lane's end
            return jax.lax.dynamic_slice_in_dim(x, first, width, axis, allow_negative_indices=False)

        visible = _visible(groups, window(key_groups, 0))
        if reach is not None:
            visible &= _near(places, window(lane_places, 0), reach)
        return _attend(block, window(keys, 1), window(values, 1), visible, rng, rate)

    def attend_block(
        block: jax.Array, groups: jax.Array, places: jax.Array, rng: jax.Array | None
    ) -> jax.Array:
        first = groups[0]  # a group is named by its start
        end = groups[-1] + jnp.sum(key_groups == groups[-1])
        if reach is not None:
            first = jnp.maximum(first, places[0] - reach)
            end = jnp.minimum(end, places[-1] + reach + 1)
        branches = [_recomputed(functools.partial(attend_window, w)) for w in (*narrow_widths, length)]
        narrowest = jnp.sum(jnp.array(narrow_widths) < end - first)
        return jax.lax.switch(narrowest, branches, first, block, groups, places, rng)

    blocks = queries.reshape(heads, -1, _QUERY_BLOCK, size).swapaxes(0, 1)
    steps = (blocks, query_groups.reshape(-1, _QUERY_BLOCK), lane_places.reshape(-1, _QUERY_BLOCK), rngs)
    return jax.lax.map(_recomputed(lambda step: attend_block(*step)), steps).reshape(length, heads, size)


def fused_attention(qkv: jax.Array, segments: jax.Array, rng: jax.Array | None, rate: float) -> jax.Array:
    """cuDNN's kernel, which never stores the weights and so cannot drop them one by one.

    Dropout removes a key from a head for all queries at once. Each weight keeps its chance and its mean.
    """
    length, size = segments.shape[1], qkv.shape[-1]
    queries, keys, values = jnp.unstack(qkv, axis=2)
    if rng is not None:
        values *= dropout(rng, jnp.ones((*values.shape[:-1], 1), values.dtype), rate)
    # Given a mask, JAX would have cuDNN compute its gradient too. So further channels of each head do its
    # work: for each bit in which a query's group differs from a key's, they lower the score by thousands.
    query_groups, key_groups = _groups(segments)
    bits = _group_bits(length)
    query_bits, key_bits = (
        (groups[..., None] >> jnp.arange(bits)) & 1 for groups in (query_groups, key_groups)
    )
    query_channels = 256 * jnp.concatenate([query_bits, 1 - query_bits], axis=-1)
    key_channels = -256 * jnp.concatenate([1 - key_bits, key_bits], axis=-1)

    def widened(heads: jax.Array, channels: jax.Array) -> jax.Array:
        for_each_head = jnp.broadcast_to(channels[:, :, None], (*heads.shape[:-1], 2 * bits))
        return jnp.concatenate([heads, for_each_head.astype(heads.dtype)], axis=-1)

    mixed = jax.nn.dot_product_attention(
        widened(queries, query_channels),
        widened(keys, key_channels),
        widened(values, jnp.zeros_like(key_channels)),
        scale=size**-0.5,
        implementation="cudnn",
    )
    return mixed[..., :size]


def _group_bits(length: int) -> int:
    """Enough to tell a lane's groups from each other and from padding, in whole eights of channels."""
    return 4 * math.ceil(length.bit_length() / 4)


def can_fuse(dtype: DTypeLike, head_size: int, length: int) -> bool:
    """Whether cuDNN has a kernel for this attention on the default device: it needs Ampere or later."""
    device = jax.local_devices()[0]
    capability = str(getattr(device, "compute_capability", ""))  # "9.0" from NVIDIA, "gfx942" from AMD
    major = capability.partition(".")[0]
    half_precision = jnp.dtype(dtype) in (jnp.bfloat16, jnp.float16)
    fits = head_size % 8 == 0 and head_size + 2 * _group_bits(length) <= 128
    return major.isdigit() and int(major) >= 8 and half_precision and fits


class SelfAttention(nn.Module):
    """Projects, attends in the way that suits the device, and projects back.

    JAX has no `jvp` for the cuDNN kernel, and no `vmap` over only some of its inputs. For those, in half
    precision on a GPU, set `allow_fused=False`.
    """

    heads: int
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    allow_fused: bool = True
    use_bias: bool = True

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        segments: jax.Array,
        *,
        train: bool = False,
        kept: jax.Array | None = None,
        rotations: jax.Array | None = None,
        reach: jax.Array | None = None,
    ) -> jax.Array:
        """`x` is [B, T, D], or [B * T, D]; the result has its shape, or is only its rows `kept`.

        `rotations` [B, T, 2, d / 2] give rotary positions, and `reach` a local window.
        """
        width = x.shape[-1]
        head_size = width // self.heads
        length = segments.shape[1]
        qkv = Linear(3 * width, self.dtype, use_bias=self.use_bias, name="qkv")(x)
        qkv = qkv.reshape(*segments.shape, 3, self.heads, head_size)
        if rotations is not None:
            qkv = rotate(qkv, rotations)
        whole = functools.partial(whole_attention, rate=self.dropout, reach=reach)
        windowed = functools.partial(windowed_attention, rate=self.dropout, reach=reach)
        ways = {"default": whole if length <= _LONGEST_WHOLE_LANE else windowed}
        if length > 2 * _QUERY_BLOCK:
            ways["cpu"] = windowed
        # Through JAX, cuDNN has no window that reaches both ways.
        if self.allow_fused and reach is None and can_fuse(self.dtype, head_size, length):
            ways["cuda"] = functools.partial(fused_attention, rate=self.dropout)
        rng = self.make_rng("dropout") if train and self.dropout else None
        mixed = jax.lax.platform_dependent(qkv, segments, rng, **ways)
        mixed = checkpoint_name(mixed.reshape(x.shape), PRODUCT)
        output = Linear(width, self.dtype, use_bias=self.use_bias, name="output")
        return output(mixed if kept is None else mixed[kept])
