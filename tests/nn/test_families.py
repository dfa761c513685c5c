"""Each family against transformers, on tiny random checkpoints."""

import dataclasses
import functools
import json
import re
from contextlib import ExitStack

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxdecept.errors import ConfigError, DataError
from jaxdecept.nn import Bert, BertConfig, load_bert, stack_layers
from jaxdecept.nn.pretrained.bert_weights import read_bert_config
from tests.nn.compiling import jit

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
MODERN = SIZES | {
    "local_attention": 8,
    "global_attn_every_n_layers": 2,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
}
OTHER_CHOICES = {
    **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
    "decoder_bias": False,
    "classifier_activation": "silu",
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "global_rope_theta": 50.0,
    "local_rope_theta": 7.0,
}
CHECKPOINTS = {
    "distilbert": ("distilbert", {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24}),
    "xlm-roberta": ("xlm-roberta", SIZES | {"type_vocab_size": 1}),
    "camembert": ("camembert", SIZES),
    "modernbert": ("modernbert", MODERN),
    "modernbert with other choices": ("modernbert", MODERN | OTHER_CHOICES),
}
LENGTHS = [21, 12, 3]
MASK = (np.arange(21) < np.array(LENGTHS)[:, None]).astype(np.int32)
IDS = np.where(MASK, np.random.default_rng(0).integers(3, 50, MASK.shape), 1)


@pytest.fixture(scope="module")
def saved(torch, tmp_path_factory):
    """Gives a model of transformers, none of whose weights is at a neutral value, and its folder."""
    import transformers

    @functools.cache
    def save(name, kind="AutoModelForMaskedLM"):
        model_type, settings = CHECKPOINTS[name]
        config = transformers.AutoConfig.for_model(model_type, vocab_size=50, pad_token_id=1, **settings)
        torch.manual_seed(0)
        model = getattr(transformers, kind).from_config(config).eval()
        for weight in model.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
        folder = tmp_path_factory.mktemp("checkpoint")
        model.save_pretrained(folder)
        return model, folder

    return save


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-4)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_states_logits_and_pooled_activations_match(name, saved, torch):
    model, folder = saved(name)
    encoder, variables = load_bert(folder)
    activations = []
    contracting = [
        module
        for path, module in model.named_modules()
        if re.search(r"\d\.(output\.dense|ffn\.lin2|mlp\.Wo)$", path)
    ]
    with ExitStack() as hooks:
        for module in contracting:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x: activations.append(x[0])))
        theirs = model(torch.tensor(IDS), torch.tensor(MASK), output_hidden_states=True)
    sequences = MASK * np.array([[1], [2], [3]])

    def run(params):
        bound = encoder.bind({"params": stack_layers(params, 1, 3)})
        states = bound(IDS, MASK)
        return states, bound.mlm_logits(states), bound.pooled_activations(IDS, MASK, sequences, 3, (0, 2))

    states, logits, pooled = jit(run)(variables["params"])
    assert_close(states[MASK > 0], theirs.hidden_states[-1][MASK > 0])
    assert_close(logits[MASK > 0], theirs.logits[MASK > 0])
    for row, length in enumerate(LENGTHS):
        own = torch.stack(activations)[[0, 2], row, :length]
        assert_close(pooled[row], torch.stack([own.mean(1), own.amax(1)], 1))
    assert BertConfig(**json.loads(json.dumps(dataclasses.asdict(encoder.config)))) in {encoder.config}


@pytest.mark.parametrize("name", ["distilbert", "xlm-roberta", "modernbert"])
def test_packed_sequences_match_each_alone(name, saved, torch):
    model, folder = saved(name)
    lengths = [70, 1, 215, 30]
    segments = np.repeat([1, 2, 3, 4, 0], [*lengths, 20])[None]
    ids = np.random.default_rng(1).integers(3, 50, segments.shape)
    encoder, variables = load_bert(folder)
    states = jit(encoder.apply)(variables, ids, segments)
    assert np.isfinite(states).all()
    for number in range(1, 5):
        alone = model.base_model(torch.tensor(ids[segments == number][None])).last_hidden_state
        assert_close(states[segments == number], alone[0])


def test_modernberts_parts_give_its_whole(saved):
    encoder, variables = load_bert(saved("modernbert with other choices")[1])
    ids, mask, places = IDS[:1], MASK[:1], np.array([17])

    def run(variables):
        bound = encoder.bind(variables)
        vectors = jnp.take(variables["params"]["embedder"]["words"], ids, axis=0)
        lower = bound.encode(bound.embed(vectors, mask), mask, stop=1)
        in_parts = bound.encode(bound.encode(lower, mask, start=1), mask, start=3)
        return bound(ids, mask), in_parts, bound.state_at(ids, places)

    whole, in_parts, at_place = jit(run)(variables)
    np.testing.assert_allclose(in_parts, whole, atol=1e-5)
    np.testing.assert_allclose(at_place, whole[:, 17], atol=1e-5)


def test_modernberts_gradients_match(saved, torch, tmp_path):
    model, folder = saved("modernbert")
    model(torch.tensor(IDS), torch.tensor(MASK)).logits[MASK > 0].sin().mean().backward()
    # Stored as a checkpoint, PyTorch's gradients load into our own layout.
    model.config.save_pretrained(tmp_path)
    save_file({name: x.grad.numpy() for name, x in model.named_parameters()}, tmp_path / "model.safetensors")
    expected = load_bert(tmp_path)[1]
    expected["params"]["layer_0"]["attention_norm"]["scale"] = np.zeros(16)  # it is not used
    encoder, variables = load_bert(folder)

    def loss(variables):
        bound = encoder.bind(variables)
        return jnp.sin(bound.mlm_logits(bound(IDS, MASK))[MASK > 0]).mean()

    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-5), jit(jax.grad(loss))(variables), expected
    )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_modernbert_lowers_in_bfloat16_and_never_scores_all_pairs_of_a_very_long_lane(saved, platform):
    encoder, variables = load_bert(saved("modernbert")[1], dtype=jnp.bfloat16)

    def lowered(length):
        ids = np.ones((1, length), np.int32)
        gradient = jax.grad(lambda variables: encoder.apply(variables, ids, ids).astype(jnp.float32).sum())
        return jax.jit(gradient).trace(variables).lower(lowering_platforms=(platform,)).as_text()

    assert "100x100x" in lowered(100)
    assert "2112x2112x" not in lowered(2112)


def test_modernbert_refuses_a_sequence_past_its_limit(saved):
    encoder, variables = load_bert(saved("modernbert")[1])
    encoder = Bert(dataclasses.replace(encoder.config, max_length=20))
    with pytest.raises(DataError, match=r"21 tokens.*20 at most"):
        encoder.apply(variables, IDS, MASK)
    assert np.isnan(jit(encoder.apply)(variables, IDS, MASK)[0]).all()


@pytest.mark.parametrize("kind", ["AutoModel", "AutoModelForSequenceClassification"])
@pytest.mark.parametrize("name", ["distilbert", "camembert", "modernbert"])
def test_a_checkpoint_with_a_tasks_head_or_none_loads_without_it(name, kind, saved):
    model, folder = saved(name, kind)
    params = load_bert(folder)[1]["params"]
    assert "mlm_head" not in params
    assert_close(params["embedder"]["words"], model.get_input_embeddings().weight)


def test_word_vectors_saved_under_the_decoders_name_load_and_a_spare_layer_is_named(saved, tmp_path):
    model, folder = saved("modernbert")
    tensors = load_file(folder / "model.safetensors")
    tensors["decoder.weight"] = tensors.pop("model.embeddings.tok_embeddings.weight")
    save_file(tensors, tmp_path / "model.safetensors")
    model.config.save_pretrained(tmp_path)
    assert_close(load_bert(tmp_path)[1]["params"]["embedder"]["words"], model.decoder.weight)
    save_file(tensors | {"model.layers.3.mlp_norm.weight": np.ones(16)}, tmp_path / "model.safetensors")
    with pytest.raises(DataError, match=r"layers\.3\."):
        load_bert(tmp_path)


def config_of(folder, **stored):
    (folder / "config.json").write_text(json.dumps({"model_type": "modernbert"} | stored))
    return read_bert_config(folder)


def test_modernberts_config_reads_alike_from_transformers_4_and_5(torch, tmp_path):
    import transformers

    older = {"global_attn_every_n_layers": 4, "global_rope_theta": 5.0, "local_rope_theta": 3.0}
    for stored in {}, older:
        config = config_of(tmp_path, **stored)
        transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
        assert "rope_parameters" in (tmp_path / "config.json").read_text()
        assert (
            dataclasses.replace(
                read_bert_config(tmp_path), embedding_dropout=None, attention_output_dropout=None
            )
            == config
        )
    assert (config.local_layers[:4], config.rotary_base, config.local_rotary_base) == ((1, 2, 3, 5), 5, 3)
    assert (config.max_length, config.window_length, config.local_reach) == (8192, 1024, 64)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"hidden_activation": "silu"}, "hidden_activation = 'silu'"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type = 'yarn'"),
        ({"rope_scaling": {"rope_type": "linear"}}, "rope_scaling"),
        ({"local_attention": "wide"}, "cannot be used"),
        ({"model_type": "distilbert", "activation": "relu"}, "activation = 'relu'"),
        ({"model_type": "xlm-roberta-xl"}, "xlm-roberta-xl model"),
    ],
)
def test_what_we_would_compute_wrongly_is_refused(tmp_path, stored, message):
    with pytest.raises(ConfigError, match=message):
        config_of(tmp_path, **stored)
