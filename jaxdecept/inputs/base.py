"""A stream joins one column of a corpus to the branch of a network that reads it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import flax.linen as nn
from jax.typing import DTypeLike

from jaxdecept.data import Corpus
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.weights import Weights
from jaxdecept.errors import ConfigError
from jaxdecept.settings import Count, PositiveCount

SCAN_LANES = 256  # each step of a scan is one matrix product with this many rows


@dataclass(frozen=True)
class FeatureSettings:
    """The `[features]` table."""

    backend: Literal["jax", "reference"] = "jax"
    acoustic: str = "is09"  # the set of statistics that a DNN or a forest reads
    cache: bool = True
    max_frames: Count = 0  # MFCC frames kept of each clip; 0 keeps all

    min_count: PositiveCount = 2  # rarer training words are the unknown word
    embedding_size: PositiveCount = 64
    glove: str = ""  # a text or zip file, or "twitter"

    max_pieces: Count = 0  # word pieces per window; 0 is the encoder's limit
    truncate: bool = False  # keep the first window alone
    separate_sentences: bool = False

    def __post_init__(self) -> None:
        if self.acoustic == "mfcc":
            raise ConfigError("features.acoustic = 'mfcc' gives frames, not one vector. Train blstm-mfcc.")


class Stream(ABC):
    """Paths of weights are relative to the branch, such as "params/embedding"."""

    column: ClassVar[str]
    field: ClassVar[str] = "sequences"  # of `Examples`
    lanes: ClassVar[int] = 1  # that its branch needs to predict at full speed

    def check_sources(self) -> None:  # noqa: B027
        """As `Classifier.check_sources`."""

    def fit(self, train: Corpus) -> None:  # noqa: B027
        """Learn or fetch what encoding needs."""

    @abstractmethod
    def encode(self, corpus: Corpus, *, training: bool) -> Any:
        """The value of `field`. Only training uses the feature cache."""

    @abstractmethod
    def branch(self, dtype: DTypeLike) -> nn.Module: ...

    @abstractmethod
    def initialise(self, random: Weights, train: Examples) -> Weights:
        """Weights that replace random ones. `random` holds those that `pretrained` does not give."""

    def pretrained(self) -> Weights:
        """Weights that learn at the encoder's rate."""
        return {}

    def is_frozen(self, path: str) -> bool:
        return False

    def save(self, folder: Path) -> None:  # noqa: B027
        """Store what `fit` found."""

    def restore(self, folder: Path) -> None:  # noqa: B027
        """Read what `save` stored."""
