"""Telling whether data and config are those of an earlier run."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from flax.traverse_util import flatten_dict

from jaxdecept.config.reading import Config
from jaxdecept.data import Corpus
from jaxdecept.runs.run_folder import Row

_HARMLESS = ".checkpoint_seconds", "features.cache", "tune.trials"  # they change no result
_MOST_LISTED = 5


def describe_rows(corpus: Corpus, parts: Sequence[str], columns: Collection[str]) -> list[Row]:
    assert corpus.labels is not None
    unknown = [None] * len(corpus)
    prints = corpus.fingerprints("text"), corpus.fingerprints("words")
    sounds, labels = corpus.fingerprints("audio") if "audio" in columns else unknown, corpus.labels.tolist()
    return list(map(Row, corpus.ids, *prints, sounds, labels, corpus.speakers or unknown, parts))


def config_changes(before: Config, now: Config) -> list[str]:
    return table_changes(before.to_table(), now.to_table())


def table_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    old, new = (flatten_dict(json.loads(json.dumps(table)), sep=".") for table in (before, now))
    changed = [key for key in old | new if old.get(key) != new.get(key) and not key.endswith(_HARMLESS)]
    return _shortened([f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed])


def data_changes(before: list[Row], now: list[Row]) -> list[str]:
    if before == now:
        return []
    old, new = ({row.id: row for row in rows} for rows in (before, now))
    changes = [f"row '{name}' is gone" for name in old if name not in new]
    changes += [f"row '{name}' is new" for name in new if name not in old]
    # A split moves with any other change, so it is named only when nothing else explains it.
    for field in "text", "audio", "label", "speaker":
        edited = (
            name for name in old if name in new and getattr(old[name], field) != getattr(new[name], field)
        )
        changes += [f"the {field} of row '{name}' has changed" for name in edited]
    if not changes:
        changes = [
            "the rows are in another order"
            if list(old) != list(new)
            else "the rows are split in another way, or by another command"
        ]
    return _shortened(changes)


def _shortened(changes: list[str]) -> list[str]:
    more = len(changes) - _MOST_LISTED
    return [*changes[:_MOST_LISTED], f"and {more} more"] if more > 0 else changes
