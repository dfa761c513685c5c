"""All that experiments know of a classifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from jaxdecept.data import Corpus


class Classifier(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """What it reads: "audio", "text" or both."""

    def fit(self, train: Corpus, validation: Corpus, *, scratch: Path | None = None) -> Mapping[str, Any]:
        """Learn, and give a JSON record of the training. Work left in `scratch` is resumed."""

    def predict_proba(self, corpus: Corpus) -> np.ndarray:
        """[N] the probability that each row is deceptive."""

    def predict_heads(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """The probabilities of "main", and of any part that also gives its own."""

    def save(self, folder: Path) -> None: ...

    def restore(self, folder: Path) -> None: ...
