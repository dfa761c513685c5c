"""The run that a model belongs to: one that has just trained, with or without a folder, or a stored one."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.classifiers.protocol import Classifier, Fitted
from jaxdecept.config.reading import Config
from jaxdecept.data import Corpus, Split, write_table
from jaxdecept.devices import is_first_host
from jaxdecept.errors import RunError
from jaxdecept.runs.baselines import fit_baselines
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.predictions import row_predictions
from jaxdecept.runs.resuming import OpenRun, open_run
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, score_subgroups
from jaxdecept.runs.script import Script


@dataclass(frozen=True, eq=False)
class TrainedRun:
    """All that a run's folder holds beside the model."""

    config: Config
    data: JobData
    split: Split
    columns: Sequence[str]
    script: Script
    fitted: Fitted
    with_report: bool

    @cached_property
    def metrics(self) -> dict[str, Any]:
        corpus = self.data.corpus
        test = corpus.take(self.split.test)
        results = score_heads(test, self.fitted.test) | {
            "data": corpus.source,
            "transcribed_by": corpus.transcribers,
            "skipped": self.data.skipped,
            "rows": sizes(self.split),
            "notes": notes(corpus, self.split, self.columns),
            "test_seconds": self.fitted.test_seconds,
            "training": self.fitted.record,
        }
        if self.with_report:
            baselines = fit_baselines(corpus, [self.split], with_audio="audio" in self.columns)
            results["baselines"] = [each.scores(np.asarray(test.labels)) for each in baselines]
            results["subgroups"] = score_subgroups(test, self.fitted.test["main"])
        return results

    def write(self, model: Classifier, run: OpenRun) -> None:
        """Fill the open folder, and finish it."""
        if not is_first_host():
            return
        corpus = self.data.corpus
        test = corpus.take(self.split.test)
        p = self.fitted.test["main"]
        if self.with_report:
            run.folder.write_report(self.config.model.kind, self.metrics, test, p)
        model.store(run.folder.model)
        write_table(run.folder.predictions, row_predictions(test, p))
        run.folder.write_earlier(self.script.seen)
        run.finish(self.metrics, self.fitted.test)

    def save(self, model: Classifier, out: str | Path, *, overwrite: bool) -> None:
        folder = _free_folder(out, overwrite)
        rows = self.data.rows(self.split.names(len(self.data.corpus)), self.columns)
        with open_run(folder, self.config, self.data, rows, overwrite=True, given=self.script.facts) as run:
            assert run is not None
            write_splits(run.folder, self.data.corpus, self.split)
            self.write(model, run)


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    stamp: bytes  # of the folder, when the model was loaded

    @property
    def metrics(self) -> dict[str, Any]:
        self._require_unchanged()
        return self.folder.read_metrics()

    def _require_unchanged(self) -> None:
        if self.folder.stamp() != self.stamp:
            raise RunError(
                f"{self.folder.path} no longer holds the run that this model was loaded from. "
                "Load it again, and save a model before its folder is replaced or moved."
            )

    def save(self, model: Classifier, out: str | Path, *, overwrite: bool) -> None:
        self._require_unchanged()
        folder = _free_folder(out, overwrite)
        with folder.claimed():
            copy = folder.replacement()
            shutil.rmtree(copy.path, ignore_errors=True)
            shutil.copytree(self.folder.path, copy.path, ignore=shutil.ignore_patterns(".*"))
            folder.take_over(copy)


def sizes(split: Split) -> dict[str, int]:
    return {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)}


def notes(corpus: Corpus, split: Split, columns: Sequence[str]) -> list[str]:
    found = list(split.notes)
    if (table := corpus.features) and "audio" in columns:
        found.append(f"The acoustic features are the {len(table.names)} columns of a table made elsewhere.")
    return found + machine_text_notes(corpus, columns)


def machine_text_notes(corpus: Corpus, columns: Collection[str]) -> list[str]:
    """A sentence on texts that no person wrote, if the model reads any."""
    if "text" not in columns or not corpus.transcribers:
        return []
    return [f"The texts include machine transcripts, by {' and '.join(corpus.transcribers)}."]


def write_splits(folder: RunFolder, corpus: Corpus, split: Split) -> None:
    if is_first_host():
        write_table(folder.splits, {"id": corpus.ids, "split": split.names(len(corpus))})


def _free_folder(out: str | Path, overwrite: bool) -> RunFolder:
    folder = RunFolder(out)
    if folder.has_training and not overwrite:
        raise RunError(f"{folder.path} already holds a run. Give another folder, or pass overwrite=True.")
    return folder
