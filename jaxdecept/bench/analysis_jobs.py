"""The work of `ablate`, `swing` and `gan`, on synthetic texts whose tags and sentences need no NLTK data."""

import re
from functools import partial

import jax
import numpy as np

from jaxdecept.analysis.ablation import ablation_variants
from jaxdecept.analysis.adversarial.adversaries import Adversaries, Pair
from jaxdecept.analysis.adversarial.settings import GanSettings
from jaxdecept.analysis.adversarial.study import pretrained_generator
from jaxdecept.analysis.swing_sentences import swing_variants
from jaxdecept.analysis.tagging import Word
from jaxdecept.batch import flat
from jaxdecept.bench.job import Job
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.inputs.text import Pieces

_SENTENCE = re.compile(r"\S+(?: \S+){0,19}")  # Ott's have about 20 word pieces
_NOUN_EVERY = 6


def ablation(model: NeuralClassifier, corpus: Corpus) -> Job:
    """One tag and its control."""
    words = [
        [
            Word(word.span(), "DT" if at % _NOUN_EVERY else "NN")
            for at, word in enumerate(re.finditer(r"\S+", text))
        ]
        for text in corpus.texts or ()
    ]
    return _masking(model, corpus, ablation_variants(words, ["NN"], seed=0))


def swing(model: NeuralClassifier, corpus: Corpus) -> Job:
    sentences = [[sentence.span() for sentence in _SENTENCE.finditer(text)] for text in corpus.texts or ()]
    return _masking(model, corpus, swing_variants(sentences))


def _masking(model: NeuralClassifier, corpus: Corpus, variants: list[Variant]) -> Job:
    work = partial(model.predict_masked, corpus, variants)
    return Job(work, len(variants), "variants", model, corpus, variants=variants)


def gan_sampling(model: NeuralClassifier, corpus: Corpus) -> Job:
    """As many samples as the corpus has rows, with the discriminator's verdict on each."""
    settings, stream = GanSettings(samples=len(corpus)), model.streams["branch"]
    assert isinstance(stream, Pieces)
    generator, pretrained = pretrained_generator(model, stream, settings)
    adversaries = Adversaries(generator, model.module, model.devices, settings)
    params = Pair(pretrained, flat(jax.device_get(model.variables)))

    def first_scores() -> jax.Array:
        ids = generator.framed(np.full((len(corpus), 1 + settings.length), generator.mask_id))
        return generator.scores_at(pretrained, ids, 2 + np.arange(len(corpus)) % settings.length)[:, -100:]

    return Job(partial(adversaries.sample, params, 1), len(corpus), "samples", model, outputs=first_scores)
