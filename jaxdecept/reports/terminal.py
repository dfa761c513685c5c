"""Results as lines of text."""

import statistics
from pathlib import Path
from typing import Any

from jaxdecept.reports import wording
from jaxdecept.reports.wording import percent

_TOP = 10


def format_scores(results: dict[str, Any]) -> str:
    """What `metrics.json` or `evaluate` holds."""
    lines = [f"Scores on {results['test']['n']} rows of {results['data']}, with 95% intervals"]
    lines += _scores_and_baselines(results) + wording.remarks(results)
    for by, pooled in results.get("pooled", {}).items():
        if groups := pooled["test"]["n"]:
            lines += ["", f"Scores on {groups} groups of {pooled['rows']} rows, pooled by '{by}'"]
            lines += _scores_and_baselines(pooled)
        else:
            lines += ["", f"No group by '{by}' can be scored."]
        lines += pooled["notes"]
    return "\n".join(lines)


def _scores_and_baselines(results: dict[str, Any]) -> list[str]:
    test = results["test"]
    lines = []
    for key, name in wording.METRICS.items():
        span = wording.span(results["test_intervals"].get(key))
        lines.append(f"  {name:<10} {percent(test[key]):>6}" + (f"  ({span})" if span else ""))
    others = dict(wording.other_heads(results))
    for baseline in results["baselines"]:
        remark = ", which is the label" if baseline["is_label"] else ""
        others[baseline["name"] + remark] = baseline
    lines.append("Accuracy and UAR when predicting from")
    lines += [f"  {percent(x['accuracy']):>6} {percent(x['uar']):>6}  {name}" for name, x in others.items()]
    return [*lines, wording.verdict(results)[1]]


def format_training(results: dict[str, Any]) -> str:
    """What a run learnt, and how fast, from its `metrics.json`."""
    training = results["training"]
    rows = results["rows"]
    lines = [
        f"{title}: {', '.join(f'{name} ({value:.2f})' for name, value in list(values.items())[:_TOP])}"
        for title, _, values in wording.rankings(training)
    ]
    speeds = [f"{rows['test'] / results['test_seconds']:,.1f} rows/s in the test, with any compiling"]
    if history := training.get("history"):
        lines.append(f"Kept epoch {training['best_epoch']} of {len(history)}.")
        seconds = statistics.median_low(epoch["seconds"] for epoch in history)
        speeds.insert(0, f"{rows['train'] / seconds:,.1f} rows/s in the median training epoch")
    return "\n".join([*lines, f"Throughput: {'; '.join(speeds)}."])


def format_analysis(results: dict[str, Any], out: Path) -> str:
    return "\n".join([*results["summary"], f"The report is {out / 'report.html'}"])


def format_units(facts: dict[str, Any]) -> str:
    """What `segment` gives."""
    recordings = "recordings" if facts["recordings"] > 1 else "recording"
    lines = [f"Found {facts['units']} units in {facts['recordings']} {recordings}."]
    if labels := facts["labels"]:
        lines.append(
            f"Kept {labels['truthful']} truthful and {labels['deceptive']} deceptive. "
            f"Dropped {labels['no_press']} with no key press and {labels['conflict']} whose presses disagree."
        )
    if facts["early_presses"]:
        lines.append(f"Presses before the first unit label nothing ({facts['early_presses']}).")
    keys = "min", "max", "median", "mean", "deviation"
    lines.append(" " * 8 + "".join(f"{key:>10}" for key in keys))
    for name, values in facts["statistics"].items():
        lines.append(f"{name:<8}" + "".join(f"{values[key]:>10g}" for key in keys))
    return "\n".join(
        [*lines, f"The manifest is {facts['manifest']}. To correct units in Praat: {facts['textgrids']}"]
    )


def format_description(facts: dict[str, Any]) -> str:
    """What `data.describe` gives."""

    def plain(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {plain(part)}" for key, part in value.items())
        if isinstance(value, list):
            return ", ".join(map(plain, value))
        return f"{round(value, 3):,}" if isinstance(value, int | float) else str(value)

    shown = {key: plain(value) for key, value in facts.items() if value not in (None, [], {})}
    shown.pop("problems", None)
    if "columns" in shown:
        shown["columns"] = ", ".join(f"{ours}: '{theirs}'" for ours, theirs in facts["columns"].items())
    if "labels" in shown:
        labels = [f"'{value}' is {x['class']} ({x['rows']:,})" for value, x in facts["labels"].items()]
        shown["labels"] = ", ".join(labels)
    lines = [f"{key.replace('_', ' '):<10} {value}" for key, value in shown.items()]
    problems = [f"Problem: {problem}" for problem in facts["problems"]]
    return "\n".join(lines + (problems or ["No problems found."]))
