"""Frozen dataclasses of settings, built strictly from TOML tables."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from jaxdecept.errors import ConfigError

Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]

Settings = TypeVar("Settings")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    names = list(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def build(
    kind: type[Settings], table: Any, *, prefix: str = "", hints: Mapping[str, type] | None = None
) -> Settings:
    """Fill the dataclass `kind` from a table.

    `prefix` is the table's dotted name, for messages. `hints` narrows the types of fields.
    """
    if not isinstance(table, Mapping):
        raise ConfigError(f"'{prefix.rstrip('.')}' must be a table of settings, not {table!r}.")
    hints = {**get_type_hints(kind, include_extras=True), **(hints or {})}
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for key in table:
        if key not in known:
            names = (prefix + name for name in known)
            raise ConfigError(f"Unknown setting '{prefix}{key}'. {suggest(prefix + key, names)}")
    return kind(**{key: _convert(value, hints[key], prefix + key) for key, value in table.items()})


def _convert(value: Any, hint: Any, name: str) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, prefix=f"{name}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"Setting {name} = {value!r} must be a finite number.")
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        kinds = hint, *get_args(hint)
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        mend = suggest(str(value), choices) if choices and isinstance(value, str) else f"{error}."
        raise ConfigError(f"Setting {name} = {value!r} is not valid. {mend}") from error
