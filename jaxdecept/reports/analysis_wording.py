"""What each analysis found, in sentences for the terminal and the report."""

from typing import Any

from jaxdecept.reports.wording import percent

HIDDEN = {"delete": "deleted", "mask": "masked"}

_TOP = 5
_MARGIN = 0.05  # on real sentences, length alone can still move the controlled ratio by 0.04


def spread(line: dict[str, Any], key: str) -> str:
    """A mean in points, with its deviation over runs where there are several."""
    deviation = line[f"{key}_deviation"]
    return f"{100 * line[key]:.1f}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")


def ablation(results: dict[str, Any]) -> list[str]:
    whole = results["tags"][0]
    runs = "one run" if results["runs"] == 1 else f"{results['runs']} runs, as mean ± deviation"
    sentences = [
        f"Accuracy on {results['data']}, in {runs}: {spread(whole, 'accuracy')} with nothing hidden."
    ]
    for kind, hidden, control in (
        ("branch", "The branch '{}' hidden", "A branch at random"),
        ("features", "The {} features hidden", "As many features at random"),
        ("tag", "{} " + HIDDEN[results["hide"]], "As many words at random"),
    ):
        lines = sorted((x for x in results["tags"] if x["kind"] == kind), key=lambda x: x["difference"])
        sentences += [
            f"{hidden.format(x['tag'])}: {spread(x, 'accuracy')}. {control}: {spread(x, 'control_accuracy')}."
            for x in lines[: _TOP if kind == "tag" else None]
        ]
    if results["absent"]:
        sentences.append(f"No word has the tag {' or '.join(results['absent'])}.")
    if results["absent_groups"]:
        sentences.append(f"The model reads no {' or '.join(results['absent_groups'])} features.")
    return sentences


def swing(results: dict[str, Any]) -> list[str]:
    unit, hidden = results["unit"], HIDDEN[results["hide"]]
    if results["texts"] == 1 and "effects" in results:
        return [
            f"The probability of deceptive is {results['effects'][0]['p_deceptive']:.3f}. "
            f"Of {results['units']} {unit}s, {sum(results['swing'].values())} swing the answer when {hidden}."
        ]
    counts = " and ".join(f"{count} {name}" for name, count in results["swing"].items())
    sentences = [
        f"Of {results['units']} {unit}s in {results['texts']} texts of {results['data']}, "
        f"{counts} ones swing when {hidden}.",
        f"With one {unit} {hidden}, the probability of deceptive moves by {results['mean_change']:+.3f} "
        "on average.",
    ]
    if "control_change" in results:
        sentences.append(
            f"Adding as many masks, with nothing hidden, moves it by {results['control_change']:+.3f}."
        )
    if not results["labelled"]:
        sentences.append("The texts have no labels, so all are used, and their class is the model's answer.")
    if results["left_out"]:
        sentences.append(f"Left out: {results['left_out']} texts without two {unit}s.")
    if unit == "sentence":
        sentences.append(_variation(results["variation"], "swing sentences"))
    return sentences


def effects(results: dict[str, Any]) -> list[str]:
    """For the terminal, a line for each unit of one text: how far it moves the probability."""
    heading = f"Change in the probability of deceptive with each {results['unit']} {HIDDEN[results['hide']]}:"
    return [heading] + [
        f"{x['change']:+.3f} {'swings' if x['swing'] else '':6} {' '.join(x['text'].split())}"
        for x in results["effects"]
    ]


def gan(results: dict[str, Any]) -> list[str]:
    lines = [f"The samples are synthetic, from GANs trained on {results['data']}."]
    for stage in "before", "after":
        own = [group for group in results["samples"] if group["stage"] == stage]
        total, distinct, copied, fooled, judged = (
            sum(group[key] for group in own)
            for key in ("samples", "distinct", "copied", "fooled", "judged_as_label")
        )
        lines.append(
            f"Of {total} samples from {stage} training, {distinct} are distinct, {copied} are copies of "
            f"training text and {fooled} fool the discriminator. The judge gives {judged} "
            f"({percent(judged / total)}) their generator's class."
        )
    lines.append(
        "The discriminator starts as a copy of the judge, so the judge is not independent. "
        "For a second opinion, evaluate another run on samples.csv."
    )
    return lines + [_variation(found, f"{name} samples") for name, found in results["variation"].items()]


def _variation(found: dict[str, Any] | None, what: str) -> str:
    if found is None:
        return f"Among {what}, one class has too few, or too alike, to test whether deceptive ones vary less."
    raw, controlled = (
        f"{x['ratio']:.2f} ({x['interval'][0]:.2f} to {x['interval'][1]:.2f})" for x in found.values()
    )
    low, high = found["length_controlled"]["interval"]
    verdict = (
        "they vary less"
        if high < 1 - _MARGIN
        else "they vary more"
        if low > 1 + _MARGIN
        else "no difference is shown"
    )
    return (
        f"Among {what}, the tag counts of deceptive ones deviate {raw} times as much as those of "
        f"truthful ones. With length controlled it is {controlled}: {verdict}."
    )
