"""Runs side by side, in the form of Table 4 of Mendels et al., as text, Markdown or LaTeX."""

import re
from typing import Any

from jaxdecept.reports.wording import span

_SCORES = {"precision": "Prec.", "recall": "Recall", "f1": "F1", "accuracy": "Acc.", "uar": "UAR"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"[": "{[}"}


def format_comparison(lines: list[dict[str, Any]], style: str = "text") -> str:
    """What `jaxdecept.compare` gives."""
    rows = [["Run", "Data", "Rows", *_SCORES.values(), "UAR, 95%", "Shared rows", "Acc. gain", "p"]]
    for line in lines:
        test = line["test"]
        paired = line["paired"]
        scores = ["-" if test[key] is None else f"{100 * test[key]:.1f}" for key in _SCORES]
        against = (
            [str(paired["n"]), f"{100 * paired['accuracy_gain']:+.1f}", f"{paired['p']:.3g}"]
            if paired
            else [""] * 3
        )
        names = [" ".join(name.split()) for name in (line["name"], line["data"])]
        rows.append([*names, str(test["n"]), *scores, span(line["test_intervals"]["uar"]), *against])
    notes = ["Gain and p are against the first run, on the test rows that both hold."]
    if len({row[1] for row in rows[1:]}) == 1:
        notes.insert(0, f"Data: {rows[1][1]}.")
        rows = [[row[0], *row[2:]] for row in rows]
    return {"text": as_text, "markdown": _markdown, "latex": _latex}[style](rows, " ".join(notes))


def as_text(rows: list[list[str]], note: str) -> str:
    """Aligned columns, with a note below them."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
    return "\n".join([*lines, note])


def _markdown(rows: list[list[str]], note: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    return "\n".join([header, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body, "", escaped(note)])


def _latex(rows: list[list[str]], note: str) -> str:
    table = str.maketrans(_LATEX)
    header, *body = (" & ".join(cell.translate(table) for cell in row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join(
        [begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", "", note.translate(table)]
    )
