import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.nn import MLP, RATES, AttentionPool, MaskedBatchNorm, MLPSettings, mean_pool
from jaxdecept.nn.dropout import dropout
from jaxdecept.nn.linear import Linear
from tests.nn.compiling import jit


@jit
def one_batch_norm_step(x, real):
    """The first statistics, those after a step, and the outputs in that step and in prediction after it."""
    norm = MaskedBatchNorm()
    variables = norm.init(jax.random.key(0), x, real, train=True)
    y, changed = norm.apply(variables, x, real, train=True, mutable=["batch_stats"])
    predicted = norm.apply(variables | changed, x, real, train=False)
    return variables["batch_stats"], changed["batch_stats"], y, predicted


def test_batch_norm_of_real_rows_matches_pytorch(torch):
    x = np.random.default_rng(0).normal(3, 2, (9, 4)).astype(np.float32)
    real, peer = np.arange(9) % 3 > 0, torch.nn.BatchNorm1d(4)
    _, _, y, predicted = one_batch_norm_step(x, real)
    np.testing.assert_allclose(y[real], peer(torch.tensor(x[real])).detach(), atol=1e-5)
    np.testing.assert_allclose(predicted, peer.eval()(torch.tensor(x)).detach(), atol=1e-5)


def test_a_lone_row_leaves_the_running_statistics_alone():
    before, after, _, _ = one_batch_norm_step(np.full((2, 3), 5.0), np.array([True, False]))
    jax.tree.map(np.testing.assert_array_equal, after, before)


@pytest.mark.parametrize("rate", [0.1, 0.497])
def test_dropout_has_its_rate_and_no_pattern(rate):
    drop = jit(lambda seed: dropout(jax.random.key(seed), jnp.ones((512, 512)), rate))
    first, second = drop(0), drop(1)
    assert (first == 0).mean() == pytest.approx(rate, abs=0.004)
    assert first.mean() == pytest.approx(1, abs=0.008)
    for other in second, np.roll(first, 1, 0), np.roll(first, 1, 1):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_linear_layer_has_the_gradients_of_a_product(dtype, transposed):
    random = np.random.default_rng(0)  # small whole numbers, which bfloat16 holds exactly
    x, kernel, slope = (random.integers(-3, 4, s).astype(np.float32) for s in [(5, 3), (3, 4), (5, 4)])
    params = {"kernel": kernel.T if transposed else kernel, "bias": np.zeros(4, np.float32)}

    def loss(params, x):
        return (Linear(4, dtype, transposed).apply({"params": params}, x) * slope).sum()

    by_params, by_x = jit(jax.grad(loss, (0, 1)))(params, x)
    np.testing.assert_array_equal(by_params["kernel"], slope.T @ x if transposed else x.T @ slope)
    np.testing.assert_array_equal(by_x, slope @ kernel.T)


def test_pools_read_each_sequence_alone():
    states = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    segments = np.array([[1, 1, 3, 0], [3, 3, 0, 0]])
    query = np.array([0.5, -1, 2], np.float32)
    variables = {"params": {"query": {"kernel": query[:, None]}}}
    means = jit(mean_pool, static_argnums=2)(states, segments, 3)
    attended = jit(AttentionPool().apply, static_argnums=3)(variables, states, segments, 3)
    for segment in 1, 3:
        own = states[segments == segment]
        weights = np.exp(own @ query)
        np.testing.assert_allclose(means[segment - 1], own.mean(0), atol=1e-6)
        np.testing.assert_allclose(attended[segment - 1], np.average(own, 0, weights), atol=1e-6)
    assert not means[1].any()
    assert not attended[1].any()


def test_traced_rates_in_the_variables_replace_the_settings():
    random = np.random.default_rng(0)
    x = random.normal(size=(6, 3)).astype(np.float32)
    mlp, other = (MLP(MLPSettings(width=5, batch_norm=False, dropout=rate)) for rate in [(0.25, 0.5), 0.0])
    shapes = jax.eval_shape(mlp.init, jax.random.key(0), x)
    assert set(shapes) == {"params"}
    variables = jax.tree.map(lambda leaf: random.uniform(0.1, 1, leaf.shape).astype(np.float32), shapes)
    rates = {RATES: {"dropout_0": {"rate": 0.25}, "dropout_1": {"rate": 0.5}}}

    def output(mlp, variables):
        return jit(lambda v: mlp.apply(v, x, train=True, rngs=jax.random.key(1)))(variables)

    np.testing.assert_allclose(output(other, variables | rates), output(mlp, variables), rtol=1e-6)
