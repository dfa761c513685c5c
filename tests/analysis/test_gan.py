import csv
import dataclasses

import jax
import numpy as np
import pytest

import jaxdecept
from jaxdecept.analysis.adversarial.adversaries import Adversaries, GanSettings, Pair
from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.batch import flat
from jaxdecept.devices import Devices
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.inputs.base import Shared

SETTINGS = GanSettings(steps=1, batch_size=6, length=6, generator_learning_rate=0.01, samples=60)


@pytest.fixture(scope="module")
def parts(runs, planted):
    judge = jaxdecept.load(runs("bert"))
    stream = judge.streams["branch"]
    encoder, variables = jaxdecept.nn.load_bert(stream.encoder)
    generator = Generator.over(encoder, stream.pieces, length=SETTINGS.length, top_k=100)
    pieces = stream.encode(planted, Shared())
    texts = [pieces[row][0][1:-1] for row in range(1, 20, 2)]
    return (
        generator,
        judge.module,
        jax.device_get(Pair(variables["params"], judge.variables["params"])),
        texts,
    )


def trained(parts, folder, devices=None, label=1, **changes):
    generator, module, first, texts = parts
    adversaries = Adversaries(
        generator, module, devices or Devices(count=1), dataclasses.replace(SETTINGS, **changes)
    )
    return adversaries, *adversaries.train(first, label, texts, Checkpoints(folder, seconds=1e9))


def test_a_step_changes_both_networks_alike_on_one_device_and_on_four(parts, tmp_path):
    first = parts[2]
    one, last, progress = trained(parts, tmp_path / "one")
    for before, after in zip(first, last, strict=True):
        assert all(not np.array_equal(x, flat(after)[path]) for path, x in flat(before).items())
    four, other, other_progress = trained(
        parts, tmp_path / "four", Devices("pmap", 4)
    )  # one holds only filler
    assert other_progress.history[0]["generator_loss"] == pytest.approx(
        progress.history[0]["generator_loss"], 1e-4
    )
    np.testing.assert_allclose(*(x.generator["mlm_head"]["bias"][5:] for x in (last, other)), atol=1e-4)
    np.testing.assert_array_equal(one.sample(first, 1)[0], four.sample(first, 1)[0])


def test_the_generator_learns_to_fool_a_fixed_discriminator(parts, tmp_path):
    first = parts[2]
    adversaries, last, _ = trained(parts, tmp_path, steps=60, discriminator_learning_rate=0)
    jax.tree.map(np.testing.assert_array_equal, first.discriminator, last.discriminator)
    before, after = (np.mean(adversaries.sample(params, 1)[1] > 0.5) for params in (first, last))
    assert before < 0.7 < 0.95 < after


def test_the_discriminator_learns_to_tell_real_crops_from_samples(parts, tmp_path):
    rates = {"generator_learning_rate": 1e-9, "discriminator_learning_rate": 0.002}
    adversaries, last, _ = trained(parts, tmp_path, label=0, steps=400, **rates)
    crops = adversaries.generator.framed(adversaries.crops(parts[3], np.random.default_rng(0)))
    p_real = jax.nn.softmax(adversaries._logits(last.discriminator, crops))[:, 0]
    assert adversaries.sample(last, 0)[1].mean() < 0.3 < 0.7 < p_real.mean()


def test_the_last_fill_equals_the_whole_models_and_the_discriminator_sees_the_drawn_words(parts):
    generator, _, (params, _), _ = parts
    greedy, keys = dataclasses.replace(generator, top_k=1), jax.random.split(jax.random.key(0), 40)
    samples = jax.jit(greedy.sample)(params, keys)
    assert not np.isin(samples.ids, generator.banned).any()
    rows, places = np.nonzero(samples.last_inputs == generator.mask_id)
    assert rows.tolist() == list(range(40))
    assert set(places.tolist()) == set(range(2, 8))  # the order is random
    variables = {"params": params}
    hidden = generator.encoder.apply(variables, samples.last_inputs, np.ones_like(samples.last_inputs))
    logits = generator.encoder.apply(variables, hidden, method="mlm_logits")[rows, places]
    np.testing.assert_array_equal(samples.ids[rows, places - 2], 5 + logits[:, 5:].argmax(1))

    table = jax.random.normal(keys[0], (generator.encoder.config.vocab_size, 3))
    np.testing.assert_array_equal(
        generator.word_vectors(params, samples, table), table[generator.framed(samples.ids)]
    )


@pytest.mark.usefixtures("nltk_data")
def test_an_interrupted_gan_resumes_to_the_unbroken_result(runs, planted, tmp_path, monkeypatch):
    overrides = {"gan.steps": 3, "gan.length": 6, "gan.samples": 7, "gan.checkpoint_seconds": 0}
    results = jaxdecept.gan(runs("bert"), planted, tmp_path / "unbroken", overrides=overrides)
    with (tmp_path / "unbroken/samples.csv").open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert list(lines[0])[:2] == ["label", "text"]
    assert [(x["stage"], x["label"], x["samples"]) for x in results["samples"]] == [
        (stage, label, 7) for label in ("truthful", "deceptive") for stage in ("before", "after")
    ]
    judged = jaxdecept.load(runs("bert")).predict_proba(
        jaxdecept.read_corpus(tmp_path / "unbroken/samples.csv")
    )
    np.testing.assert_allclose(judged, [float(line["judge_p_deceptive"]) for line in lines], atol=1e-5)

    saves, save = [], Checkpoints.save

    def save_and_stop(self, *args):
        saves.append(save(self, *args))
        if len(saves) == 5:  # in the second class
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
    with pytest.raises(DataError, match=r"Lower gan\.length"):
        jaxdecept.gan(runs("bert"), planted, out, overrides={"gan.length": 25})
    with pytest.raises(DataError, match="none of the training rows"):
        jaxdecept.gan(runs("bert"), small_corpus, out, overrides={"gan.length": 6})
    headless = {"model.encoder": tiny_encoder, "train.epochs": 1, "model.bert.head": "linear"}
    jaxdecept.train("bert", small_corpus, tmp_path / "headless", overrides=headless)
    with pytest.raises(ConfigError, match=f"{tiny_encoder.name}' has no masked-LM head"):
        jaxdecept.gan(tmp_path / "headless", small_corpus, out)
    assert not out.exists()
