"""The cross-corpus matrix, as lines of text and as the columns of a table."""

from collections.abc import Mapping
from typing import Any

from jaxdecept.data.tables.writing import as_columns
from jaxdecept.reports import wording
from jaxdecept.reports.comparison import as_text

PARTLY_SEEN = "*"


def cell_scores(cell: Mapping[str, Any]) -> dict[str, Any]:
    """The scores that stand for a cell: of its groups if its rows were pooled, and else of its rows."""
    return next(iter(cell["pooled"].values())) if "pooled" in cell else dict(cell)


def cell_lines(cell: Mapping[str, Any]) -> list[str]:
    """A scored cell's UAR, its interval and its count. With one class there is only an accuracy."""
    scores = cell_scores(cell)
    key = "accuracy" if scores["test"]["uar"] is None else "uar"
    value = f"{100 * scores['test'][key]:.1f}{PARTLY_SEEN if cell['left_out'] else ''}"
    return [
        value if key == "uar" else f"accuracy {value}",
        f"({wording.span(scores['test_intervals'][key])})",
        f"n={scores['test']['n']:,}",
    ]


def caption(matrix: Mapping[str, Any]) -> list[str]:
    """The sentences without which the cells cannot be read."""
    counted = f"groups by '{matrix['by']}'" if matrix["by"] else "rows"
    lines = [f"UAR in percent, with its 95% interval, on n {counted}. Chance is 50."]
    scored = [cell for cell in matrix["cells"] if not cell["reason"]]
    if any(cell["left_out"] for cell in scored):
        lines.append(f"{PARTLY_SEEN} The run has seen some of this corpus. Only the rest is scored.")
    if any(cell_scores(cell)["test"]["uar"] is None for cell in scored):
        lines.append("Where all are of one class, there is only an accuracy.")
    if any(wording.NOT_HELD_OUT in cell["notes"] for cell in scored):
        lines.append(wording.NOT_HELD_OUT)
    return lines


def format_matrix(matrix: Mapping[str, Any]) -> str:
    """What `jaxdecept.evaluate_matrix` gives, with a line for each run, and the cells' remarks below."""
    rows = {run: [run] for run in matrix["runs"]}
    places: dict[str, list[str]] = {}  # of each remark
    for cell in matrix["cells"]:
        rows[cell["run"]].append("-" if cell["reason"] else " ".join(cell_lines(cell)))
        if remark := f"No score. {cell['reason']}" if cell["reason"] else _notes(cell):
            places.setdefault(remark, []).append(f"{cell['run']} on {cell['corpus']}")
    remarks = [f"{', '.join(cells)}: {remark}" for remark, cells in places.items()]
    return as_text([["Run", *matrix["corpora"]], *rows.values()], "\n".join(caption(matrix) + remarks))


def matrix_columns(matrix: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A line for each cell, with every metric and the ends of its interval, as fractions."""
    lines = []
    for cell in matrix["cells"]:
        scores = {} if cell["reason"] else cell_scores(cell)
        test = scores.get("test", {})
        line = {
            "run": cell["run"],
            "corpus": cell["corpus"],
            "n": test.get("n"),
            "left_out": cell.get("left_out"),
        }
        for key in wording.METRICS:
            line[key] = test.get(key)
            if key != "auc":
                line[f"{key}_low"], line[f"{key}_high"] = scores.get("test_intervals", {}).get(key) or (
                    None,
                    None,
                )
        line["reason"] = cell["reason"]
        line["notes"] = None if cell["reason"] else _notes(cell)
        lines.append(line)
    return as_columns(lines)


def _notes(cell: Mapping[str, Any]) -> str:
    """A scored cell's remarks, without those of the caption."""
    notes = wording.remarks({"notes": cell["notes"], "skipped": cell["skipped"]})
    if "pooled" in cell:
        notes += cell_scores(cell)["notes"]
    return " ".join(note for note in notes if note != wording.NOT_HELD_OUT)
