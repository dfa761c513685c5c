"""The rows that a search saw, which cannot test the settings that it chose.

A search's config carries a sample of them in `tune.seen`, so it can be copied away from its folder.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import xxhash

from jaxdecept.config.reading import Config
from jaxdecept.data import Split
from jaxdecept.errors import ConfigError
from jaxdecept.runs.job_data import JobData

_SAMPLE = 128  # another split's 15% of the rows would miss them all once in 10^9 times
_DIGITS = 12


def seen_sample(config: Config, data: JobData, split: Split) -> str:
    """`tune.seen` after a search of `config` on this split."""
    seen = _keys(data, np.concatenate([split.train, split.validation])) - _keys(data, split.test)
    return " ".join(sorted({*config.tune.seen.split(), *sorted(seen)[:_SAMPLE]}))


def refuse_searched(config: Config, data: JobData, tests: Iterable[Sequence[int] | np.ndarray]) -> None:
    """Refuse if any of these test parts holds rows on which a search chose `config`."""
    seen = set(config.tune.seen.split())
    if seen and any(seen & _keys(data, np.asarray(rows)) for rows in tests):
        raise ConfigError(
            f"A search chose these settings on rows of {data.corpus.source} that would now be tested, so the "
            "score would not be held out. For a held-out score, run `jaxdecept train SEARCH/best.toml --data "
            "DATA --out RUN` on the search's data, with no --seeds and no other seed or split. "
            "Or use new data."
        )


def _keys(data: JobData, rows: np.ndarray) -> set[str]:
    """A row goes by its sound and by its long text. A short text recurs by chance, so it needs more."""
    signatures = data.ties.signatures
    described = data.rows([""] * len(data.corpus))
    keys = set()
    for index in rows.tolist():
        row = described[index]
        own = [signatures.sounds[index] or row.audio]
        if signatures.texts[index].any():
            own.append(row.words)
        keys.update(filter(None, own) if any(own) else [f"{row.words} {row.label} {row.speaker or row.id}"])
    return {xxhash.xxh3_64_hexdigest(key.encode(errors="replace"))[:_DIGITS] for key in keys}
