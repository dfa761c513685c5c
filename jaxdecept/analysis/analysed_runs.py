"""The runs that an analysis looks at, each with its rows."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import files
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Corpus
from jaxdecept.errors import ConfigError
from jaxdecept.experiments.evaluation import scored_rows
from jaxdecept.features.masking import Variant
from jaxdecept.runs import identity
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import usable_rows
from jaxdecept.runs.training import load
from jaxdecept.settings import suggest

WAYS = "delete", "mask"  # to hide text


@dataclass(frozen=True)
class AnalysedRun:
    run: Path
    rows: Corpus
    columns: Sequence[str]  # what its model reads
    overrides: Mapping[str, Any] | None
    fingerprint: str  # of the run and the rows

    def model(self) -> Classifier:
        return load(self.run, self.overrides)


def analysed_run(
    run: str | Path,
    corpus: Corpus,
    overrides: Mapping[str, Any] | None,
    *,
    include_seen: bool,
    skip_bad_audio: bool,
) -> AnalysedRun:
    """A finished run, with the rows of `corpus` that it held out. Without labels, those are all of them."""
    folder = RunFolder(run)
    columns = columns_of(run)
    corpus, _ = usable_rows(corpus, columns, skip_bad_audio=skip_bad_audio)
    if corpus.labels is None:
        rows = corpus
        unknown = dataclasses.replace(corpus, labels=np.zeros(len(corpus), int))
        described = [
            row._replace(label=-1) for row in identity.describe_rows(unknown, [""] * len(rows), columns)
        ]
    else:
        rows = scored_rows(run, corpus, columns, include_seen=include_seen)
        described = identity.describe_rows(rows, [""] * len(rows), columns)
    recorded = folder.read_rows()
    for index, match in identity.match_rows(described, recorded).items():  # as the run spelt its speakers
        described[index] = described[index]._replace(speaker=recorded[match].speaker)
    fingerprint = files.fingerprint([folder.fingerprint(), described, dict(overrides or {})])
    return AnalysedRun(folder.path, rows, columns, overrides, fingerprint)


def columns_of(run: str | Path) -> Sequence[str]:
    """What the model of a finished run reads."""
    folder = RunFolder(run)
    folder.require_model()
    return make_classifier(folder.read_config()).columns


def predictor(model: Classifier, hide: str) -> Callable[[Corpus, Sequence[Variant]], np.ndarray]:
    """What scores variants whose spans are hidden in one of the `WAYS`."""
    return model.predict_masked if hide == "mask" else model.predict_deleted


def require_text(run: str | Path) -> None:
    if "text" not in columns_of(run):
        raise ConfigError(f"{run} reads no text, so it has no words to hide. Give a run that does.")


def require_among(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"'{value}' is no {name}. {suggest(str(value), choices)}")
