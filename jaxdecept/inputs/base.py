"""An input turns one column of a corpus into the arrays that a classifier reads."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from jaxdecept.batch import Examples, Values
from jaxdecept.data import Corpus
from jaxdecept.errors import ConfigError
from jaxdecept.features.masking import Span, Variant
from jaxdecept.settings import Count, PositiveCount

Result = TypeVar("Result")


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

    max_pieces: Count = 0  # word pieces per window; 0 is the encoder's usual length
    truncate: bool = False  # keep the first window alone
    separate_sentences: bool = False

    def __post_init__(self) -> None:
        if self.acoustic == "mfcc":
            raise ConfigError("features.acoustic = 'mfcc' gives frames, not one vector. Train blstm-mfcc.")


class Shared:
    """What the folds, seeds and trials of a job compute only once. Files must not change meanwhile."""

    def __init__(self, *, training: bool = False) -> None:
        self.training = training  # only training uses the feature cache on disk
        self._kept: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """The result of `compute`, which runs the first time that `key` is asked for."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._kept:
                self._kept[key] = compute()
        return self._kept[key]


class Input(ABC):
    """Turns a column into arrays. Set `column`, and write `encode`.

    An input that learns from the training rows also writes `fit`, `save` and `restore`. `shared.once`
    keeps a result for all folds and seeds of a job.
    """

    column: ClassVar[str]  # "text", "audio", or the name of any other column

    @property
    def columns(self) -> tuple[str, ...]:
        """All that it reads, where that is more than `column`."""
        return (self.column,)

    @property
    def acoustic_names(self) -> tuple[str, ...]:
        """The name of each of its features, if they are acoustic. `ablate` groups them by these."""
        return ()

    def check_sources(self) -> None:  # noqa: B027
        """Refuse now what `fit` would refuse of the settings: a missing file, encoder or package."""

    def fit(self, train: Corpus, shared: Shared) -> None:  # noqa: B027
        """Learn or fetch what encoding needs."""

    @abstractmethod
    def encode(self, corpus: Corpus, shared: Shared) -> Values:
        """Vectors [N, F], or `Sequences` of ids or of frames."""

    def outline(self, corpus: Corpus, shared: Shared) -> Values | None:
        """Zeros in the shape of `encode`'s result, if that is slow, so that a model compiles meanwhile."""
        return None

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> Values:
        """As `encode`, for each variant. An input that reads text hides the variant's spans.

        By default their characters become spaces.
        """
        rows = np.array([variant.row for variant in variants])
        if self.column != "text":
            return Examples({"": self.encode(corpus, Shared())}).take(rows).inputs[""]
        texts = [_blanked((corpus.texts or ())[row], spans) for row, spans in variants]
        metadata = {name: [cells[row] for row in rows] for name, cells in corpus.metadata.items()}
        return self.encode(Corpus(texts=texts, metadata=metadata, source=corpus.source), Shared())

    def save(self, folder: Path) -> None:  # noqa: B027
        """Store what `fit` found."""

    def restore(self, folder: Path) -> None:  # noqa: B027
        """Read what `save` stored."""


def _blanked(text: str, spans: Sequence[Span]) -> str:
    for start, end in spans:
        text = text[:start] + " " * (end - start) + text[end:]
    return text
