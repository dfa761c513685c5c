"""Each way to attend, against PyTorch on one sequence at a time."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.nn import attention
from jaxdecept.nn.attention import fused_attention, whole_attention, windowed_attention
from tests.nn.compiling import jit

WAYS = [whole_attention, windowed_attention, fused_attention]
LENGTH = 601
# (id, length) runs, with spans on and just past each window width, reused ids, gaps and an empty lane.
LANES = [
    [(1, 192), (2, 193), (1, 1), (3, 200)],
    [(1, 256), (2, 257), (0, 30), (2, 58)],
    [(7, 384), (1, 5)],
    [(7, 385)],
    [(0, 70), (1, 513)],
    [(1, LENGTH)],
    [],
]
SEGMENTS = np.array(
    [([id_ for id_, length in lane for _ in range(length)] + [0] * LENGTH)[:LENGTH] for lane in LANES]
)
QKV = np.random.default_rng(0).standard_normal((len(LANES), LENGTH, 3, 2, 8), np.float32)
REAL = SEGMENTS > 0


@pytest.fixture(autouse=True)
def xla_for_cudnn(monkeypatch):
    """Runs the fused path's call through XLA, after the checks that cuDNN would make."""
    real = jax.nn.dot_product_attention

    def stand_in(queries, keys, values, *, scale, implementation):  # a mask would be given a gradient
        assert implementation == "cudnn"
        assert queries.shape == keys.shape == values.shape
        assert queries.shape[-1] % 8 == 0
        return real(queries, keys, values, scale=scale, implementation="xla")

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)


@pytest.fixture(scope="module")
def expected(torch):
    """PyTorch's outputs and gradients."""
    qkv = torch.tensor(QKV, requires_grad=True)
    mixed = torch.zeros_like(qkv[:, :, 0])
    for row, lane in enumerate(LANES):
        end = 0
        for id_, length in lane:
            start, end = end, end + length
            if id_:
                by_head = qkv[row, start:end].permute(1, 2, 0, 3)
                mixed[row, start:end] = torch.nn.functional.scaled_dot_product_attention(*by_head).transpose(
                    0, 1
                )
    mixed.sin().sum().backward()
    return mixed.detach().numpy(), qkv.grad.numpy()


def output_and_gradient(way):
    def loss(qkv, segments):
        mixed = way(qkv, segments, None, 0.0)
        return jnp.sum(jnp.sin(mixed) * REAL[..., None, None]), mixed

    gradient, mixed = jit(jax.grad(loss, has_aux=True))(QKV, SEGMENTS)
    return mixed, gradient


@pytest.mark.parametrize("way", WAYS)
def test_each_sequence_attends_to_itself_alone(way, expected):
    mixed, gradient = output_and_gradient(way)
    assert np.isfinite(mixed).all()
    np.testing.assert_allclose(mixed[REAL], expected[0][REAL], atol=1e-5)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_dropout_keeps_the_mean_and_one_mask_for_both_passes(way):
    segments = np.tile(np.arange(1, 257), (8, 1))  # each token sees only itself, so its one weight shows

    def total(qkv, segments):
        mixed = way(qkv, segments, jax.random.key(0), 0.25)
        return mixed.sum(), mixed

    gradient, mixed = jit(jax.grad(total, has_aux=True))(np.ones((8, 256, 3, 2, 8), np.float32), segments)
    np.testing.assert_allclose(np.unique(mixed), [0, 4 / 3], rtol=1e-6)
    assert mixed.mean() == pytest.approx(1, abs=0.04)
    assert len(np.unique(mixed.reshape(32, -1), axis=0)) == 32  # no two blocks share a mask
    np.testing.assert_allclose(gradient[:, :, 2], mixed, rtol=1e-6)


@pytest.mark.parametrize(
    ("capability", "dtype", "head_size", "fuses"),
    [
        ("9.0", jnp.bfloat16, 64, True),
        ("12.0", "bfloat16", 32, True),
        ("9.0", jnp.float32, 64, False),
        ("9.0", jnp.bfloat16, 26, False),
        ("8.0", jnp.bfloat16, 256, False),
        ("8.0", jnp.bfloat16, 112, False),
        ("7.5", jnp.bfloat16, 64, False),
        ("gfx942", jnp.bfloat16, 64, False),
    ],
)
def test_fusing_needs_what_cudnn_needs(monkeypatch, capability, dtype, head_size, fuses):
    assert not attention.can_fuse(dtype, head_size, 512) or jax.default_backend() == "gpu"
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(compute_capability=capability)])
    assert attention.can_fuse(dtype, head_size, 512) == fuses
