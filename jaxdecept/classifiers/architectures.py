"""The `[model]` tables of our networks: the branches without a pretrained encoder, and their combinations."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import numpy as np

from jaxdecept.batch import Batch, Sequences, Values, Weights, flat, nested
from jaxdecept.classifiers.branch import (
    Architecture,
    Branch,
    Compute,
    Start,
    Training,
    fitted_scaler,
    register_branch,
)
from jaxdecept.classifiers.encoder_branch import EncoderBranch
from jaxdecept.data.columns import COLUMNS
from jaxdecept.data.tables.reading import name_key
from jaxdecept.devices import in_full_precision
from jaxdecept.engine.packing import Layout, round_up
from jaxdecept.errors import ConfigError
from jaxdecept.features.text.glove import read_glove
from jaxdecept.inputs.base import FeatureSettings
from jaxdecept.inputs.columns import Columns
from jaxdecept.inputs.frames import Frames
from jaxdecept.inputs.statistics import AcousticVectors
from jaxdecept.inputs.text import Words
from jaxdecept.models.bert_classifier import BertSettings
from jaxdecept.models.blstm import BLSTMSettings, FrameBLSTM, WordBLSTM
from jaxdecept.models.dnn import AcousticDNN
from jaxdecept.models.network import HEADS
from jaxdecept.nn.adjustable import RATES
from jaxdecept.nn.lstm import PROJECTIONS
from jaxdecept.nn.mlp import MLPSettings

log = logging.getLogger(__name__)

_SCANNED = Layout(lanes=256)  # each step of a scan is one matrix product with this many rows
_ANY_RATE = 0.5  # stands for every dropout rate, so that modules are equal and share a program
_EMBEDDING = "params/embedding"


def start_dense(dense: MLPSettings, training: Training) -> Start:
    """Dense layers over standardised vectors."""
    rates = dense.dropout if isinstance(dense.dropout, tuple) else (dense.dropout,) * dense.layers
    given = {f"{RATES}/mlp/dropout_{layer}/rate": np.float32(rate) for layer, rate in enumerate(rates)}
    alike = dataclasses.replace(dense, dropout=_ANY_RATE)
    scaler = fitted_scaler(training.values, training.rows)
    return Start(AcousticDNN(alike, training.compute.dtype), training.values, given | scaler)


def _with_rates_apart(lstm: BLSTMSettings) -> tuple[BLSTMSettings, Weights]:
    """Settings that are equal for all dropout rates, and those rates as variables."""
    rates = {"dropout": lstm.dropout}
    if lstm.input_dropout:  # at every step of a sequence, even a mask that drops nothing takes time
        rates["input_dropout"] = lstm.input_dropout
    alike = dataclasses.replace(lstm, **dict.fromkeys(rates, _ANY_RATE))  # type: ignore[arg-type]
    return alike, {f"{RATES}/{name}/rate": np.float32(rate) for name, rate in rates.items()}


@register_branch
@dataclass(frozen=True)
class DenseBranch(Branch[AcousticVectors]):
    kind: Literal["dnn"] = "dnn"
    dense: MLPSettings = MLPSettings()

    def input(self, features: FeatureSettings) -> AcousticVectors:
        return AcousticVectors(features)

    def module(self, input: AcousticVectors, compute: Compute) -> nn.Module:
        return AcousticDNN(self.dense, compute.dtype)

    def start(self, input: AcousticVectors, training: Training) -> Start:
        return start_dense(self.dense, training)


@register_branch
@dataclass(frozen=True)
class ColumnsBranch(Branch[Columns]):
    kind: Literal["columns"] = "columns"
    names: tuple[str, ...] = ()
    dense: MLPSettings = MLPSettings(layers=1, width=16, batch_norm=False, dropout=0.0)

    def __post_init__(self) -> None:
        if not self.names or not set(COLUMNS).isdisjoint(map(name_key, self.names)):
            raise ConfigError(
                'A branch of columns needs their names, as in names = ["openness", "age"]. '
                f"It cannot read these: {', '.join(COLUMNS)}."
            )

    def input(self, features: FeatureSettings) -> Columns:
        return Columns(self.names)

    def module(self, input: Columns, compute: Compute) -> nn.Module:
        return AcousticDNN(self.dense, compute.dtype)

    def start(self, input: Columns, training: Training) -> Start:
        return start_dense(self.dense, training)


@register_branch
@dataclass(frozen=True)
class FrameBranch(Branch[Frames]):
    kind: Literal["blstm-mfcc"] = "blstm-mfcc"
    lstm: BLSTMSettings = BLSTMSettings()

    layout = _SCANNED
    prediction_tunings = ("unsplit",)

    def input(self, features: FeatureSettings) -> Frames:
        return Frames(features)

    def module(self, input: Frames, compute: Compute) -> nn.Module:
        return FrameBLSTM(self.lstm, compute.dtype)

    def start(self, input: Frames, training: Training) -> Start:
        alike, rates = _with_rates_apart(self.lstm)
        scaler = fitted_scaler(training.values, training.rows)
        return Start(FrameBLSTM(alike, training.compute.dtype), training.values, rates | scaler)


@register_branch
@dataclass(frozen=True)
class WordBranch(Branch[Words]):
    kind: Literal["blstm-words"] = "blstm-words"
    lstm: BLSTMSettings = BLSTMSettings()

    layout = _SCANNED

    def input(self, features: FeatureSettings) -> Words:
        return Words(features)

    def module(self, input: Words, compute: Compute) -> nn.Module:
        return WordBLSTM(self.lstm, compute.dtype, len(input.vocabulary), input.settings.embedding_size)

    def start(self, input: Words, training: Training) -> Start:
        """The table has room for any fold's vocabulary. Its spare rows stay zero, so that L2 ignores them."""
        words = input.vocabulary.words
        every_word = training.shared.once(
            ("every word", training.job, input.settings.min_count, input.tokenizer),
            lambda: input.vocabulary_of(training.job, training.shared).words,
        )
        room = round_up(max(len(every_word), len(words)), per_doubling=8)

        def trimmed(weights: Weights) -> Weights:
            return {path: x[: len(words)] if path == _EMBEDDING else x for path, x in weights.items()}

        def widened(weights: Weights) -> Weights:
            spare = (0, room - len(words)), (0, 0)
            return {path: np.pad(x, spare) if path == _EMBEDDING else x for path, x in weights.items()}

        def adjusted(random: Weights) -> Weights:
            weights = trimmed(random)
            if input.settings.glove:
                vectors, found = _glove(input, training, every_word)
                weights[_EMBEDDING] = np.where(found[:, None], vectors, weights[_EMBEDDING])
            return widened(weights)

        alike, rates = _with_rates_apart(self.lstm)
        module = WordBLSTM(alike, training.compute.dtype, room, input.settings.embedding_size)
        return Start(module, training.values, rates, adjusted, to_stored=trimmed, from_stored=widened)

    def is_worth_preparing(self, input: Words, values: Values) -> bool:
        return isinstance(values, Sequences) and len(input.vocabulary) < len(values.values)

    def for_prediction(self, module: nn.Module, weights: Weights) -> Weights:
        """With each word projected into the LSTM's gates once, and not at every use."""
        return weights | _projections(module, weights)


@functools.partial(jax.jit, static_argnums=0)
@in_full_precision
def _projections(module: nn.Module, weights: Weights) -> Weights:
    one_word = Batch.from_padded(sequences=jax.numpy.ones((1, 1), int), lengths=jax.numpy.ones(1, int))
    return flat(module.apply(nested(weights), one_word, mutable=[PROJECTIONS])[1])


def _glove(input: Words, training: Training, every_word: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The vocabulary's vectors, and which words have one. The file is read once for all folds."""
    path, size = input.settings.glove, input.settings.embedding_size
    wanted = tuple(dict.fromkeys([*every_word, *input.vocabulary.words]))
    vectors, found = training.shared.once(
        ("glove", path, size, wanted), lambda: read_glove(path, wanted, dimensions=size)
    )
    places = {word: place for place, word in enumerate(wanted)}
    own = [places[word] for word in input.vocabulary.words]
    log.info("GloVe has %d of the %d words", found[own].sum(), len(own))
    return vectors[own], found[own]


@dataclass(frozen=True)
class HybridSettings(Architecture):
    kind: Literal["hybrid"] = "hybrid"
    dense: MLPSettings = MLPSettings()
    lstm: BLSTMSettings = BLSTMSettings()
    encoder: str = ""  # takes the place of the word embeddings and the BLSTM
    bert: BertSettings = BertSettings()

    def named_branches(self) -> Mapping[str, Branch]:
        words = (
            EncoderBranch(encoder=self.encoder, bert=self.bert)
            if self.encoder
            else WordBranch(lstm=self.lstm)
        )
        return {"acoustic": DenseBranch(dense=self.dense), "lexical": words}

    def auxiliary_branch(self) -> str:
        return "lexical"


@dataclass(frozen=True)
class NetworkSettings(Architecture):
    """Any branches under one head."""

    kind: Literal["network"] = "network"
    branches: Mapping[str, Branch] = dataclasses.field(default_factory=dict, hash=False)
    auxiliary: str = ""  # the branch that also has a head of its own

    def __post_init__(self) -> None:
        for name in self.branches:
            if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in HEADS or name.startswith("branches_"):
                raise ConfigError(
                    f"A branch cannot be named '{name}'. Start with a-z, go on with a-z, 0-9, - and _, "
                    "and avoid head and auxiliary_head."
                )
        if self.branches and self.auxiliary not in ("", *self.branches):
            raise ConfigError(f"model.auxiliary = '{self.auxiliary}' is none of: {', '.join(self.branches)}.")

    def named_branches(self) -> Mapping[str, Branch]:
        return self.branches

    def auxiliary_branch(self) -> str:
        return self.auxiliary
