"""Results as a Markdown table and a chart."""

from pathlib import Path
from typing import Any

Results = dict[str, Any]

_WHOLE_HEADER = (
    "| Whole job (synthetic inputs) | jaxdecept | Fastest peer | Ratio | UAR, ours / peer "
    "| Epochs trained by each | Peak MB, ours / peer |\n|---|--:|---|--:|--:|--:|--:|"
)
_WARM_HEADER = (
    "| Work (synthetic inputs) | jaxdecept, per second | Fastest peer | Ratio | Ratio to others "
    "| Share of matrix rate | First call, s | Peak MB, ours / peer |\n|---|--:|---|--:|---|--:|--:|--:|"
)


def _side(row: Results, role: str) -> Results | None:
    """The fastest side in that role. An untuned way is a peer too, should it win."""
    roles = {role, "untuned"} if role == "peer" else {role}
    sides = [side for side in row["sides"] if side["role"] in roles]
    timed = [side for side in sides if "per_second" in side and "error" not in side]
    return max(timed, key=lambda side: side["per_second"], default=None)


def ratio(row: Results, role: str = "peer") -> float | None:
    ours, other = _side(row, "ours"), _side(row, role)
    return ours["per_second"] / other["per_second"] if ours and other else None


def _rate(side: Results) -> str:
    rate = side["per_second"]
    return f"{rate:,.{0 if rate >= 100 else 1 if rate >= 10 else 2}f}{_spread(side)}"


def _duration(side: Results) -> str:
    return f"{side['median']:.1f} s{_spread(side)}"


def _spread(side: Results) -> str:
    return f" ±{side['spread']:.0%}" if len(side["seconds"]) > 1 else ""


def outcome(side: Results) -> str:
    """One side's result in a few words."""
    if "error" in side:
        return side["error"]
    if "slower_than" in side:
        return f"slower than {side['slower_than']:.1f} s, so it was stopped"
    if "uar" in side:
        return f"{_duration(side)}, UAR {side['uar']:.1%}, {side['epochs']} epochs, {side['peak_mb']:,.0f} MB"
    return f"{_rate(side)}/s {side['way']} ({side['process_seconds']:.0f} s)"


def _hardware(machine: Results) -> str:
    return (
        f"{machine['processor']}, {machine['cores']} cores, devices: {machine['devices']}, "
        f"{machine['precision']}; "
        f"large matrix products reach {machine['flops_per_second'] / 1e9:,.0f} GFLOP/s"
    )


def _peaks(*sides: Results | None) -> str:
    return " / ".join(f"{side['peak_mb']:,.0f}" for side in sides if side and side["peak_mb"])


def _whole_job_cells(row: Results, ours: Results) -> list[str]:
    peer = _side(row, "peer")
    return [
        row["title"],
        _duration(ours),
        f"{peer['title']}: {_duration(peer)}" if peer else "",
        f"**{ratio(row):.2f}x**" if peer else "",
        " / ".join(f"{side['uar']:.1%}" for side in (ours, peer) if side),
        str(ours["epochs"]),
        _peaks(ours, peer),
    ]


def _warm_cells(row: Results, ours: Results, matrix_rate: float) -> list[str]:
    peer, flops = _side(row, "peer"), row["flops"]
    roles = "untuned", "int8", "float32", "one device"
    return [
        row["title"],
        f"{_rate(ours)} {row['unit']}",
        f"{peer['title']}: {_rate(peer)}" if peer else "",
        f"**{ratio(row):.2f}x**" if peer else "",
        ", ".join(f"{x:.2f}x {role}" for role in roles if (x := ratio(row, role))),
        f"{flops * ours['per_second'] / row['count'] / matrix_rate:.0%}" if flops else "",
        f"{ours['first']:.1f}",
        _peaks(ours, peer),
    ]


def _markdown(header: str, rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    return [header, *(f"| {' | '.join(cells)} |" for cells in rows), ""]


def agreement_lines(results: Results) -> list[str]:
    checks = results.get("agreement", {}).get("checks", [])
    rows = [[x["check"], x["finding"], "yes" if x["agrees"] else "**no**"] for x in checks]
    return _markdown("| Against the CPU | Finding | Agrees |\n|---|---|---|", rows)


def failures(results: Results) -> list[str]:
    found = [
        f"{row['name']}, {side['title']}: {side['error']}"
        for row in results["rows"]
        for side in row["sides"]
        if "error" in side
    ]
    if error := results.get("agreement", {}).get("error"):
        found.append(f"The check against the CPU: {error}")
    return found + [f"{name}: the time limit had passed" for name in results["left_out"]]


def table(results: Results) -> str:
    machine = results["machine"]
    whole, warm = [], []
    for row in results["rows"]:
        ours = _side(row, "ours")
        if ours and row["whole_job"]:
            whole.append(_whole_job_cells(row, ours))
        elif ours:
            warm.append(_warm_cells(row, ours, machine["flops_per_second"]))
    lines = [*agreement_lines(results), *_markdown(_WHOLE_HEADER, whole), *_markdown(_WARM_HEADER, warm)]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    lines += [f"{_hardware(machine)}.", f"{versions}."]
    if failed := failures(results):
        lines += ["", "Failed:", *(f"- {failure}" for failure in failed)]
    return "\n".join([*lines, ""])


def chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {row["title"]: x for row in reversed(results["rows"]) if (x := ratio(row))}
    figure = Figure((10, 1.4 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if x >= 1 else "#b5482a" for x in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("jaxdecept's speed over the fastest peer's, on synthetic inputs")
    figure.suptitle(_hardware(results["machine"]), fontsize=8)
    figure.savefig(path, dpi=110)
