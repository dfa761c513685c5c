"""Results as a Markdown table and a chart."""

from pathlib import Path
from typing import Any

Results = dict[str, Any]


def _side(row: Results, role: str) -> Results | None:
    """The fastest side in that role. An untuned way is a peer too, should it win."""
    roles = {role, "untuned"} if role == "peer" else {role}
    timed = [side for side in row["sides"] if side["role"] in roles and "per_second" in side]
    return max(timed, key=lambda side: side["per_second"], default=None)


def ratio(row: Results, role: str = "peer") -> float | None:
    ours, other = _side(row, "ours"), _side(row, role)
    return ours["per_second"] / other["per_second"] if ours and other else None


def _rate(side: Results) -> str:
    rate = side["per_second"]
    return f"{rate:,.{0 if rate >= 100 else 1 if rate >= 10 else 2}f} ±{side['spread']:.0%}"


def _hardware(machine: Results) -> str:
    return (
        f"{machine['processor']}, {machine['cores']} cores, devices: {machine['devices']}, "
        f"{machine['precision']}; "
        f"large matrix products reach {machine['flops_per_second'] / 1e9:,.0f} GFLOP/s"
    )


def table(results: Results) -> str:
    machine = results["machine"]
    lines = [
        "| Work (synthetic inputs) | jaxdecept, per second | Fastest peer | Ratio | Ratio to others "
        "| Share of matrix rate | First call, s | Peak MB, ours / peer |",
        "|---|--:|---|--:|---|--:|--:|--:|",
    ]
    for row in results["rows"]:
        if not (ours := _side(row, "ours")):
            continue
        peer, flops = _side(row, "peer"), row["flops"]
        others = [
            f"{x:.2f}x {role}"
            for role in ("untuned", "int8", "float32", "one device")
            if (x := ratio(row, role))
        ]
        share = flops and flops * ours["per_second"] / row["count"] / machine["flops_per_second"]
        cells = [
            row["title"],
            f"{_rate(ours)} {row['unit']}",
            f"{peer['title']}: {_rate(peer)}" if peer else "",
            f"**{ratio(row):.2f}x**" if peer else "",
            ", ".join(others),
            f"{share:.0%}" if share else "",
            f"{ours['first']:.1f}",
            " / ".join(f"{side['peak_mb']:,.0f}" for side in (ours, peer) if side and side["peak_mb"]),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    failures = [
        f"- {r['name']}, {s['title']}: {s['error']}"
        for r in results["rows"]
        for s in r["sides"]
        if "error" in s
    ]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    notes = [f"{_hardware(machine)}.", f"{versions}.", *(["", "Not timed:", *failures] if failures else [])]
    return "\n".join([*lines, "", *notes, ""])


def chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {row["title"]: x for row in reversed(results["rows"]) if (x := ratio(row))}
    figure = Figure((8, 1.4 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if x >= 1 else "#b5482a" for x in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("jaxdecept's speed over the fastest peer's, on synthetic inputs")
    figure.suptitle(_hardware(results["machine"]), fontsize=8)
    figure.savefig(path, dpi=110)
