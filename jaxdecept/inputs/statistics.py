"""One vector of acoustic statistics per row: from its recording, or from a table made elsewhere."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import features
from jaxdecept.data import Corpus
from jaxdecept.errors import DataError
from jaxdecept.files import write_text
from jaxdecept.inputs.base import FeatureSettings
from jaxdecept.inputs.memo import once

_FILE = "table_columns.json"


def extract(corpus: Corpus, kind: str, settings: FeatureSettings, *, training: bool) -> Any:
    """Features of the corpus's recordings. Only training uses the cache on disk."""
    clips, backend, cache = (
        corpus.recordings(f"computing {kind}"),
        settings.backend,
        training and settings.cache,
    )
    return once(
        (clips, kind, backend),
        lambda: features.extract(clips, kind, backend=backend, cache=cache, progress=True),
    )


class AcousticVectors:
    """A corpus's own table of features wins over `features.acoustic`, and is matched by column name."""

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings
        self._table_names: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self._table_names or features.feature_names(self.settings.acoustic)

    def check_sources(self) -> None:
        features.extract([], self.settings.acoustic, backend=self.settings.backend, cache=False)

    def fit(self, train: Corpus) -> None:
        self._table_names = train.features.names if train.features else None

    def encode(self, corpus: Corpus, *, training: bool) -> np.ndarray:
        """[N, F], in the order of `names`."""
        if table := corpus.features:
            places = {name: place for place, name in enumerate(table.names)}
            if missing := [name for name in self.names if name not in places]:
                raise DataError(
                    f"The features of {corpus.source} lack {len(missing)} of the {len(self.names)} that this "
                    f"model reads, such as '{missing[0]}'. Make them as the training features were made."
                )
            return table.values[:, [places[name] for name in self.names]]
        if self._table_names and self._table_names != features.feature_names(self.settings.acoustic):
            raise DataError(
                f"This model was trained on a table of {len(self.names)} features made elsewhere, such as "
                f"'{self.names[0]}', so it cannot read recordings. Give it such a table with --features."
            )
        return extract(corpus, self.settings.acoustic, self.settings, training=training)

    def save(self, folder: Path) -> None:
        if self._table_names:
            write_text(folder / _FILE, json.dumps(self._table_names))

    def restore(self, folder: Path) -> None:
        if (folder / _FILE).exists():
            self._table_names = tuple(json.loads((folder / _FILE).read_bytes()))
