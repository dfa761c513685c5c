"""Figures 2 to 6 of Barsever et al., as PNG bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdecept.reports.figures import as_png, plain

Lines = Sequence[Mapping[str, Any]]

_COLOURS = {"truthful": "#2b6cb0", "deceptive": "#c2452d"}
_GAN_MEASURES = {
    "masked_lm_loss": "Generator's masked-LM loss",
    "generator_loss": "Generator's adversarial loss",
    "discriminator_loss": "Discriminator's loss",
    "fooled": "Share that fools the discriminator",
}


def _by_tag(names: Sequence[str], title: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((max(6, 1.5 + 0.34 * len(names)), 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set_xticks(range(len(names)), list(map(plain, names)), rotation=60 * (len("".join(names)) > 24))
    axes.set(ylabel=y_label, xlim=(-0.6, len(names) - 0.4))
    figure.suptitle(plain(title), fontsize=9, wrap=True)
    return figure, axes


def _column(lines: Lines, key: str) -> np.ndarray:
    return np.nan_to_num(np.array([line.get(key) for line in lines], float))


def ablation(results: Mapping[str, Any]) -> bytes:
    lines = results["tags"]
    figure, axes = _by_tag([line["tag"] for line in lines], f"Ablation on {results['data']}", "Accuracy (%)")
    for key, name, shift in ("accuracy", "Hidden", -0.12), ("control_accuracy", "As much at random", 0.12):
        means = 100 * _column(lines, key)
        deviations = 100 * _column(lines, f"{key}_deviation")
        axes.errorbar(np.arange(len(lines)) + shift, means, deviations, fmt="o", label=name)
    axes.axhline(100 * lines[0]["accuracy"], linestyle=":", color="grey")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)  # inside, its dots would pass for data
    return as_png(figure)


def tags(lines: Lines, name: str, title: str) -> dict[str, bytes]:
    """The figures NAME-counts and NAME-shares."""
    names = list(dict.fromkeys(line["tag"] for line in lines))
    figures = {}
    for kind, key, y_label in (
        ("counts", "mean_where_held", "Mean count where held"),
        ("shares", "share_holding", "Share that holds the tag"),
    ):
        figure, axes = _by_tag(names or ["none"], title, y_label)
        for shift, (label, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
            if own := [line for line in lines if line["label"] == label]:
                errors = _column(own, "deviation_where_held") if kind == "counts" else None
                axes.bar(
                    np.arange(len(own)) + shift, _column(own, key), 0.4, yerr=errors, color=colour,
                    label=f"{label} ({own[0]['samples']})", error_kw={"linewidth": 0.7},
                )  # fmt: skip
                axes.legend(frameon=False)
        figures[f"{name}-{kind}"] = as_png(figure)
    return figures


def gan_losses(history: Lines) -> bytes:
    """A panel for each measure that the steps hold."""
    titles = {key: title for key, title in _GAN_MEASURES.items() if any(key in line for line in history)}
    figure = Figure((3 * len(titles), 3), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        for label, colour in _COLOURS.items():
            own = [line for line in history if line["label"] == label and key in line]
            axes.plot(_column(own, "step"), _column(own, key), color=colour, linewidth=0.8, label=label)
        axes.set(xlabel="Step", ylabel=title)
    axes.legend(frameon=False)
    return as_png(figure)
