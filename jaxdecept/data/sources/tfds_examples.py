"""A corpus as the examples of a TensorFlow Datasets data set, and Ott as one. No TensorFlow is needed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.data.audio import SAMPLE_RATE, read_clips
from jaxdecept.data.columns import COLUMNS, locate
from jaxdecept.data.corpus import PARTS, Corpus
from jaxdecept.data.manifest import corpus_from_table
from jaxdecept.data.sources import ott
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables import archives
from jaxdecept.data.tables.reading import name_key
from jaxdecept.errors import DataError, import_extra

tfds: Any = import_extra("tensorflow_datasets", extra="tfds")

_CLIPS_AT_ONCE = 512


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask its public bucket about a data set of this name."""


class CorpusBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A corpus without a split column is all in "train". Audio is float32 at 16 kHz."""

    VERSION = tfds.core.Version("1.0.0")
    description = ""
    corpus: Corpus

    def _features(self) -> list[str]:
        names = list(_cells(self.corpus))
        if self.corpus.clips:
            names.append("audio")
        return names

    def _info(self) -> Any:
        kinds = {
            "label": tfds.features.ClassLabel(names=CLASSES),
            "audio": tfds.features.Tensor(
                shape=(None,), dtype=np.float32, encoding="bytes", doc=f"{SAMPLE_RATE} Hz"
            ),
        }
        features = tfds.features.FeaturesDict(
            {name: kinds.get(name, tfds.features.Text()) for name in self._features()}
        )
        return _LocalInfo(
            builder=self, description=self.description, features=features, disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        parts = np.array(self.corpus.splits or ["train"] * len(self.corpus))
        return {
            part: self._generate_examples(self.corpus.take(parts == part)) for part in PARTS if part in parts
        }

    def _generate_examples(self, rows: Corpus) -> Iterator[tuple[int, dict[str, Any]]]:
        cells = _cells(rows)
        for first in range(0, len(rows), _CLIPS_AT_ONCE):
            sounds = dict(read_clips((rows.clips or ())[first : first + _CLIPS_AT_ONCE]))
            for row in range(first, min(first + _CLIPS_AT_ONCE, len(rows))):
                sound = {"audio": sounds[row - first]} if sounds else {}
                yield row, {name: values[row] for name, values in cells.items()} | sound


class Ott(CorpusBuilder):
    """Deceptive Opinion Spam v1.4, from `source` if it is not to be downloaded."""

    description = (
        "1,600 hotel reviews, half of them deceptive, in five hotel-disjoint folds. "
        "Ott, Choi, Cardie and Hancock (2011); Ott, Cardie and Hancock (2013). CC BY-NC-SA 3.0."
    )

    def __init__(
        self, *, source: str | Path = "ott", file_format: str = "array_record", **options: Any
    ) -> None:
        self._source = source
        super().__init__(file_format=file_format, **options)

    def _features(self) -> list[str]:
        return ["id", "text", "label", "speaker", "fold", "polarity"]

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        path = ott.download() if self._source == "ott" else Path(self._source).expanduser()
        with archives.opened(path) as archive:
            table = ott.read(archive)
        if table is None:
            raise DataError(f"{path} holds no reviews of Ott. Name the corpus's zip or folder.")
        self.corpus = corpus_from_table(table, path, locate(table, {}, {}))
        return super()._split_generators(dl_manager)


def prepare(builder: Any) -> None:
    """Write the data set's files, without looking for a copy in TFDS's own bucket."""
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config, file_format="array_record")


def _cells(corpus: Corpus) -> dict[str, Any]:
    ours = {
        "id": corpus.ids,
        "text": corpus.texts,
        "label": corpus.labels,
        "speaker": corpus.speakers,
        "fold": corpus.folds,
    }
    others = {re.sub(r"\W", "_", name): values for name, values in corpus.metadata.items()}
    kept = {name: values for name, values in others.items() if name_key(name) not in COLUMNS}
    return {name: values for name, values in ours.items() if values is not None} | kept
