"""Real checkpoints on real reviews, against transformers' PyTorch models."""

import csv
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.errors import ConfigError
from jaxdecept.nn.pretrained.bert_weights import load_bert
from tests.nn.compiling import jit

SMALL = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture(scope="module")
def transformers(torch):
    import transformers

    return transformers


@pytest.fixture(scope="module")
def padded_reviews(real_data, transformers):
    with (real_data / "ott" / "deceptive-opinion.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)][:3]

    def tokenize(name):
        batch = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
        assert not batch["attention_mask"].all()
        return batch["input_ids"], batch["attention_mask"]

    return tokenize


def assert_close(ours, theirs, tolerance):
    error = np.abs(np.asarray(ours) - theirs.detach().numpy()).max()
    print(f"largest error {error:.1e}")
    assert error < tolerance


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_hidden_states_and_logits_match(name, padded_reviews, transformers, torch):
    ids, mask = padded_reviews(name)
    with torch.no_grad():
        theirs = transformers.AutoModelForMaskedLM.from_pretrained(name)(ids, mask, output_hidden_states=True)
    encoder, variables = load_bert(name)
    hidden = jax.jit(encoder.apply)(variables, ids.numpy(), mask.numpy())  # optimised, as users get it
    assert encoder.config.max_length == 512
    assert_close(hidden, theirs.hidden_states[-1], 1e-3)
    assert_close(
        jit(functools.partial(encoder.apply, method="mlm_logits"))(variables, hidden), theirs.logits, 1e-3
    )


def test_a_checkpoint_without_a_head_matches_and_says_so(padded_reviews, transformers):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ids, mask = padded_reviews(name)
    encoder, variables = load_bert(name)
    hidden = jit(encoder.apply)(variables, ids.numpy(), mask.numpy())
    assert_close(hidden, transformers.AutoModel.from_pretrained(name)(ids, mask).last_hidden_state, 1e-4)
    with pytest.raises(ConfigError, match="no masked-LM head"):
        encoder.apply(variables, hidden, method="mlm_logits")


def test_each_depth_matches_with_token_types(padded_reviews, transformers, torch):
    ids, mask = padded_reviews(SMALL)
    types = (torch.arange(ids.shape[1]) >= 20).long().expand_as(ids)
    theirs = transformers.AutoModel.from_pretrained(SMALL)(ids, mask, types, output_hidden_states=True)
    encoder, variables = load_bert(SMALL)
    apply = jit(functools.partial(encoder.apply, capture_intermediates=True))
    _, captured = apply(variables, ids.numpy(), mask.bool().numpy(), types.numpy())
    for part, expected in zip(["embedder", "layer_0", "layer_1"], theirs.hidden_states, strict=True):
        assert_close(captured["intermediates"][part]["__call__"][0], expected, 1e-4)


def test_every_gradient_matches(padded_reviews, transformers, tmp_path):
    from safetensors.torch import save_file

    ids, mask = padded_reviews(SMALL)
    model = transformers.AutoModelForMaskedLM.from_pretrained(SMALL)
    model(ids, mask, labels=ids.masked_fill(mask == 0, -100)).loss.backward()
    # Stored as a checkpoint, PyTorch's gradients load into our own layout.
    model.config.save_pretrained(tmp_path)
    save_file(
        {name: weight.grad for name, weight in model.named_parameters()}, tmp_path / "model.safetensors"
    )
    _, expected = load_bert(tmp_path)
    encoder, variables = load_bert(SMALL)

    def loss(variables, ids, mask):
        logits = encoder.apply(variables, encoder.apply(variables, ids, mask), method="mlm_logits")
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), ids[..., None], axis=-1)[..., 0]
        return -chosen.mean(where=mask > 0)

    gradient = jit(jax.grad(loss))(variables, ids.numpy(), mask.numpy())
    errors = jax.tree.map(lambda a, b: np.abs(np.subtract(a, b)).max() / np.abs(b).max(), gradient, expected)
    worst = np.max(jax.tree.leaves(errors))
    print(f"largest error, relative to each tensor's largest gradient: {worst:.1e}")
    assert worst < 1e-3
