"""What the encoder promises whatever its weights: packing, transforms, precision and its parts."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn import attention
from jaxdecept.nn.pretrained.bert import Bert
from jaxdecept.nn.pretrained.bert_config import BertConfig
from jaxdecept.nn.pretrained.bert_parts import BertEmbedder, BertLayer, BertMaskedLMHead
from tests.nn.compiling import jit

CONFIG = BertConfig(vocab_size=50, hidden_size=16, layers=1, heads=2, intermediate_size=24, max_length=150)
ENCODER = Bert(CONFIG)
SEGMENTS = np.array([[1] * 150 + [2] * 40 + [1] * 3 + [0] * 7, [0] * 200])
IDS = np.random.default_rng(0).integers(50, size=SEGMENTS.shape)


def random_variables(encoder):
    def init():
        return encoder.init(jax.random.key(0), method=lambda bert: bert.mlm_logits(bert(IDS, SEGMENTS)))

    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, leaf.dtype) / 2, jax.eval_shape(init))


@pytest.fixture(scope="module")
def variables():
    return random_variables(ENCODER)


@pytest.fixture(scope="module")
def hidden(variables):
    return jit(ENCODER.apply)(variables, IDS, SEGMENTS)


def test_a_config_survives_json_and_is_hashable():
    assert {BertConfig(**json.loads(json.dumps(dataclasses.asdict(CONFIG))))} == {CONFIG}


def test_each_part_has_its_own_parameters():
    params = random_variables(Bert(dataclasses.replace(CONFIG, layers=2)))["params"]
    assert set(params) == {"embedder", "layer_0", "layer_1", "mlm_head"}


@pytest.mark.parametrize("position_offset", [0, 2])
def test_packed_equals_unpacked(position_offset):
    encoder = Bert(dataclasses.replace(CONFIG, position_offset=position_offset))
    variables, apply = random_variables(encoder), jit(encoder.apply)
    packed = apply(variables, IDS, SEGMENTS)
    for start, end in [(0, 150), (150, 190), (190, 193)]:
        alone = apply(variables, IDS[:1, start:end], np.ones((1, end - start), bool))
        np.testing.assert_allclose(packed[:1, start:end], alone, atol=1e-5)


def test_the_parts_work_alone(variables, hidden):
    params = variables["params"]
    embeddings = jit(BertEmbedder(CONFIG).apply)({"params": params["embedder"]}, IDS, SEGMENTS)
    states = jit(BertLayer(CONFIG).apply)({"params": params["layer_0"]}, embeddings, SEGMENTS)
    np.testing.assert_allclose(states, hidden, atol=1e-5)
    head = jit(BertMaskedLMHead(CONFIG).apply)(
        {"params": params["mlm_head"]}, hidden[0, 5], params["embedder"]["words"]
    )
    logits = jit(functools.partial(ENCODER.apply, method="mlm_logits"))(variables, hidden)
    np.testing.assert_allclose(head, logits[0, 5], atol=1e-5)


def test_vmap_agrees_with_a_batch(variables, hidden):
    mapped = jit(jax.vmap(ENCODER.apply, (None, 0, 0)))(variables, IDS[:, None], SEGMENTS[:, None])
    np.testing.assert_allclose(mapped[:, 0], hidden, atol=1e-5)


def test_shard_map_agrees_with_one_device(variables, hidden):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "lanes")
    split = jax.P("lanes")
    apply = jax.shard_map(ENCODER.apply, mesh=mesh, in_specs=(jax.P(), split, split), out_specs=split)
    np.testing.assert_allclose(jit(apply)(variables, IDS, SEGMENTS), hidden, atol=1e-5)


def test_jvp_agrees_with_grad_in_training_and_an_empty_lane_is_finite(variables):
    def loss(variables):
        return jnp.sin(ENCODER.apply(variables, IDS, SEGMENTS, train=True, rngs=jax.random.key(1))).mean()

    gradient = jit(jax.grad(loss))(variables)
    _, slope = jit(functools.partial(jax.jvp, loss))((variables,), (gradient,))
    assert 0 < slope < np.inf
    assert slope == pytest.approx(sum(np.sum(np.square(g)) for g in jax.tree.leaves(gradient)), rel=1e-4)


@pytest.mark.parametrize("silenced", ["hidden_dropout", "attention_dropout"])
def test_each_dropout_follows_its_key(variables, silenced):
    encoder = Bert(dataclasses.replace(CONFIG, **{silenced: 0.0}))
    apply = jit(
        lambda key: encoder.apply(variables, IDS[:, :9], SEGMENTS[:, :9], train=True, rngs={"dropout": key})
    )
    first, again, other = (apply(jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.01


def test_bfloat16_is_close_and_keeps_float32_gradients(variables, hidden):
    def loss(variables):
        states = Bert(CONFIG, jnp.bfloat16).apply(variables, IDS, SEGMENTS)
        return states.astype(jnp.float32).sum(), states

    gradient, states = jit(jax.grad(loss, has_aux=True))(variables)
    assert states.dtype == jnp.bfloat16
    assert np.abs(states.astype(jnp.float32) - hidden).mean() < 0.01
    assert all(g.dtype == jnp.float32 and np.isfinite(g).all() for g in jax.tree.leaves(gradient))


@pytest.mark.parametrize("allowed", [True, False])
def test_fused_attention_is_used_where_it_can_be_unless_forbidden(variables, monkeypatch, allowed):
    monkeypatch.setattr(attention, "can_fuse", lambda *_: True)
    monkeypatch.setattr(attention, "fused_attention", lambda qkv, *_, rate: jnp.cbrt(qkv[:, :, 0]))
    config = dataclasses.replace(CONFIG, attention_dropout=0.5)  # no other test has left a trace of it
    encoder = Bert(config, jnp.bfloat16, allow_fused_attention=allowed)
    traced = jax.jit(encoder.apply).trace(variables, IDS, SEGMENTS)
    assert ("cbrt" in str(traced.jaxpr)) == allowed
    assert ("cbrt" in traced.lower(lowering_platforms=("cuda",)).as_text()) == allowed
    assert "cbrt" not in traced.lower(lowering_platforms=("cpu",)).as_text()


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_kernels_follow_the_platform_that_is_lowered_for(variables, platform):
    def loss(variables):
        return Bert(CONFIG, jnp.bfloat16).apply(variables, IDS, SEGMENTS).astype(jnp.float32).sum()

    text = jax.jit(jax.grad(loss)).trace(variables).lower(lowering_platforms=(platform,)).as_text()
    products = "\n".join(line for line in text.splitlines() if "dot_general" in line)
    assert ("2x2x200x200x" in products) == (platform != "cpu")  # all pairs of tokens at once
    assert ("tensor<16x48xbf16>) -> tensor<400x48xf32>" in products) == (platform == "cpu")
    if platform != "cpu":  # the CPU's half-precision product has no forward mode, and must not be in the way
        jax.jit(lambda v: jax.jvp(loss, (v,), (v,))).trace(variables).lower(lowering_platforms=(platform,))


def test_a_sequence_past_the_limit_never_gives_plausible_numbers(variables):
    mask = np.ones_like(IDS)
    with pytest.raises(DataError, match=r"200 tokens.*150 at most"):
        ENCODER.apply(variables, IDS, mask)
    assert np.isnan(jit(ENCODER.apply)(variables, IDS, mask)).all()


def test_wrong_shapes_are_refused(variables):
    with pytest.raises(DataError, match=r"\[batch, tokens\]"):
        ENCODER.apply(variables, IDS[0], SEGMENTS[0])
    with pytest.raises(ConfigError, match="5 heads"):
        BertConfig(heads=5)
