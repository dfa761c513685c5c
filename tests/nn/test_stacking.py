"""Scanned layers, with separate or stacked weights, against the same layers run one by one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.errors import ConfigError
from jaxdecept.nn import Bert, BertConfig, stack_layers, unstack_layers
from jaxdecept.nn.pretrained.bert_parts import BertLayer
from tests.nn.compiling import jit

CONFIG = BertConfig(vocab_size=9, hidden_size=8, layers=4, heads=2, intermediate_size=12)
ENCODER = Bert(CONFIG)
MASK = np.array([[1, 1, 1, 2, 2, 0]])
X = np.random.default_rng(0).standard_normal((1, 6, 8), np.float32)


@pytest.fixture(scope="module")
def params():
    shapes = jax.eval_shape(ENCODER.init, jax.random.key(0), MASK, MASK)["params"]
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.standard_normal(leaf.shape, leaf.dtype) / 2, shapes)


def encode(params, x=X, **options):
    return ENCODER.apply({"params": params}, x, MASK, method="encode", **options)


def one_by_one(params, start=0, stop=4):
    x, apply = X, jax.jit(BertLayer(CONFIG).apply)
    for index in range(start, stop):
        x = apply({"params": params[f"layer_{index}"]}, x, MASK)
    return x


def test_unstacking_undoes_stacking_in_numpy(params):
    stacked = stack_layers(stack_layers(stack_layers(params, 1, 3), 3, 4), 0, 0)
    assert set(stacked) == {"embedder", "layer_0", "layers_1_3", "layers_3_4"}
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves([stacked, unstack_layers(stacked)]))
    jax.tree.map(np.testing.assert_array_equal, unstack_layers(stacked), params)


def test_outputs_and_gradients_equal_those_of_separate_layers(params):
    def gradient(run, params):
        return jit(jax.value_and_grad(lambda params: jnp.sin(run(params)).sum()))(params)

    loss, found = gradient(encode, stack_layers(params, 2, 4))
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    jax.tree.map(close, (loss, unstack_layers(found)), gradient(one_by_one, params))


def test_a_range_needs_only_its_own_weights_and_may_cut_a_stack(params):
    expected = jit(one_by_one, static_argnums=(1, 2))(params, 1, 3)
    middle = jit(functools.partial(encode, start=1, stop=3))
    for held in {name: params[name] for name in ("layer_1", "layer_2")}, stack_layers(params, 0, 4):
        np.testing.assert_allclose(middle(held), expected, atol=1e-5)
    np.testing.assert_array_equal(encode({}, start=2, stop=2), X)
    with pytest.raises(ConfigError, match="no layer_1"):
        encode({"layer_0": params["layer_0"]})
    with pytest.raises(ConfigError, match="0 to 5"):
        encode(params, stop=5)


def test_the_program_holds_one_layer(params):
    def products(stop):
        return jax.jit(functools.partial(encode, stop=stop)).lower(params).as_text().count("dot_general")

    assert products(4) == products(2) == 6


def test_each_layer_has_its_own_dropout_however_it_is_stacked(params):
    def run(params, **layers):
        return jit(functools.partial(encode, train=True, rngs=jax.random.key(0), **layers))(params)

    halves = stack_layers(stack_layers(params, 0, 2), 2, 4)
    np.testing.assert_allclose(run(halves), run(params), atol=1e-5)
    twins = {"layers_0_2": halves["layers_0_2"], "layers_2_4": halves["layers_0_2"]}
    assert np.abs(run(twins, stop=2) - run(twins, start=2)).max() > 0.01


def test_the_state_at_one_place_is_that_of_the_whole_row(params):
    ids, variables = np.arange(6).reshape(2, 3), {"params": stack_layers(params, 0, 4)}
    found = jit(functools.partial(ENCODER.apply, method="state_at"))(variables, ids, np.array([2, 0]))
    whole = jit(ENCODER.apply)(variables, ids, np.ones_like(ids))
    np.testing.assert_allclose(found, whole[[0, 1], [2, 0]], atol=1e-5)
