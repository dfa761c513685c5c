"""The rows that a search saw, which cannot test the settings that it chose.

A search's config carries a sample of them in `tune.seen`, so it can be copied away from its folder.
"""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash

from jaxdecept.config.reading import Config
from jaxdecept.data import Split
from jaxdecept.data.splitting.first_rules import FirstTies
from jaxdecept.errors import ConfigError
from jaxdecept.runs.job_data import JobData

log = logging.getLogger(__name__)

_FIRST_RULES = {True: "first-rules-by-speaker", False: "first-rules"}
_SAMPLE = 128  # another split's 15% of the rows would miss them all once in 10^9 times
_DIGITS = 12


def seen_sample(config: Config, data: JobData, split: Split) -> str:
    """`tune.seen` after a search of `config` on this split."""
    seen = _keys(data, np.concatenate([split.train, split.validation])) - _keys(data, split.test)
    sample = sorted(seen)[:_SAMPLE]
    if data.ties.rules == FirstTies.rules:
        sample.append(_FIRST_RULES[data.ties.speakers is not None])
    return " ".join(sorted({*config.tune.seen.split(), *sample}))


def keep_rules_of_search(config: Config, data: JobData) -> None:
    """Split as the search that chose `config` did, if that was begun under the first rules."""
    for has_speakers, mark in _FIRST_RULES.items():
        if mark in config.tune.seen.split() and _holds_seen(config, data, range(len(data.corpus))):
            data.use_first_rules(data.corpus.speakers if has_speakers else None)
            log.warning("This keeps the split of an earlier jaxdecept, on which the search was made.")


def refuse_searched(config: Config, data: JobData, tests: Iterable[Sequence[int] | np.ndarray]) -> None:
    """Refuse if any of these test parts holds rows on which a search chose `config`."""
    if any(_holds_seen(config, data, rows) for rows in tests):
        raise ConfigError(
            f"A search chose these settings on rows of {data.corpus.source} that would now be tested, so the "
            "score would not be held out. For a held-out score, run `jaxdecept train SEARCH/best.toml --data "
            "DATA --out RUN` on the search's data, with no --seeds and no other seed or split. "
            "Or use new data."
        )


def _holds_seen(config: Config, data: JobData, rows: Sequence[int] | np.ndarray) -> bool:
    seen = config.tune.seen.split()
    return bool(seen) and not _keys(data, np.asarray(rows)).isdisjoint(seen)


def _keys(data: JobData, rows: np.ndarray) -> set[str]:
    """A row goes by its sound and by its long text. A short text recurs by chance, so it needs more."""
    signatures = data.ties.signatures
    described = data.rows([""] * len(data.corpus))
    keys: set[str] = set()
    for index in rows.tolist():
        row = described[index]
        own = [signatures.sounds[index] or row.audio]
        if signatures.texts[index].any():
            own.append(row.words)
        keys.update(filter(None, own) if any(own) else [f"{row.words} {row.label} {row.speaker or row.id}"])
    return {xxhash.xxh3_64_hexdigest(key.encode(errors="replace"))[:_DIGITS] for key in keys}
