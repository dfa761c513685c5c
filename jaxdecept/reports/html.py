"""report.html: one file, with no scripts and nothing to fetch."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2
import numpy as np

from jaxdecept import metrics
from jaxdecept.data import Corpus
from jaxdecept.reports import figures, wording
from jaxdecept.reports.analysis_wording import spread

_MOST_ERRORS = 10


def page(template: str, pictures: Mapping[str, bytes], **values: object) -> str:
    """Every value is escaped, so a corpus's text stays text."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    encoded = {title: base64.b64encode(png).decode() for title, png in pictures.items()}
    return pages.get_template(f"{template}.html").render(
        pictures=encoded, wording=wording, spread=spread, **values
    )


def render(kind: str, results: dict[str, Any], test: Corpus, p: np.ndarray) -> str:
    """The page for what `metrics.json` holds, and for the probabilities `p` of the test rows."""
    labels = np.asarray(test.labels)
    guesses = metrics.decide(p)
    trainings = [fold["training"] for fold in results.get("folds", [results])]
    pictures = {"ROC": figures.roc(labels, p), "Calibration": figures.calibration(labels, p)}
    if histories := [
        record["history"] for each in trainings for record in _records(each) if "history" in record
    ]:
        pictures = {"Training": figures.training_curves(histories)} | pictures
    wrong = np.flatnonzero(labels != guesses)
    return page(
        "report",
        pictures,
        kind=kind,
        results=results,
        confusion=np.bincount(2 * labels + guesses, minlength=4).reshape(2, 2).tolist(),
        records=list(_records(trainings[0])),
        errors=[
            (test.ids[row], labels[row], p[row], test.texts[row] if test.texts else "")
            for row in wrong[np.argsort(-np.abs(p[wrong] - 0.5), kind="stable")][:_MOST_ERRORS]
        ],
    )


def _records(training: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield training
    yield from training.get("members", {}).values()
