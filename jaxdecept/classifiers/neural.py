"""A Flax network with the features that feed it."""

import functools
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np

from jaxdecept.batch import Batch
from jaxdecept.classifiers.branches import Architecture
from jaxdecept.classifiers.protocol import Classifier, EpochWatcher
from jaxdecept.classifiers.text_streams import TextStream
from jaxdecept.config.reading import Config
from jaxdecept.data import Corpus
from jaxdecept.devices import Devices, compute_dtype
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.packing import Packer
from jaxdecept.engine.predict import Predictor, probabilities
from jaxdecept.engine.rates import take_rates
from jaxdecept.engine.schedule import best_epoch
from jaxdecept.engine.weights import Weights, flat, nested
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.models.network import Hybrid, SingleBranch

if TYPE_CHECKING:
    from jaxdecept.engine.checkpoint import Checkpoints
    from jaxdecept.engine.loop import Trainer

_HEADS = "main", "auxiliary"


class NeuralClassifier(Classifier):
    """After `fit` or `restore`, `module` and `variables` are the pure parts, scalers included."""

    module: nn.Module
    variables: dict[str, Any]

    def __init__(self, config: Config, devices: Devices | None = None) -> None:
        assert isinstance(config.model, Architecture)
        self.config = config
        self.devices = devices or Devices(config.train.parallel)
        self.streams = config.model.streams(config.features)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(stream.column for stream in self.streams.values())

    def check_sources(self) -> None:
        for stream in self.streams.values():
            stream.check_sources()

    def fit(
        self,
        train: Corpus,
        validation: Corpus,
        *,
        scratch: Path | None = None,
        watch: EpochWatcher | None = None,
    ) -> dict[str, Any]:
        from jaxdecept.engine.checkpoint import Checkpoints  # slow to import, and not needed to predict

        self.fit_streams(train)
        examples = self.encode(train, training=True)
        held_out = self.encode(validation, training=True) if len(validation) else None
        self.initialise(examples)
        seconds = self.config.train.checkpoint_seconds
        with closing(Checkpoints(scratch, seconds=seconds)) if scratch else nullcontext() as checkpoints:
            trainer = self.trainer(examples, held_out, checkpoints)
            del self.variables  # the trainer has its own
            self.variables = self.devices.replicate(nested(trainer.run(watch)))
        history = trainer.progress.history
        return {"best_epoch": best_epoch(self.config.train, history), "history": history}

    def fit_streams(self, train: Corpus) -> None:
        """The first step of `fit`: vocabularies, and the module whose sizes follow from them."""
        for stream in self.streams.values():
            stream.fit(train)
        self._build()

    def initialise(self, train: Examples) -> None:
        """The second step of `fit`: scalers, and pretrained or random weights."""
        pretrained: Weights = {}
        self._frozen: Weights = {}
        for name, stream in self.streams.items():
            loaded = stream.pretrained()
            pretrained |= _in_branch(name, loaded)
            self._frozen |= _in_branch(name, {path: None for path in loaded if stream.is_frozen(path)})
        self._pretrained = frozenset(pretrained)
        sample = Packer(train, 1).pack(train.lengths.argmin(0, keepdims=True))
        key = jax.random.key(self.config.seed)
        weights = jax.device_get(_random_weights(take_rates(self.module)[0], self._pretrained, key, sample))
        for name, stream in self.streams.items():
            weights |= _in_branch(name, stream.initialise(_of_branch(name, weights), train))
        self.variables = self.devices.replicate(nested(weights, pretrained))

    def trainer(
        self, train: Examples, validation: Examples | None = None, checkpoints: "Checkpoints | None" = None
    ) -> "Trainer":
        """The third step of `fit`: a loop that starts from the present variables."""
        from jaxdecept.engine.loop import Trainer

        return Trainer(
            self._predictor, jax.device_get(flat(self.variables)), self.config.train, train, validation,
            seed=self.config.seed, frozen=self._frozen, pretrained=self._pretrained, checkpoints=checkpoints,
        )  # fmt: skip

    def encode(self, corpus: Corpus, *, training: bool = False) -> Examples:
        """The corpus as the network reads it."""
        inputs = {s.field: s.encode(corpus, training=training) for s in self.streams.values()}
        return Examples(**inputs, labels=corpus.labels if training else None)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        return dict(zip(_HEADS, self.predict_examples(self.encode(corpus)).T, strict=False))

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        (reader,) = (stream for stream in self.streams.values() if isinstance(stream, TextStream))
        masked = reader.encode_masked(corpus, variants)
        # A span can change nothing, as where a word is unknown anyway or a text is cut before it.
        firsts: dict[tuple[int, bytes], int] = {}
        equals = [
            firsts.setdefault((row, np.concatenate(windows).tobytes()), index)
            for index, ((row, _), windows) in enumerate(zip(variants, masked, strict=True))
        ]
        distinct, places = np.unique(equals, return_inverse=True)
        rows = [variants[index].row for index in distinct]
        heard = {
            s.field: s.encode(corpus, training=False)[rows] for s in self.streams.values() if s != reader
        }
        examples = Examples(**heard, sequences=[masked[index] for index in distinct])
        return self.predict_examples(examples)[places, 0]

    def predict_examples(self, examples: Examples) -> np.ndarray:
        """[N, heads] probabilities of deceptive, from what `encode` gave."""
        return probabilities(self._predictor.logits(self.variables, examples))

    def save(self, folder: Path) -> None:
        for stream in self.streams.values():
            stream.save(folder)
        write_arrays(folder, flat(self.variables))

    def restore(self, folder: Path) -> None:
        for stream in self.streams.values():
            stream.restore(folder)
        self._build()
        self.variables = self.devices.replicate(nested(read_arrays(folder)))

    def _build(self) -> None:
        dtype = compute_dtype(self.config.train.precision)
        branches: dict[str, Any] = {name: stream.branch(dtype) for name, stream in self.streams.items()}
        self.module = SingleBranch(**branches) if len(branches) == 1 else Hybrid(**branches)
        lanes = max(stream.lanes for stream in self.streams.values())
        self._predictor = Predictor(self.module, self.devices, lanes=lanes)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_weights(module: nn.Module, pretrained: frozenset[str], key: jax.Array, sample: Batch) -> Weights:
    return {path: x for path, x in flat(module.init(key, sample)).items() if path not in pretrained}


def _in_branch(name: str, weights: Weights) -> Weights:
    """Paths within a branch to paths within the network."""
    return {path.replace("/", f"/{name}/", 1): x for path, x in weights.items()}


def _of_branch(name: str, weights: Weights) -> Weights:
    return {path.replace(f"/{name}/", "/", 1): x for path, x in weights.items() if path.split("/")[1] == name}
