"""Results as lines of text."""

from typing import Any

_NAMES = {
    "accuracy": "accuracy",
    "uar": "UAR",
    "macro_f1": "macro F1",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "auc": "AUC",
}


def _percent(share: float | None) -> str:
    return "undefined" if share is None else f"{100 * share:5.1f}%"


def format_scores(results: dict[str, Any]) -> str:
    """What `metrics.json` or `evaluate` holds."""
    test = results["test"]
    lines = [f"Scores on {test['n']} rows of {results['data']}, with 95% intervals"]
    for key, name in _NAMES.items():
        interval = results["test_intervals"].get(key)
        span = f"  ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})" if interval else ""
        lines.append(f"  {name:<10} {_percent(test[key])}{span}")
    lines.append(
        f"Accuracy of always giving the commoner class: {_percent(results['test_majority_accuracy'])}"
    )
    if auxiliary := results.get("test_auxiliary"):
        lines.append(f"Accuracy of the auxiliary head, on text alone: {_percent(auxiliary['accuracy'])}")
    if results.get("left_out"):
        lines.append(f"Left out: {results['left_out']} rows that the run was trained or validated on")
    if results["skipped"]:
        lines.append(f"Skipped: {len(results['skipped'])} rows with bad audio")
    return "\n".join([*lines, *results["notes"]])


def format_throughput(results: dict[str, Any]) -> str:
    """The speed of a training run, from its `metrics.json`."""
    history, rows = results["training"]["history"], results["rows"]
    seconds = sorted(epoch["seconds"] for epoch in history)[(len(history) - 1) // 2]
    return (
        f"Kept epoch {results['training']['best_epoch']} of {len(history)}. "
        f"Throughput: {rows['train'] / seconds:,.1f} rows/s in the median training epoch; "
        f"{rows['test'] / results['test_seconds']:,.1f} rows/s from test files to predictions, "
        "compilation included."
    )


def format_description(facts: dict[str, Any]) -> str:
    """What `data.describe` gives."""

    def plain(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {plain(part)}" for key, part in value.items())
        if isinstance(value, list):
            return ", ".join(map(plain, value))
        return f"{round(value, 3):,}" if isinstance(value, int | float) else str(value)

    shown = {key: value for key, value in facts.items() if key != "problems" and value not in (None, [], {})}
    lines = [f"{key:<10} {plain(value)}" for key, value in shown.items()]
    problems = [f"Problem: {problem}" for problem in facts["problems"]]
    return "\n".join(lines + (problems or ["No problems found."]))
