"""Names and sentences that the terminal and the HTML report share."""

from typing import Any

_CHANCE = 0.5

NOT_HELD_OUT = "Rows that the run was trained on are included: this is no held-out score."

METRICS = {
    "accuracy": "accuracy",
    "uar": "UAR",
    "macro_f1": "macro F1",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "auc": "AUC",
}


def percent(share: float | None) -> str:
    return "undefined" if share is None else f"{100 * share:.1f}%"


def span(interval: list[float] | None) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}" if interval else ""


def other_heads(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The scores of a hybrid's auxiliary head, or of a fusion's members, by title."""
    titles = {
        key: f"member '{key.removeprefix('test_member_')}'"
        for key in results
        if key.startswith("test_member_")
    }
    titles["test_auxiliary"] = "auxiliary head, on text alone"
    return {title: results[key] for key, title in titles.items() if key in results}


def verdict(results: dict[str, Any]) -> tuple[bool, str]:
    """Whether the model clearly beats every baseline that is not the label itself, and a sentence on that."""
    uar = results["test"]["uar"]
    interval = results["test_intervals"]["uar"]
    if uar is None:
        return False, "These rows are all of one class, so they cannot show that the model beats anything."
    best = max((b for b in results["baselines"] if not b["is_label"]), key=lambda baseline: baseline["uar"])
    if best["uar"] < _CHANCE:  # pooled over folds, a baseline can fall far below it
        best = {"name": "chance", "uar": _CHANCE}
    rival = f"{best['name']} alone (UAR {percent(uar)} against {percent(best['uar'])})"
    if uar <= best["uar"]:
        return False, f"The model does not beat {rival}."
    if interval[0] <= best["uar"]:
        return False, f"The model does not clearly beat {rival}: its interval includes that score."
    return True, f"The model beats the best trivial baseline, {rival}."


def remarks(results: dict[str, Any]) -> list[str]:
    """What else a reader of the scores should know."""
    lines = list(results["notes"])
    if results.get("left_out"):
        lines.append(
            f"Left out: {results['left_out']} rows that the run did not hold out, or copies of them."
        )
    if results["skipped"]:
        lines.append(f"Skipped: {len(results['skipped'])} rows with bad audio.")
    if "folds" in results:
        seeds = ", ".join(percent(scores["uar"]) for scores in results["seeds"].values())
        lines.append(
            f"Scores pool the out-of-fold predictions of {len(results['folds'])} runs. UAR by seed: {seeds}."
        )
    return lines


def rankings(training: dict[str, Any]) -> list[tuple[str, str, dict[str, float]]]:
    """What a training record says was learnt: each list's title, what it measures, and its values."""
    lists = [(f"Top {name} n-grams", "Weight", top) for name, top in training.get("top_ngrams", {}).items()]
    lists.append(("Top feature groups", "Gini importance", training.get("top_feature_groups")))
    lists.append(("Fusion weights", "Weight", training.get("weights")))
    return [each for each in lists if each[2]]
