"""The folder of an analysis: its tables, figures and report."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxdecept.data import write_table
from jaxdecept.files import local_path, write_bytes, write_text
from jaxdecept.reports import html
from jaxdecept.runs import identity, rules

_QUESTION = "question.json"


@dataclass(frozen=True)
class Findings:
    results: dict[str, Any]  # for results.json, with the sentences of a "summary"
    tables: Mapping[str, Mapping[str, Sequence[Any]]]  # by file name and column
    figures: Mapping[str, bytes]
    page: Mapping[str, Any]  # what else the report shows
    files: Sequence[Path] = ()  # to be moved in
    obsolete: Sequence[str] = ()  # files that other results of this kind have, and these do not


def cached_analysis(
    kind: str,
    out: str | Path,
    question: Mapping[str, Any],
    find: Callable[[Path], Findings],
    *,
    overwrite: bool,
    assumed: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The results in `out`. Unless they are there already, `find` gets them, with a folder for its work.

    `question` holds all that the results depend on. `assumed` is what older folders meant by the entries
    that they lack. Old results stay until `find` has succeeded. `KIND.json` marks the folder, and
    results.json, written last, marks it finished.
    """
    out = local_path(out)
    asked = json.dumps({"format": rules.FORMAT, "question": question}, indent=2)
    record = out / f"{kind}.json"
    results = out / "results.json"
    scratch = out / "checkpoints"
    with rules.claimed(out, record, f"folder of {kind}"):
        step = rules.next_step(
            out,
            f"results of {kind}",
            lambda: _changes(record if results.exists() else scratch / _QUESTION, question, assumed),
            begun=results.exists() or any(scratch.glob("*/")),
            finished=results.exists(),
            overwrite=overwrite,
        )
        if step is rules.Step.FINISHED:
            rules.mention_finished(out)
            return _read(results)
        if not record.exists():
            write_text(record, asked)
        # The work that is to replace finished results resumes too.
        scratch_step = rules.next_step(
            scratch,
            f"unfinished results of {kind}",
            lambda: _changes(scratch / _QUESTION, question, assumed),
            begun=(scratch / _QUESTION).exists(),
            finished=False,
            overwrite=True,
        )
        if scratch_step is not rules.Step.RESUME:
            shutil.rmtree(scratch, ignore_errors=True)
            write_text(scratch / _QUESTION, asked)
        found = find(scratch)
        results.unlink(missing_ok=True)
        write_text(record, asked)
        _write(kind, out, found)
        write_text(results, json.dumps(found.results, indent=2, allow_nan=False))
        shutil.rmtree(scratch, ignore_errors=True)
        return _read(results)


def stored_question(kind: str, out: str | Path) -> dict[str, Any] | None:
    """The question of the results in `out`, or else of its unfinished work. None if it holds neither."""
    out = local_path(out)
    marker = out / f"{kind}.json"
    record = marker if (out / "results.json").exists() else out / "checkpoints" / _QUESTION
    if not (marker.is_file() and record.is_file()):
        return None
    with rules.reading(out, "analysis"):
        stored = _read(record)
        rules.require_known_format(stored["format"], out)
        return stored["question"]


def _write(kind: str, out: Path, found: Findings) -> None:
    for name in found.obsolete:
        (out / name).unlink(missing_ok=True)
    for name, columns in found.tables.items():
        write_table(out / f"{name}.csv", columns)
    for name, png in found.figures.items():
        write_bytes(out / f"{name}.png", png)
    for file in found.files:
        file.replace(out / file.name)
    write_text(out / "report.html", html.page(kind, found.figures, results=found.results, **found.page))


def _read(path: Path) -> dict[str, Any]:
    with rules.reading(path.parent, "analysis"):
        return json.loads(path.read_bytes())


def _changes(record: Path, question: Mapping[str, Any], assumed: Mapping[str, Any] | None) -> list[str]:
    with rules.reading(record.parent, "analysis"):
        stored = _read(record)
        rules.require_known_format(stored["format"], record.parent)
        return identity.table_changes({**(assumed or {}), **stored["question"]}, question)
