"""The `[tune]` table: which settings a search varies, and over what."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jaxdecept.errors import ConfigError
from jaxdecept.settings import PositiveCount, build

_FIXED = "seed", "split", "crossval", "tune"  # a trial may not move rows between the parts
_PER_LAYER = "dense.batch_norm", "dense.dropout"


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, or else `choices`."""

    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    choices: tuple[bool | int | float | str, ...] = ()
    per_layer: bool = False  # a value of its own for each dense layer

    @property
    def extremes(self) -> tuple[Any, ...]:
        return self.choices or (self.low, self.high)


# What Mendels et al. tuned. A search with no space of its own takes the keys that its model has.
NETWORK_SPACE = {
    "train.learning_rate": Range(1e-4, 3e-2, log=True),
    "train.batch_size": Range(choices=(16, 32, 64, 128)),
    "train.l2": Range(1e-4, 1.0, log=True),
    "train.auxiliary_weight": Range(0.0, 1.0),
    "model.dense.layers": Range(1, 6),
    "model.dense.width": Range(32, 1200, log=True),
    "model.dense.activation": Range(choices=("relu", "tanh", "sigmoid")),
    "model.dense.batch_norm": Range(choices=(True, False), per_layer=True),
    "model.dense.dropout": Range(0.0, 0.7, per_layer=True),
    "model.lstm.units": Range(16, 256, log=True),
    "model.lstm.dropout": Range(0.0, 0.7),
}


@dataclass(frozen=True)
class TuneSettings:
    trials: PositiveCount = 50  # over all workers
    metric: Literal["accuracy", "uar", "f1"] = "uar"
    prune: bool = True
    at_once: PositiveCount = 6  # trials of a network that train side by side
    space: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    seen: str = ""  # written by a search: digests of some of the rows on which it chose this config

    def __post_init__(self) -> None:
        self.ranges()

    def ranges(self) -> dict[str, Range]:
        """The space by dotted key."""
        return {key: _checked(key, entry) for key, entry in _entries(self.space)}


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in table.items():
        if isinstance(entry, Mapping) and not entry.keys() & {"low", "high", "choices"}:
            yield from _entries(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry


def _checked(key: str, entry: Any) -> Range:
    name = f"tune.space.{key}"
    if key.partition(".")[0] in _FIXED:
        raise ConfigError(f"{name}: a search cannot vary that. Name keys of model, features or train.")
    if not isinstance(entry, Mapping | list | tuple):
        raise ConfigError(f"{name} must be a list of choices, or a range such as {{ low = 1, high = 6 }}.")
    found = build(Range, entry if isinstance(entry, Mapping) else {"choices": entry}, prefix=f"{name}.")
    low, high = found.low, found.high
    is_range = low is not None and high is not None and low < high and (low > 0 or not found.log)
    if not ((low, high) == (None, None) if found.choices else is_range):
        raise ConfigError(
            f"{name} needs either choices, or a low below a high. With log, low must be above 0."
        )
    if found.per_layer and not key.endswith(_PER_LAYER):
        raise ConfigError(f"{name}: only {' and '.join(_PER_LAYER)} take per_layer.")
    return found
