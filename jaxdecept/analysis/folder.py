"""The folder of an analysis: its tables, figures and report."""

import json
import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxdecept.data import write_table
from jaxdecept.errors import RunError
from jaxdecept.experiments import folders, identity
from jaxdecept.files import write_bytes, write_text
from jaxdecept.reports import html

log = logging.getLogger(__name__)

Lines = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Findings:
    results: dict[str, Any]  # for results.json, with the sentences of a "summary"
    tables: Mapping[str, Lines]  # by file name
    figures: Mapping[str, bytes]
    page: Mapping[str, Any]  # what else the report shows


def analysed(
    kind: str,
    out: str | Path,
    question: Mapping[str, Any],
    find: Callable[[Path], Findings],
    *,
    overwrite: bool,
) -> dict[str, Any]:
    """The results in `out`. Unless they are there already, `find` gets them, with a folder for its work.

    `question` holds all that the results depend on. `KIND.json` is written first, and results.json last.
    """
    out = Path(out).expanduser()
    record, results, scratch = out / f"{kind}.json", out / "results.json", out / "checkpoints"
    with folders.claimed(out, record, f"folder of {kind}"):
        if not overwrite and (results.exists() or any(scratch.glob("*"))):
            if changes := _changes(record, question):
                raise folders.other_work(out, f"results of {kind}", changes)
            if results.exists():
                log.info("%s is already finished. Add --overwrite to make it again.", out)
                return _read(results)
        elif results.exists() or not _is_about(record, question):
            results.unlink(missing_ok=True)
            shutil.rmtree(scratch, ignore_errors=True)
        write_text(record, json.dumps({"format": folders.FORMAT, "question": question}, indent=2))
        found = find(scratch)
        for name, lines in found.tables.items():
            write_table(
                out / f"{name}.csv", {key: [line[key] for line in lines] for key in next(iter(lines), ())}
            )
        for name, png in found.figures.items():
            write_bytes(out / f"{name}.png", png)
        write_text(out / "report.html", html.page(kind, found.figures, results=found.results, **found.page))
        write_text(results, json.dumps(found.results, indent=2, allow_nan=False))
        shutil.rmtree(scratch, ignore_errors=True)
        return _read(results)


def _read(path: Path) -> dict[str, Any]:
    with folders.reading(path.parent, "analysis"):
        return json.loads(path.read_bytes())


def _changes(record: Path, question: Mapping[str, Any]) -> list[str]:
    with folders.reading(record.parent, "analysis"):
        stored = _read(record)
        folders.require_known_format(stored["format"], record.parent)
        return identity.table_changes(stored["question"], question)


def _is_about(record: Path, question: Mapping[str, Any]) -> bool:
    with suppress(RunError):
        return not _changes(record, question)
    return False
