"""TensorFlow Datasets builders for Ott and for any corpus. Importing this registers Ott."""

import re
from pathlib import Path
from typing import Any

from jaxdecept.data.corpus import Corpus
from jaxdecept.data.reading import read_corpus
from jaxdecept.data.sources.tfds_examples import CorpusBuilder, Ott, prepare
from jaxdecept.errors import DataError

__all__ = ["ManifestBuilder", "Ott", "prepare"]


class ManifestBuilder(CorpusBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Any corpus, or anything that `read_corpus` reads, under a name of your choice."""

    def __init__(
        self, corpus: Corpus | str | Path, name: str, *, file_format: str = "array_record", **options: Any
    ) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise DataError(
                f"TFDS cannot use the name '{name}'. Start with a-z, and go on with a-z, 0-9 and _."
            )
        self.name = name
        self.corpus = corpus if isinstance(corpus, Corpus) else read_corpus(corpus)
        if self.corpus.features:
            raise DataError(
                f"{self.corpus.source} is a table of features. TFDS data sets hold texts and recordings."
            )
        self.corpus.check_audio()
        self.description = f"From {Path(self.corpus.source).name}."
        super().__init__(file_format=file_format, **options)
