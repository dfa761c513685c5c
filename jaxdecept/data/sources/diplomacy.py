"""Diplomacy (Peskov et al. 2020): messages that their senders marked as true or as lies. CC BY 4.0."""

import json
import re
from collections.abc import Mapping

from jaxdecept.data.tables.reading import Table
from jaxdecept.errors import DataError

FILES = {"train.jsonl": "train", "validation.jsonl": "validation", "test.jsonl": "test"}
FIRST_LINE = re.compile(r'\s*\{.*"sender_labels"')

_LISTS = {
    "text": "messages",
    "truthful": "sender_labels",
    "number": "absolute_message_index",
    "sender": "speakers",
    "receiver": "receivers",
    "season": "seasons",
    "year": "years",
    "score": "game_score",
}


def read(parts: Mapping[str, str], source: str) -> Table:
    """From each part's text, which has a dialogue on each line. The game stands for the speaker."""
    records = []
    numbers = []
    for part, text in parts.items():
        where = f"{source} ({part})" if part else source
        for number, line in enumerate(text.split("\n"), start=1):
            try:
                messages = _messages(json.loads(line)) if line.strip() else []
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                raise DataError(
                    f"{where}, row {number}: this is no dialogue of Diplomacy "
                    f"({error!r:.100}). Fetch the corpus again."
                ) from error
            records += [message | {"split": part} for message in messages]
            numbers += [number] * len(messages)
    return Table.of(source, records, numbers)


def _messages(dialogue: Mapping[str, list[object]]) -> list[dict[str, str]]:
    game = f"game{dialogue['game_id']}"
    lists = [dialogue[key] for key in _LISTS.values()]
    messages = [dict(zip(_LISTS, map(str, values), strict=True)) for values in zip(*lists, strict=True)]
    return [{"id": f"{game}-{message.pop('number')}", "speaker": game} | message for message in messages]
