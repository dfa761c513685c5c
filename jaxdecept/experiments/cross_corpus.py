"""Every run scored on every corpus: how far what was learnt on one carries over to the others."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from jaxdecept import files
from jaxdecept.data import CorpusSource, write_table
from jaxdecept.errors import ConfigError, DataError, JaxdeceptError
from jaxdecept.experiments.common_reading import read_for_runs
from jaxdecept.experiments.evaluation import ScoringData, score_run
from jaxdecept.reports.matrix import cell_scores, matrix_columns
from jaxdecept.runs import rules
from jaxdecept.runs.run_folder import RunFolder, runs_within
from jaxdecept.runs.training import load

log = logging.getLogger(__name__)

RESULTS = "matrix.json"  # written first, since it marks the folder as a matrix's
TABLE = "matrix.csv"
FIGURE = "matrix.png"


def evaluate_matrix(
    runs: Sequence[str | Path] | str | Path,
    corpora: Sequence[CorpusSource] | Mapping[str, CorpusSource],
    out: str | Path | None = None,
    *,
    by: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
    skip_bad_audio: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Score each run on the rows of each corpus that it has not seen.

    Args:
        runs: Folders of finished runs. A cross-validation or a folder of seeds stands for the runs in it.
        corpora: A list of what `read_corpus` takes, or a dict that names each.
        out: A folder for matrix.csv, matrix.png and matrix.json. An earlier matrix there is replaced.
        by: As in `evaluate`. The table and the figure then show the pooled scores.
        overrides: As in `load`.
        include_seen: As in `evaluate`.
        skip_bad_audio: As in `evaluate`.
        **reading: Further arguments of `read_corpus`, for every corpus.

    Returns:
        The names of the `runs` and of the `corpora`, `by`, and the `cells`, run after run. A cell has its
        `run`, its `corpus`, and what `evaluate` gives. Its `reason` is None, or says why it has no score.

    Raises:
        DataError: A corpus cannot be read, or no cell has a score.
        RunError: A folder is no finished run, or `out` holds other files.
    """
    folders = runs_within(runs)
    for folder in folders:
        RunFolder(folder).require_model()
    data = _read(folders, corpora, reading, by, skip_bad_audio=skip_bad_audio)
    names = _short_names([str(folder.absolute()) for folder in folders])
    target = None if out is None else _out_folder(out)
    with rules.claimed(target, target / RESULTS, "matrix") if target else nullcontext():
        cells = []
        for number, (name, folder) in enumerate(zip(names, folders, strict=True)):
            log.info("Scoring %s, run %d of %d", name, number + 1, len(folders))
            own = {corpus: for_runs[number] for corpus, for_runs in data.items()}
            row = _row(folder, own, overrides, include_seen=include_seen, is_alone=len(folders) == 1)
            cells += [{"run": name} | cell for cell in row]
        if all(cell["reason"] for cell in cells):
            reasons = dict.fromkeys(cell["reason"] for cell in cells)
            raise DataError("\n  ".join(["No run can be scored on any of these corpora:", *reasons]))
        matrix = {"runs": names, "corpora": list(data), "by": by, "cells": cells}
        if target:
            _write(target, matrix)
    return matrix


def _read(
    runs: Sequence[Path],
    corpora: Sequence[CorpusSource] | Mapping[str, CorpusSource],
    reading: Mapping[str, Any],
    by: str | None,
    *,
    skip_bad_audio: bool,
) -> dict[str, list[ScoringData]]:
    """Each corpus by its name, as each run reads it. Runs that read it alike share one object."""
    if not isinstance(corpora, Mapping | list | tuple) or not corpora:
        raise ConfigError('Give the corpora as a list, or as a dict that names them: {"calls": frame}.')
    sources = list(corpora.values() if isinstance(corpora, Mapping) else corpora)
    if len(sources) > 1 and (reading.get("features") or reading.get("speakers")):
        raise ConfigError(
            "--features and --speakers describe one corpus. With several, give each table of features as a "
            "corpus, and put the speakers in each one's own table."
        )
    columns = []
    for source in sources:
        read = read_for_runs(runs, source, reading)
        shared = {x: ScoringData(x, by, skip_bad_audio=skip_bad_audio) for x in read}
        columns.append([shared[corpus] for corpus in read])
    if isinstance(corpora, Mapping):
        return dict(zip(map(str, corpora), columns, strict=True))
    return dict(zip(_short_names([column[0].corpus.source for column in columns]), columns, strict=True))


def _row(
    run: Path,
    corpora: Mapping[str, ScoringData],
    overrides: Mapping[str, Any] | None,
    *,
    include_seen: bool,
    is_alone: bool,
) -> list[dict[str, Any]]:
    """One run's cells. Only one model is in memory at a time."""
    model = load(run, overrides)
    model.caches_features = not is_alone
    seen = RunFolder(run).read_seen()
    cells = []
    for name, data in corpora.items():
        cell: dict[str, Any] = {"corpus": name, "reason": None}
        try:
            cell |= score_run(model, run, seen, data, include_seen=include_seen)
        except JaxdeceptError as error:
            cell["reason"] = str(error)
        else:
            scores = cell_scores(cell)
            if not scores["test"]["n"]:
                cell["reason"] = " ".join(scores["notes"])
        cells.append(cell)
    return cells


def _short_names(paths: Sequence[str]) -> list[str]:
    """The shortest end of each path that no other has. Equal paths are numbered."""
    parts = [Path(path).parts for path in paths]
    names = []
    for number, own in enumerate(parts):
        others = set(parts) - {own}
        length = 1
        while length < len(own) and any(other[-length:] == own[-length:] for other in others):
            length += 1
        name = Path(*own[-length:]).as_posix()
        names.append(name if parts.count(own) == 1 else f"{name} ({parts[: number + 1].count(own)})")
    return names


def _out_folder(out: str | Path) -> Path:
    folder = files.local_path(out)
    if folder.suffix.lower() in (".csv", ".png", ".json"):
        raise ConfigError(f"Give --out a folder, such as {folder.with_suffix('')}, for {TABLE} and {FIGURE}.")
    return folder


def _write(folder: Path, matrix: Mapping[str, Any]) -> None:
    from jaxdecept.reports import figures  # slow to import

    figure = figures.cross_corpus(matrix)
    files.write_text(folder / RESULTS, json.dumps(matrix, indent=2, allow_nan=False))
    write_table(folder / TABLE, matrix_columns(matrix))
    files.write_bytes(folder / FIGURE, figure)
