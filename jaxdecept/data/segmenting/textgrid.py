"""Praat's TextGrids, in the long and the short text format."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from jaxdecept import files
from jaxdecept.data.tables.text_files import open_text
from jaxdecept.errors import DataError

# Both formats are one run of quoted texts and free-standing numbers. All else is there for human readers.
_TOKEN = re.compile(r'"(?P<text>(?:[^"]++|"")*+)"|(?P<open>")|!.*|\[\s*+\d*+\s*+\]|(?P<word>[^\s"=]+)')
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|\.\d++)([eE][+-]?\d++)?")

Value = TypeVar("Value", str, float)


class Interval(NamedTuple):
    start: float
    end: float
    text: str


class Tier(NamedTuple):
    name: str
    intervals: list[Interval] | None  # None for a tier of points


def read_textgrid(path: Path, encoding: str | None = None) -> list[Tier]:
    """The tiers of a TextGrid. Raises DataError, with the line, for anything else."""
    mend = "In Praat, choose Save as text file. If it is one, name its encoding with --encoding NAME."
    reader = _Reader(open_text(path, encoding, mend=mend).text, path)
    if not reader.take(str).startswith("ooTextFile") or reader.take(str) != "TextGrid":
        reader.refuse("this is not a TextGrid")
    reader.skip_times()
    tiers = [reader.tier() for _ in range(reader.count())]
    reader.require_end()
    return tiers


def choose_tier(tiers: Sequence[Tier], wanted: str | None, path: Path) -> Tier:
    """By name or by number from 1. With None, the only interval tier, or else the one named "words"."""
    usable = {n: tier for n, tier in enumerate(tiers, start=1) if tier.intervals is not None}
    key = (wanted or "words").strip().casefold()
    found = [tier for tier in usable.values() if tier.name.strip().casefold() == key]
    found = found or [
        tier for n, tier in usable.items() if str(n) == key or (not wanted and len(usable) == 1)
    ]
    if len(found) != 1:
        names = [f"{n} '{tier.name}'" for n, tier in usable.items()]
        problem = "several tiers" if found else "no interval tier"
        raise DataError(
            f"{path} has {problem} named '{wanted or key}'. Give --tier or --words the name or the number "
            f"of one of its interval tiers: {', '.join(names) or 'none'}."
        )
    return found[0]


def write_textgrid(
    path: Path,
    name: str,
    intervals: Sequence[Interval],
    seconds: float,
    more: Mapping[str, Sequence[Interval]] | None = None,
) -> None:
    """A tier, and any `more` by name, in the long format. Intervals are in order; gaps become empty ones."""
    tiers = {name: intervals, **(more or {})}
    end = max([seconds, *(each[-1].end for each in tiers.values() if each)])
    span = ["xmin = 0", f"xmax = {end}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span, "tiers? <exists>"]
    lines += [f"size = {len(tiers)}", "item []:"]
    for number, (title, each) in enumerate(tiers.items(), start=1):
        tier = ['class = "IntervalTier"', f"name = {_quoted(title)}", *span, *_interval_lines(each, end)]
        lines += [f"    item [{number}]:", *(f"        {line}" for line in tier)]
    files.write_text(path, "\n".join([*lines, ""]))


def _interval_lines(intervals: Sequence[Interval], seconds: float) -> list[str]:
    filled = []
    reached = 0.0
    for interval in [*intervals, Interval(seconds, seconds, "")]:
        filled += [Interval(reached, interval.start, ""), interval]
        reached = interval.end
    filled = [interval for interval in filled if interval.start < interval.end]
    lines = [f"intervals: size = {len(filled)}"]
    for number, (start, end, text) in enumerate(filled, start=1):
        lines += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {end}"]
        lines.append(f"    text = {_quoted(text)}")
    return lines


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class _Reader:
    def __init__(self, text: str, path: Path) -> None:
        self._text = text
        self._path = path
        self._position = 0
        self._values = self._scan()

    def tier(self) -> Tier:
        kind = self.take(str)
        name = self.take(str)
        self.skip_times()
        if kind == "IntervalTier":
            return Tier(name, sorted(self._interval() for _ in range(self.count())))
        if kind != "TextTier":
            self.refuse(f"'{kind[:30]}' stands where a tier should begin")
        for _ in range(self.count()):
            self.take(float)
            self.take(str)
        return Tier(name, None)

    def skip_times(self) -> None:
        self.take(float)
        self.take(float)

    def take(self, kind: type[Value]) -> Value:
        value = next(self._values, None)
        if not isinstance(value, kind):
            wanted = "a quoted text" if kind is str else "a number"
            if value is None:
                self.refuse(f"{wanted} should come next, but the file ends")
            self.refuse(f"{wanted} should come next")
        return value

    def count(self) -> int:
        if (value := self.take(float)) < 0 or value % 1:
            self.refuse(f"{value:g} is not a count")
        return int(value)

    def require_end(self) -> None:
        if next(self._values, None) is not None:
            self.refuse("there is more here than the file's sizes say")

    def refuse(self, problem: str) -> NoReturn:
        line = 1 + self._text.count("\n", 0, self._position)
        raise DataError(
            f"{self._path}, line {line}: {problem}. Save the TextGrid again from Praat, as a text file."
        )

    def _interval(self) -> Interval:
        interval = Interval(self.take(float), self.take(float), self.take(str))
        if interval.end < interval.start:
            self.refuse("this interval ends before it starts")
        return interval

    def _scan(self) -> Iterator[str | float]:
        for token in _TOKEN.finditer(self._text):
            self._position = token.start()
            if token["open"]:
                self.refuse("a quote is never closed")
            if token["text"] is not None:
                yield token["text"].replace('""', '"')
            elif _NUMBER.fullmatch(token["word"] or ""):
                if not math.isfinite(number := float(token["word"].replace(",", "."))):
                    self.refuse("this number is too large")
                yield number
