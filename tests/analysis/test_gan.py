import csv
import dataclasses
import difflib
import itertools

import jax
import numpy as np
import optax
import pytest

import jaxdecept
from jaxdecept.analysis.adversarial.adversaries import Adversaries, Pair
from jaxdecept.analysis.adversarial.findings import findings, longest_shared_runs, pieces_of
from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.analysis.adversarial.settings import GanSettings
from jaxdecept.batch import flat, nested
from jaxdecept.devices import Devices
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.errors import ConfigError, DataError

LENGTH = 20  # of every planted text, so each crop holds its class's cue
CUES = {"truthful": "three", "deceptive": "seven"}


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def judge(runs):
    return jaxdecept.load(runs("bert"))


@pytest.fixture(scope="module")
def pieces(judge):
    return judge.streams["branch"].pieces


@pytest.fixture(scope="module")
def untrained(judge, pieces):
    encoder, variables = jaxdecept.nn.load_bert(judge.streams["branch"].encoder)
    return Generator.over(encoder, pieces, length=6, top_k=100), flat(jax.device_get(variables))


@pytest.fixture
def train(judge, pieces, untrained, planted, tmp_path):
    """A function from settings to the deceptive GAN, its first and last weights, and its history."""
    generator, pretrained = untrained
    first = Pair(pretrained, flat(jax.device_get(judge.variables)))
    texts = pieces_of(planted.texts[1:20:2], pieces)

    def trained(devices=None, **changes):
        settings = GanSettings.of({"batch_size": 6, "length": 6, "samples": 60} | changes)
        adversaries = Adversaries(generator, judge.module, devices or Devices(count=1), settings)
        checkpoints = Checkpoints(tmp_path, seconds=1e9)
        checkpoints.is_due = lambda: False
        last, progress = adversaries.train(first, 1, texts, checkpoints)
        return adversaries, first, last, progress.history

    return trained


@pytest.mark.usefixtures("nltk_data")
def test_the_default_learns_each_class_and_the_language_without_collapsing(runs, planted, tmp_path):
    jaxdecept.gan(runs("bert"), planted, tmp_path, overrides={"gan.length": LENGTH})

    def words(text):
        return text.lower().replace(".", " . ").split()

    real_pairs = {pair for text in planted.texts for pair in itertools.pairwise(words(text))}

    def measured(stage):
        lines = [line for line in table(tmp_path / "samples.csv") if line["stage"] == stage]
        samples = [words(line["text"]) for line in lines]
        cues = [set(CUES.values()).intersection(sample) for sample in samples]
        return {
            "judged": sum(line["judged"] == line["label"] for line in lines),
            "own cue": sum(found == {CUES[line["label"]]} for found, line in zip(cues, lines, strict=True)),
            "distinct": len({line["text"] for line in lines}),
            "different words": np.mean([len(set(sample)) for sample in samples]),
            "real pairs": np.mean([pair in real_pairs for x in samples for pair in itertools.pairwise(x)]),
        }

    before, after = measured("before"), measured("after")
    assert before["judged"] < 55 < 65 < after["judged"]
    assert before["own cue"] < 40 < 48 < after["own cue"]
    assert after["distinct"] == 80
    assert after["different words"] > 9  # a real text has about 12
    assert after["real pairs"] > 2 * before["real pairs"]


def test_a_step_changes_both_networks_alike_on_one_device_and_on_four(train):
    one, first, last, history = train(steps=1)
    for before, after in zip(first, last, strict=True):
        assert [path for path, x in before.items() if np.array_equal(x, after[path])] == []
    four, _, other, other_history = train(Devices("pmap", 4), steps=1)  # one holds only filler
    for name in "generator_loss", "masked_lm_loss", "fooled":
        assert other_history[0][name] == pytest.approx(history[0][name], 1e-4)
    np.testing.assert_allclose(*(x.generator["params/mlm_head/bias"][5:] for x in (last, other)), atol=1e-4)
    np.testing.assert_array_equal(one.sample(first, 1)[0], four.sample(first, 1)[0])


def test_the_papers_generator_learns_to_fool_a_fixed_discriminator(train):
    rates = {"generator_learning_rate": 0.01, "discriminator_learning_rate": 0}
    adversaries, first, last, history = train(recipe="paper", steps=60, **rates)
    jax.tree.map(np.testing.assert_array_equal, first.discriminator, last.discriminator)
    before, after = (np.mean(adversaries.sample(weights, 1)[1] > 0.5) for weights in (first, last))
    assert before < 0.7 < 0.95 < after
    assert all(line.keys() == {"generator_loss", "discriminator_loss", "fooled"} for line in history)


def test_the_discriminator_learns_to_tell_real_crops_from_samples(train):
    rates = {"generator_learning_rate": 1e-9, "discriminator_learning_rate": 0.002}
    adversaries, _, last, history = train(recipe="paper", steps=400, **rates)
    assert adversaries.sample(last, 1)[1].mean() < 0.3
    assert np.mean([line["discriminator_loss"] for line in history[-50:]]) < 0.35


def test_the_last_fill_equals_the_whole_models_and_the_discriminator_sees_the_drawn_words(untrained):
    generator, weights = untrained
    greedy, keys = dataclasses.replace(generator, top_k=1), jax.random.split(jax.random.key(0), 40)
    samples = jax.jit(greedy.sample)(weights, keys)
    assert not np.isin(samples.ids, generator.banned).any()
    rows, places = np.nonzero(samples.last_inputs == generator.mask_id)
    assert rows.tolist() == list(range(40))
    assert set(places.tolist()) == set(range(2, 8))  # the order is random
    encoder = generator.encoder.bind(nested(weights))
    logits = encoder.mlm_logits(encoder(samples.last_inputs, np.ones_like(samples.last_inputs)))[:, 2:-1]
    np.testing.assert_array_equal(samples.ids[rows, places - 2], 5 + logits[rows, places - 2, 5:].argmax(1))

    words = jax.random.normal(keys[0], (generator.encoder.config.vocab_size, 3))
    written = np.asarray(samples.ids) % 2 == 0

    def vectors(scores):
        return generator.word_vectors(samples.ids, scores, written, words)

    np.testing.assert_array_equal(vectors(logits), words[generator.framed(samples.ids)])
    np.testing.assert_array_equal(jax.grad(lambda x: vectors(x).sum())(logits).any(-1), written)


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_limited_generator_scores_as_its_stored_weights_do_in_the_whole_encoder(untrained, has_bias):
    whole, pretrained = untrained
    known = np.array([1, 6, 9, 10, 17, 20])  # the first is the unknown token, which is never written
    start = whole
    if not has_bias:
        config = dataclasses.replace(whole.encoder.config, logit_bias=False)
        start = dataclasses.replace(whole, encoder=whole.encoder.clone(config=config))
        pretrained = {path: x for path, x in pretrained.items() if path != "params/mlm_head/bias"}
    limited = start.limited_to(known)
    random = np.random.default_rng(0)
    own = {
        path: x + np.float32(0.1 * random.random(x.shape))
        for path, x in limited.own_weights(pretrained).items()
    }
    stored = limited.whole_weights(own, pretrained)

    ids = random.choice(known, (30, 6))
    keys = jax.random.split(jax.random.key(0), len(ids))
    inputs = limited.seeded(np.where(random.random(ids.shape) < 0.5, whole.mask_id, ids), keys)
    scores = jax.jit(limited.scores)(own, inputs)
    reference = optax.softmax_cross_entropy_with_integer_labels(jax.jit(whole.scores)(stored, inputs), ids)
    np.testing.assert_allclose(
        limited.cross_entropy(scores, ids), np.where(ids == 1, 0, reference), atol=1e-5
    )
    assert set(np.ravel(limited.draw(scores, keys))) == set(np.ravel(inputs[:, 1])) == set(known[1:])


def test_the_longest_shared_run_is_that_of_difflib():
    random = np.random.default_rng(0)
    real, samples = random.integers(4, size=(2, 25, 12))
    matchers = [[difflib.SequenceMatcher(None, list(x), list(text)) for text in real] for x in samples]
    expected = [max(each.find_longest_match().size for each in own) for own in matchers]
    assert longest_shared_runs(samples, real) == expected


@pytest.mark.usefixtures("nltk_data")
def test_copies_and_collapse_are_reported(pieces):
    real = pieces_of(["The room was large. We stayed three nights."], pieces)
    texts = {"truthful": ["was large. we stayed", "the room was small"], "deceptive": ["old old old old"] * 2}
    samples = [
        {"label": label, "text": text, "stage": stage, "fooled": 1, "judged": label}
        for stage in ("before", "after")
        for label in texts
        for text in texts[label]
    ]
    history = [
        {"label": "truthful", "step": 1, "fooled": 1.0},
        {"label": "deceptive", "step": 1, "generator_loss": 1.0},
    ]
    results = findings(samples, history, "synthetic", pieces, real).results
    keys = "distinct", "copied", "longest_shared_run", "different_pieces"
    assert [[group[key] for key in keys] for group in results["samples"][2:]] == [
        [2, 1, 5, 4.5],
        [1, 0, 0, 1],
    ]
    assert "after training, 3 are distinct, 1 are copies" in results["summary"][2]


@pytest.mark.usefixtures("nltk_data")
def test_an_interrupted_gan_resumes_to_the_unbroken_result(runs, planted, tmp_path, monkeypatch):
    overrides = {
        "gan.length": LENGTH,
        "gan.steps": 3,
        "gan.discriminator_every": 2,
        "gan.checkpoint_seconds": 0,
    }
    results = jaxdecept.gan(runs("bert"), planted, tmp_path / "unbroken", overrides=overrides)
    lines = table(tmp_path / "unbroken/samples.csv")
    assert list(lines[0])[:2] == ["label", "text"]
    assert [(x["stage"], x["label"], x["samples"]) for x in results["samples"]] == [
        (stage, label, 40) for label in ("truthful", "deceptive") for stage in ("before", "after")
    ]
    judged = jaxdecept.load(runs("bert")).predict_proba(
        jaxdecept.read_corpus(tmp_path / "unbroken/samples.csv")
    )
    np.testing.assert_allclose(judged, [float(line["judge_p_deceptive"]) for line in lines], atol=1e-5)

    losses = table(tmp_path / "unbroken/losses.csv")
    assert [bool(line["discriminator_loss"]) for line in losses] == [True, False, True] * 2

    saves, save = [], Checkpoints.save

    def save_and_stop(self, *args):
        saves.append(save(self, *args))
        if len(saves) == 4:  # in the second class
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        jaxdecept.gan(runs("bert"), planted, tmp_path / "broken", overrides=overrides)
    jaxdecept.gan(runs("bert"), planted, tmp_path / "broken", overrides=overrides)
    assert len(saves) == 6
    for name in "samples.csv", "losses.csv", "deceptive-generator.safetensors", "all-tag-counts.png":
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_what_cannot_make_a_gan_is_refused(runs, planted, small_corpus, tiny_encoder, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(ConfigError, match="is ngram"):
        jaxdecept.gan(runs("ngram"), planted, out)
    with pytest.raises(ConfigError, match=r"Did you mean 'gan\.steps'"):
        jaxdecept.gan(runs("bert"), planted, out, overrides={"gan.step": 1})
    with pytest.raises(ConfigError, match="learns nothing"):
        jaxdecept.gan(
            runs("bert"), planted, out, overrides={"gan.recipe": "paper", "gan.adversarial_weight": 0}
        )
    with pytest.raises(DataError, match=r"Lower gan\.length"):
        jaxdecept.gan(runs("bert"), planted, out, overrides={"gan.length": 25})
    with pytest.raises(DataError, match="none of the training rows"):
        jaxdecept.gan(runs("bert"), small_corpus, out, overrides={"gan.length": 6})
    headless = {"model.encoder": tiny_encoder, "train.epochs": 1, "model.bert.head": "linear"}
    jaxdecept.train("bert", small_corpus, tmp_path / "headless", overrides=headless)
    with pytest.raises(ConfigError, match=f"{tiny_encoder.name}' has no masked-LM head"):
        jaxdecept.gan(tmp_path / "headless", small_corpus, out)
    assert not out.exists()
