"""One vector of acoustic statistics per row: from its recording, or from a table made elsewhere."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import features
from jaxdecept.data import Clip, Corpus
from jaxdecept.errors import DataError
from jaxdecept.files import write_text
from jaxdecept.inputs.base import FeatureSettings, Input, Shared

_FILE = "table_columns.json"


def extract(corpus: Corpus, kind: str, settings: FeatureSettings, shared: Shared) -> Any:
    """Features of the corpus's recordings, as `features.extract` gives them."""
    clips = corpus.recordings(f"computing {kind}")
    cache = shared.training and settings.cache
    # An analysis asks for one recording beside each of many versions of its text.
    numbers: dict[tuple[Clip, int], int] = {}
    places = [numbers.setdefault((clip, id(clip.waveform)), len(numbers)) for clip in clips]
    distinct = [clip for clip, _ in numbers]
    values = features.extract(distinct, kind, backend=settings.backend, cache=cache, progress=True)
    if len(distinct) == len(clips):
        return values
    return [values[place] for place in places] if isinstance(values, list) else values[places]


class AcousticVectors(Input):
    """A corpus's own table of features wins over `features.acoustic`, and is matched by column name.

    It gives [N, F] acoustic statistics, under `settings`, the `[features]` table.
    """

    column = "audio"

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings
        self._table_names: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self._table_names or features.feature_names(self.settings.acoustic)

    @property
    def acoustic_names(self) -> tuple[str, ...]:
        return self.names

    def check_sources(self) -> None:
        features.extract([], self.settings.acoustic, backend=self.settings.backend, cache=False)

    def fit(self, train: Corpus, shared: Shared) -> None:
        self._table_names = train.features.names if train.features else None

    def encode(self, corpus: Corpus, shared: Shared) -> np.ndarray:
        """[N, F], in the order of `names`."""
        return shared.once(self._key(corpus), lambda: self._vectors(corpus, shared))

    def outline(self, corpus: Corpus, shared: Shared) -> np.ndarray | None:
        if corpus.features or self._key(corpus) in shared:
            return None
        return np.broadcast_to(np.float32(0), (len(corpus), len(self.names)))

    def save(self, folder: Path) -> None:
        if self._table_names:
            write_text(folder / _FILE, json.dumps(self._table_names))

    def restore(self, folder: Path) -> None:
        if (folder / _FILE).exists():
            self._table_names = tuple(json.loads((folder / _FILE).read_bytes()))

    def _key(self, corpus: Corpus) -> Hashable:
        return "statistics", corpus, self.names, self.settings.backend

    def _vectors(self, corpus: Corpus, shared: Shared) -> np.ndarray:
        if table := corpus.features:
            places = {name: place for place, name in enumerate(table.names)}
            if missing := [name for name in self.names if name not in places]:
                raise DataError(
                    f"The features of {corpus.source} lack {len(missing)} of the {len(self.names)} that this "
                    f"model reads, such as '{missing[0]}'. Make them as the training features were made."
                )
            return table.values.take([places[name] for name in self.names], axis=1)
        if self._table_names and self._table_names != features.feature_names(self.settings.acoustic):
            raise DataError(
                f"This model was trained on a table of {len(self.names)} features made elsewhere, such as "
                f"'{self.names[0]}', so it cannot read recordings. Give it such a table with --features."
            )
        return extract(corpus, self.settings.acoustic, self.settings, shared)
