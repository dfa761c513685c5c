"""The files of a run, and the rules for writing into its folder."""

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import xxhash

from jaxdecept import files
from jaxdecept.config.reading import Config, read_config
from jaxdecept.data import Corpus, Reading
from jaxdecept.data.splitting.copies import Signatures
from jaxdecept.data.splitting.splits import natural_order
from jaxdecept.errors import ConfigError, RunError
from jaxdecept.files import read_arrays, write_arrays, write_text
from jaxdecept.runs import rules

_HEADS = "heads"
_SIGNATURES = "signatures"
_PACKAGES = "jaxdecept", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "soxr", "scikit-learn"


class Row(NamedTuple):
    """What a run remembers of each row of its data."""

    id: str
    text: str | None  # a fingerprint, also of any further columns that the model reads
    words: str | None  # a fingerprint that ignores case, spacing and punctuation
    audio: str | None  # a fingerprint, if the model reads audio
    label: int
    speaker: str | None
    split: str  # "train", "validation", "test" or "unused"; in a cross-validation, "fold NAME"


class Seen(NamedTuple):
    """The rows of a run's data, and how to recognise their copies."""

    rows: list[Row]
    signatures: Signatures | None


class RunFolder:
    """`run.json` is written first and marks the folder as a run; `metrics.json`, last, marks it finished."""

    def __init__(self, path: str | Path) -> None:
        if not isinstance(path, str | os.PathLike):
            raise RunError(
                f"A run is named by its folder, and not by a {type(path).__name__}. "
                "For a model in memory, call model.save(folder) first."
            )
        self.path = files.local_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.folds = self.path / "folds"
        self.model = self.path / "model"
        self.splits = self.path / "splits.csv"
        self.predictions = self.path / "predictions.csv"
        self.report = self.path / "report.html"
        self._earlier = self.path / "earlier"
        self._record = self.path / "run.json"
        self._config = self.path / "config.toml"
        self._rows = self.path / "rows.json"
        self._metrics = self.path / "metrics.json"
        self._reading = self.path / "reading.json"
        self._signatures = self.path / f"{_SIGNATURES}.safetensors"

    @property
    def is_finished(self) -> bool:
        return self._record.is_file() and self._metrics.is_file()

    @property
    def has_training(self) -> bool:
        """Whether starting afresh would lose anything."""
        begun = any(self.checkpoints.glob("*/")) or any(self.folds.glob("*/"))
        return self.is_finished or (self._record.is_file() and begun)

    def pooled_predictions(self, by: str) -> Path:
        """Where a cross-validation keeps its predictions for the groups of a column of any name."""
        name = re.sub(r"[^\w+]", lambda mark: quote(mark[0], safe=""), by)
        return self.path / f"predictions-by-{name}.csv"

    @property
    def prediction_files(self) -> list[Path]:
        """Those that exist, of rows and of groups."""
        return [*self.path.glob(self.predictions.name), *self.path.glob("predictions-by-*.csv")]

    def require_finished(self) -> None:
        self.read_config()
        if not self.is_finished:
            raise RunError(f"{self.path} has not finished training. Run the same command again to resume it.")

    def require_model(self) -> None:
        if self.folds.is_dir():
            raise RunError(f"{self.path} is a cross-validation. Give one of the runs in {self.folds}.")
        self.require_finished()

    def fingerprint(self) -> str:
        """Of a finished run's settings, rows and predictions."""
        predictions = self.read_heads()["main"].tolist()
        return files.fingerprint([self.read_settings(), self.read_rows(), predictions])

    def stamp(self) -> bytes:
        """Differs once the run has been replaced or removed."""
        return self._metrics.read_bytes() if self._metrics.is_file() else b""

    def require_no_run(self) -> None:
        """For a folder that is to hold runs."""
        if self.has_training:
            raise RunError(f"{self.path} is a run. Give --out a new folder.")

    def claimed(self) -> AbstractContextManager[None]:
        return rules.claimed(self.path, self._record, "run")

    def replacement(self) -> "RunFolder":
        """Where a run is trained that takes this one's place only once it is whole."""
        return RunFolder(self.path / ".replacement")

    def take_over(self, finished: "RunFolder") -> None:
        self._clear()
        for path in sorted(finished.path.iterdir(), key=lambda path: path == finished._metrics):
            path.replace(self.path / path.name)
        finished.path.rmdir()

    def start(
        self, config: Config, rows: list[Row], source: str, split_rules: int, given: Mapping[str, str]
    ) -> None:
        """Drop what an earlier run wrote here, and describe the new one."""
        self._clear()
        record = {
            "format": rules.FORMAT,
            "data": source,
            "split_rules": split_rules,
            "config_fingerprint": xxhash.xxh3_128_hexdigest(config.to_toml().encode()),
            "config": config.to_table(),
            "packages": {name: _version(name) for name in _PACKAGES},
        }
        if given:
            record["given"] = given
        write_text(self._record, json.dumps(record, indent=2))
        write_text(self._config, config.to_toml())
        write_text(self._rows, json.dumps(rows))

    def _clear(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        self._metrics.unlink(missing_ok=True)
        for file in *self.prediction_files, self.splits, self.report, self._reading, self._signatures:
            file.unlink(missing_ok=True)
        for folder in self.model, self.folds, self._earlier:
            shutil.rmtree(folder, ignore_errors=True)

    def write_report(self, kind: str, results: dict[str, Any], test: Corpus, p: np.ndarray) -> None:
        from jaxdecept.reports import html  # slow to import, and not needed to predict

        write_text(self.report, html.render(kind, results, test, p))

    def read_heads(self) -> dict[str, np.ndarray]:
        """The probabilities that each head gave the test rows."""
        with self.reading():
            return read_arrays(self.path, _HEADS)

    def finish(self, metrics: dict[str, Any], heads: dict[str, np.ndarray]) -> None:
        write_arrays(self.path, heads, _HEADS)
        self.write_metrics(metrics)
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_text(self._metrics, json.dumps(metrics, indent=2, allow_nan=False))

    def write_origin(self, reading: Reading | None, signatures: Signatures) -> None:
        """Remember how the data was read, and how to recognise copies of its rows."""
        if reading:
            write_text(self._reading, json.dumps(dataclasses.asdict(reading), indent=2))
        write_arrays(self.path, signatures.as_arrays(), _SIGNATURES)

    def write_earlier(self, seen: Sequence[Seen]) -> None:
        """Remember the rows of the runs that this one started from."""
        for number, (rows, signatures) in enumerate(seen, start=1):
            folder = RunFolder(self._earlier / str(number))
            write_text(folder._rows, json.dumps(rows))
            if signatures:
                folder.write_origin(None, signatures)

    def read_seen(self) -> list[Seen]:
        """This run's rows, and then those of the runs that it started from."""
        folders = [self, *map(RunFolder, sorted(self._earlier.glob("*/")))]
        return [Seen(folder.read_rows(), folder.read_signatures()) for folder in folders]

    def read_given(self) -> dict[str, str]:
        """Fingerprints of what a script gave the run beside its config."""
        return self._read_record().get("given", {})

    def read_reading(self) -> Reading | None:
        """The columns and labels of the table that the run was trained on; None if it remembers none."""
        if not self._reading.is_file():
            return None
        with self.reading():
            return Reading(**json.loads(self._reading.read_bytes()))

    def read_signatures(self) -> Signatures | None:
        """Of the rows of `read_rows`; None for a run that has stored none."""
        if not self._signatures.is_file():
            return None
        with self.reading():
            return Signatures.from_arrays(read_arrays(self.path, _SIGNATURES))

    def read_config(self) -> Config:
        """The settings that the run was trained with. config.toml is a copy, which its owner may edit."""
        with self.reading():
            return read_config(self.read_settings())

    def read_settings(self) -> dict[str, Any]:
        """The config as it was stored, without the settings that have been added since."""
        with self.reading():
            return self._read_record()["config"]

    def split_rules(self) -> int:
        """The version of the rules by which the rows were split."""
        return self._read_record().get("split_rules", 1)

    def _read_record(self) -> dict[str, Any]:
        if not self._record.is_file():
            raise RunError(f"{self.path} is not a run: it has no run.json. Give the --out folder of train.")
        with self.reading():
            record = json.loads(self._record.read_bytes())
            rules.require_known_format(record["format"], self.path)
            return record

    def read_rows(self) -> list[Row]:
        with self.reading():
            return [Row(*row) for row in json.loads(self._rows.read_bytes())]

    def read_metrics(self) -> dict[str, Any]:
        with self.reading():
            return json.loads(self._metrics.read_bytes())

    def reading(self) -> AbstractContextManager[None]:
        return rules.reading(self.path, "run")


def runs_within(paths: Sequence[str | Path] | str | Path) -> list[Path]:
    """Each run; in place of a cross-validation or a folder of runs, those inside it."""
    runs: dict[Path, Path] = {}
    for folder in map(RunFolder, [paths] if isinstance(paths, str | Path) else paths):
        parent = folder.folds if folder.folds.is_dir() else folder.path
        inside = natural_order([record.parent.name for record in parent.glob("[!.]*/run.json")])
        for run in [parent / name for name in inside] or [folder.path]:
            runs.setdefault(run.resolve(), run)
    if not runs:
        raise ConfigError("Give at least one run.")
    return list(runs.values())


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
