"""Audio as one vector of statistics per row, and as MFCC frames."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.data import Corpus
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.weights import Weights
from jaxdecept.inputs.base import SCAN_LANES, FeatureSettings, Stream
from jaxdecept.inputs.statistics import AcousticVectors, extract
from jaxdecept.models.blstm import BLSTMSettings, FrameBLSTM
from jaxdecept.models.dnn import AcousticDNN
from jaxdecept.nn.mlp import MLPSettings

log = logging.getLogger(__name__)

_ROUNDING = 1e-6  # a feature that varies less than this share of its size is a constant


def _scaler(blocks: Sequence[np.ndarray]) -> Weights:
    """The mean and deviation of each column of the blocks [n, F], as if they were stacked."""
    count = sum(map(len, blocks))
    mean = np.sum([block.sum(0, np.float64) for block in blocks], axis=0) / count
    deviation = np.sqrt(np.sum([np.square(block - mean).sum(0) for block in blocks], axis=0) / count)
    deviation[deviation <= _ROUNDING * np.maximum(np.abs(mean), _ROUNDING)] = 1
    return {
        "scaler/standardize/mean": mean.astype(np.float32),
        "scaler/standardize/deviation": deviation.astype(np.float32),
    }


@dataclass
class AcousticStream(Stream):
    settings: FeatureSettings
    dense: MLPSettings

    column = "audio"
    field = "acoustic"

    def __post_init__(self) -> None:
        self.vectors = AcousticVectors(self.settings)

    def check_sources(self) -> None:
        self.vectors.check_sources()

    def fit(self, train: Corpus) -> None:
        self.vectors.fit(train)

    def encode(self, corpus: Corpus, *, training: bool) -> np.ndarray:
        return self.vectors.encode(corpus, training=training)

    def branch(self, dtype: DTypeLike) -> nn.Module:
        return AcousticDNN(self.dense, dtype)

    def initialise(self, random: Weights, train: Examples) -> Weights:
        assert train.acoustic is not None
        return _scaler(np.array_split(train.acoustic, 1 + len(train) // 1024))

    def save(self, folder: Path) -> None:
        self.vectors.save(folder)

    def restore(self, folder: Path) -> None:
        self.vectors.restore(folder)


@dataclass
class FrameStream(Stream):
    settings: FeatureSettings
    lstm: BLSTMSettings

    column = "audio"
    lanes = SCAN_LANES

    def encode(self, corpus: Corpus, *, training: bool) -> list[list[np.ndarray]]:
        clips, limit = extract(corpus, "mfcc", self.settings, training=training), self.settings.max_frames
        if limit and (cut := sum(len(frames) > limit for frames in clips)):
            log.warning("%d of %d rows are cut to features.max_frames = %d", cut, len(clips), limit)
        return [[frames[: limit or None]] for frames in clips]

    def branch(self, dtype: DTypeLike) -> nn.Module:
        return FrameBLSTM(self.lstm, dtype)

    def initialise(self, random: Weights, train: Examples) -> Weights:
        assert train.sequences is not None
        return _scaler([frames for (frames,) in train.sequences])
