"""Synthetic inputs of realistic shapes, and models of the papers' sizes with random weights."""

import itertools
import math
import string
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxdecept.batch import Examples, Sequences, Values
from jaxdecept.bench.random_encoder import write_random_encoder
from jaxdecept.classifiers.branch import Architecture
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.classifiers.protocol import Task
from jaxdecept.config.reading import Config, read_config
from jaxdecept.data import Corpus, Split, read_corpus, synthetic_corpus
from jaxdecept.inputs.base import Shared
from jaxdecept.inputs.statistics import AcousticVectors

WORDS = ["".join(word) for word in itertools.product(string.ascii_lowercase, repeat=4)][:30_517]
# The sizes of each family's base model, where they are not BERT's.
ENCODERS: dict[str, dict[str, Any]] = {
    "bert": {},
    "distilbert": {"layers": 6},
    "xlm-roberta": {"vocab_size": 250_002, "positions": 514},
    "modernbert": {"layers": 22, "inner_width": 1152, "vocab_size": 50_368, "positions": 8192},
}
_TINY_ENCODER = {"layers": 2, "width": 24, "inner_width": 48}
_SPOKEN_WORDS = 8000
_FRAMES_PER_SECOND = 160
_ENDLESS = 1_000_000  # epochs
_SORTED_RUN = 64  # clips of one length, as a length-sorted batch of a large corpus would be


def _log_normal(rows: int, median: float, mean: float, most: float) -> np.ndarray:
    """Whole lengths at evenly spaced quantiles, so that a small workload has a large one's shape."""
    sigma = math.sqrt(2 * math.log(mean / median))
    deviates = np.array([NormalDist().inv_cdf((row + 0.5) / rows) for row in range(rows)])
    return np.rint(median * np.exp(sigma * deviates)).clip(1, most).astype(int)


def _texts(lengths: np.ndarray, vocabulary: int) -> list[str]:
    random = np.random.default_rng(0)
    ranks = ((vocabulary + 1) ** random.random(lengths.sum()) - 1).astype(int)  # Zipf's law
    parts = np.split(ranks, np.cumsum(random.permutation(lengths))[:-1])
    return [" ".join(WORDS[rank] for rank in part) for part in parts]


class UntrainedModel(NeuralClassifier):
    """A network with the vocabulary of a corpus. `initialise` gives it its first weights."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        assert isinstance(config.model, Architecture)
        super().__init__(config.model, config.features, config.train, seed=config.seed)
        self.config = config
        for stream in self.streams.values():
            stream.fit(corpus, Shared())

    def initialise(self, examples: Examples) -> None:
        """`untrained` then describes its training on all of the `examples`."""
        rows = np.arange(len(examples))
        task = Task.alone(Corpus(texts=[""] * len(rows), labels=rows % 2), Split(rows, rows[:0], rows[:0]))
        self.untrained = self.member_on(examples.inputs, task)
        self.adopt_weights(self.untrained.to_stored(self.untrained.weights))


@dataclass(frozen=True)
class Workloads:
    """Makes inputs in `folder`. `scale` multiplies the rows; `tiny` shrinks the models, for a smoke run."""

    folder: Path
    scale: float = 1.0
    tiny: bool = False
    devices: int | None = None

    def rows(self, usual: int) -> int:
        return max(round(usual * self.scale), min(usual, 8))

    def speech(self, rows: int, seconds: float | None = None) -> Corpus:
        """WAV files and transcripts, shaped as CXD's units unless `seconds` fixes their length."""
        folder = self.folder / f"synthetic-speech-{rows}-{seconds}"
        manifest = next(folder.glob("*.csv"), None) or synthetic_corpus(
            folder, rows=rows, seed=0, durations=seconds
        )
        return read_corpus(manifest)

    def texts(self, kind: str, rows: int) -> Corpus:
        """Shaped as Ott's reviews for an encoder, and as CXD's units otherwise."""
        if kind in ENCODERS:
            return Corpus(texts=_texts(_log_normal(rows, 155, 178, 510), len(WORDS)))
        return Corpus(texts=_texts(_log_normal(rows, 3, 4.46, 47), _SPOKEN_WORDS))

    def config(self, kind: str) -> Config:
        overrides: dict[str, object] = {"train.devices": self.devices or 0, "train.epochs": _ENDLESS}
        if kind in ENCODERS:
            encoder = self.folder / f"random-{kind}"
            if not (encoder / "model.safetensors").exists():
                sizes = ENCODERS[kind] | (_TINY_ENCODER if self.tiny else {})
                write_random_encoder(encoder, WORDS, model_type=kind, masked_lm=True, **sizes)
            return read_config(
                "bert", overrides | {"model.encoder": encoder, "model.bert.trained_layers": "all"}
            )
        overrides["features.glove"] = ""
        if self.tiny:
            overrides |= {"model.dense.width": 16, "model.dense.layers": 2} if "blstm" not in kind else {}
            overrides |= {"model.lstm.units": 8} if kind != "dnn" else {}
        return read_config(f"paper/{kind}", overrides)

    def model(self, kind: str, corpus: Corpus) -> UntrainedModel:
        """An untrained model whose vocabulary and scalers fit `corpus`."""
        model = UntrainedModel(self.config(kind), corpus)
        model.initialise(model.encode(corpus.take(range(min(len(corpus), 256)))))
        return model

    def model_and_features(self, kind: str, rows: int) -> tuple[UntrainedModel, Examples]:
        """An untrained model, and labelled random features for it. No audio is made or read."""
        random = np.random.default_rng(0)
        known_texts = self.texts(kind, max(rows, 8 if kind in ENCODERS else 20_000))
        model = UntrainedModel(self.config(kind), known_texts)
        inputs: dict[str, Values] = {}
        for name, stream in model.streams.items():
            if stream.column == "text":
                inputs[name] = stream.encode(self.texts(kind, rows), Shared())
            elif isinstance(stream, AcousticVectors):
                inputs[name] = random.standard_normal((rows, 384), np.float32)
            else:
                frames = _log_normal(rows, 1.06 * _FRAMES_PER_SECOND, 1.38 * _FRAMES_PER_SECOND, 750)
                runs = np.array_split(frames, math.ceil(rows / _SORTED_RUN))
                lengths = random.permutation(np.concatenate([np.full_like(run, run.mean()) for run in runs]))
                inputs[name] = Sequences.of([random.standard_normal((n, 13), np.float32) for n in lengths])
        examples = Examples(inputs, np.arange(rows) % 2)
        model.initialise(examples)
        return model, examples
