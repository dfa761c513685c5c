"""What each analysis found, in sentences for the terminal and the report."""

from typing import Any

from jaxdecept.reports.wording import percent

_TOP = 5
_MARGIN = 0.05  # on real sentences, length alone can still move the controlled ratio by 0.04


def spread(line: dict[str, Any], key: str) -> str:
    """A mean in points, with its deviation over runs where there are several."""
    deviation = line[f"{key}_deviation"]
    return f"{100 * line[key]:.1f}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")


def ablation(results: dict[str, Any]) -> list[str]:
    whole, *tags = results["tags"]
    runs = "one run" if results["runs"] == 1 else f"{results['runs']} runs, as mean ± deviation"
    return [
        f"Accuracy on {results['data']}, in {runs}: {spread(whole, 'accuracy')} with nothing masked.",
        *(
            f"{line['tag']} masked: {spread(line, 'accuracy')}. "
            f"As many words at random: {spread(line, 'control_accuracy')}."
            for line in sorted(tags, key=lambda line: line["difference"])[:_TOP]
        ),
        *[f"No word has the tag {' or '.join(results['absent'])}."] * bool(results["absent"]),
    ]


def swing(results: dict[str, Any]) -> list[str]:
    counts = " and ".join(f"{count} {name}" for name, count in results["swing"].items())
    return [
        f"Of {results['sentences']} sentences in {results['texts']} texts of {results['data']}, "
        f"{counts} ones swing.",
        *[f"Left out: {results['left_out']} texts of one sentence."] * bool(results["left_out"]),
        _variation(results["variation"], "swing sentences"),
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
