"""Telling whether data and config are those of an earlier run."""

import json
import operator
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from jaxdecept.config.reading import Config, read_config
from jaxdecept.data import Corpus
from jaxdecept.files import fingerprint
from jaxdecept.runs.run_folder import Row

# Settings that may change while work is unfinished: they say how it is done, and not what it is.
_HARMLESS = (
    "features.cache",
    "train.checkpoint_seconds",
    "train.devices",
    "train.side_by_side",
    "train.fused_attention",
    "train.predict_batch_size",
    "tune.trials",
    "tune.at_once",
    "tune.seen",
)
# What users add to a config themselves: a range to search, or a member of a fusion.
_ENTRY = re.compile(r"tune\.space\.|model\.members\.[^.]+\.model\.kind$")
_MOST_LISTED = 5


def describe_rows(corpus: Corpus, parts: Sequence[str], columns: Collection[str]) -> list[Row]:
    """What a model that reads `columns` remembers of a labelled corpus, given each row's part."""
    unknown = [None] * len(corpus)
    texts = corpus.fingerprints("text")
    if others := [
        corpus.other_column(name) or () for name in sorted({*columns} - {"text", "audio", "label"})
    ]:
        texts = list(map(fingerprint, zip(texts, *others, strict=True)))
    words = corpus.fingerprints("words")
    sounds = corpus.fingerprints("audio") if "audio" in columns else unknown
    labels = np.asarray(corpus.labels).tolist()
    return list(map(Row, corpus.ids, texts, words, sounds, labels, corpus.speakers or unknown, parts))


def match_rows(rows: Sequence[Row], known: Sequence[Row]) -> dict[int, int]:
    """For each of `rows` that is the same row as one of `known`, the index of that one.

    The same row has the same content, in all that both sides know of it. Where several have that, the id
    decides.
    """
    if not rows or not known:
        return {}
    fields = [name for name in ("words", "audio") if getattr(rows[0], name) and getattr(known[0], name)]
    if not fields:
        return {}
    content = operator.attrgetter(*fields)
    by_id = {(row.id, content(row)): index for index, row in enumerate(known)}
    by_content = {content(row): index for index, row in enumerate(known)}
    counts = Counter(map(content, [*rows, *known]))
    matches = {}
    for index, row in enumerate(rows):
        key = content(row)
        if (row.id, key) in by_id:
            matches[index] = by_id[row.id, key]
        elif key in by_content and counts[key] == 2:
            matches[index] = by_content[key]
    return matches


def config_changes(stored: Mapping[str, Any], now: Config) -> list[str]:
    """How a config differs from a stored table of settings, other than by a change to its preset."""
    old = _flat(stored)
    kept = {key: value for key, value in now.formerly.items() if old.get(key) == value}
    return table_changes(stored, _flat(now.to_table()) | kept)


def stored_config(stored: Mapping[str, Any], now: Config) -> Config:
    """The config of stored work, with the present values of the settings that change no result."""
    free = {key: value for key, value in _flat(now.to_table()).items() if key.endswith(_HARMLESS)}
    return read_config(stored, free)


def table_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A setting that `before` lacks was added to jaxdecept since, and is no change."""
    old = _flat(before)
    new = _flat(now)
    added = [key for key in new if key not in old and _ENTRY.match(key)]
    changed = [key for key in (*old, *added) if old.get(key) != new.get(key) and not key.endswith(_HARMLESS)]
    return _shortened([f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed])


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    return flatten_dict(json.loads(json.dumps(table)), sep=".")


def data_changes(before: list[Row], now: list[Row]) -> list[str]:
    if before == now:
        return []
    old = {row.id: row for row in before}
    new = {row.id: row for row in now}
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
