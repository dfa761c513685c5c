"""The runs that an analysis looks at, each with its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxdecept import files
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Corpus
from jaxdecept.errors import ConfigError
from jaxdecept.experiments.evaluation import scored_rows
from jaxdecept.runs import identity
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import usable_rows
from jaxdecept.runs.training import load


@dataclass(frozen=True)
class AnalysedRun:
    run: Path
    rows: Corpus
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
    """A finished run that reads text, with the rows of `corpus` that it held out."""
    folder = RunFolder(run)
    folder.require_model()
    columns = make_classifier(folder.read_config()).columns
    if "text" not in columns:
        raise ConfigError(f"{run} reads no text, so there is nothing to mask. Give a run that does.")
    corpus, _ = usable_rows(corpus, [*columns, "label"], skip_bad_audio=skip_bad_audio)
    rows = scored_rows(run, corpus, columns, include_seen=include_seen)
    described = identity.describe_rows(rows, [""] * len(rows), columns)
    recorded = folder.read_rows()
    for index, match in identity.match_rows(described, recorded).items():  # as the run spelt its speakers
        described[index] = described[index]._replace(speaker=recorded[match].speaker)
    fingerprint = files.fingerprint([folder.fingerprint(), described, dict(overrides or {})])
    return AnalysedRun(folder.path, rows, overrides, fingerprint)
