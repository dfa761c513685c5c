"""Figures, as PNG bytes."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxdecept import metrics
from jaxdecept.reports.matrix import caption, cell_lines, cell_scores

_SMALL = 3.6, 3.2  # inches
_BINS = 10
_CELL = 1.4, 0.7  # inches
_NAME_WIDTH = 18  # characters in a line of a run's or a corpus's name


def as_png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return file.getvalue()


def plain(text: str) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _unit_square(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(_SMALL, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def roc(labels: np.ndarray, p: np.ndarray) -> bytes:
    figure, axes = _unit_square("Truthful rows called deceptive", "Deceptive rows found")
    axes.plot(*metrics.roc(labels, p))
    return as_png(figure)


def calibration(labels: np.ndarray, p: np.ndarray) -> bytes:
    """A dot for each tenth of the probability range; its area grows with its rows."""
    figure, axes = _unit_square("Predicted probability", "Share that is deceptive")
    bins = np.minimum((p * _BINS).astype(int), _BINS - 1)
    x, y, share = np.transpose(
        [(p[bins == b].mean(), labels[bins == b].mean(), np.mean(bins == b)) for b in np.unique(bins)]
    )
    axes.plot(x, y, linewidth=0.8)
    axes.scatter(x, y, 8 + 300 * share, clip_on=False)
    return as_png(figure)


def training_curves(histories: Sequence[Sequence[Mapping[str, float]]]) -> bytes:
    figure = Figure(_SMALL, layout="constrained")
    axes = figure.subplots()
    for number, history in enumerate(histories):
        for part, colour in ("train", "C0"), ("validation", "C1"):
            if f"{part}_loss" in history[0]:
                losses = [epoch[f"{part}_loss"] for epoch in history]
                axes.plot(
                    range(1, len(losses) + 1), losses, ".-", color=colour, label=None if number else part
                )
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return as_png(figure)


def learning_curve(points: Sequence[Mapping[str, Any]], source: str) -> bytes:
    """Figure 2 of Mendels et al., with UAR beside its F1."""
    figure = Figure((9, 3.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 2), [("f1", "F1"), ("uar", "UAR")], strict=True):
        for model in dict.fromkeys(point["model"] for point in points):
            own = [point for point in points if point["model"] == model]
            axes.plot(
                [point["percent"] for point in own], [point[key] for point in own], "o-", label=plain(model)
            )
        axes.set(xlabel="Training data used (%)", ylabel=title)
    axes.axhline(0.5, linestyle=":", color="grey")
    axes.legend(frameon=False)
    figure.suptitle(plain(f"{points[0]['n']} test rows of {source}"), fontsize=9)
    return as_png(figure)


def cross_corpus(matrix: Mapping[str, Any]) -> bytes:
    """A row for each run and a column for each corpus: blue above chance, red below, and grey with no UAR."""
    runs, corpora = matrix["runs"], matrix["corpora"]
    size = max(2.6 + _CELL[0] * len(corpora), 5.4), 1.7 + _CELL[1] * len(runs)
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    uar = np.full((len(runs), len(corpora)), np.nan)
    for (row, column), cell in zip(np.ndindex(uar.shape), matrix["cells"], strict=True):
        first, *rest = ["no score"] if cell["reason"] else cell_lines(cell)
        if not cell["reason"]:
            uar[row, column] = 100 * np.array(cell_scores(cell)["test"]["uar"], float)
        colour = "white" if abs(uar[row, column] - 50) > 30 else "black"
        style: dict[str, Any] = {"color": colour, "ha": "center", "in_layout": False}
        axes.text(column + 0.5, row + (0.42 if rest else 0.58), first, size=11 if rest else 8, **style)
        axes.text(column + 0.5, row + 0.5, "\n".join(rest), size=7.5, va="top", **style)
    cells = axes.pcolormesh(uar, cmap="RdBu", vmin=0, vmax=100, edgecolors="white")
    figure.colorbar(cells, label="UAR (%)", ticks=[0, 50, 100], aspect=5 * len(runs) + 5)
    for axis, names in (axes.xaxis, corpora), (axes.yaxis, runs):
        labels = [plain(textwrap.fill(name, _NAME_WIDTH)) for name in names]
        axis.set_ticks(np.arange(len(names)) + 0.5, labels, size=8.5)
    axes.set(xlabel="Scored on", ylabel="Run", facecolor="0.85", ylim=(len(runs), 0))
    axes.xaxis.set_label_position("top")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.supxlabel(plain("\n".join(caption(matrix))), size=8)
    return as_png(figure)
