"""A whole config, from a preset's name or a TOML file, with overrides."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w

from jaxdecept.classifiers.architectures import ARCHITECTURES, Architecture
from jaxdecept.classifiers.streams import FeatureSettings
from jaxdecept.data import SplitSettings
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import ConfigError
from jaxdecept.settings import build, suggest

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the checkout's configs/ as presets/.
_PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


@dataclass(frozen=True)
class Config:
    model: Architecture
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    features: FeatureSettings = FeatureSettings()
    split: SplitSettings = SplitSettings()
    train: TrainSettings = TrainSettings()

    def to_toml(self) -> str:
        return tomli_w.dumps(dataclasses.asdict(self))


ConfigSource = Config | Mapping[str, Any] | str | Path


def preset_names() -> list[str]:
    return sorted(path.relative_to(_PRESETS).with_suffix("").as_posix() for path in _PRESETS.rglob("*.toml"))


def read_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """A config from a preset's name, a TOML file or a table. `overrides` has dotted keys."""
    if isinstance(source, str | Path):
        table = _read_toml(source)
    else:
        table = msgspec.to_builtins(source, enc_hook=str)
    for key, value in (overrides or {}).items():
        _assign(table, key, str(value) if isinstance(value, Path) else value)
    model = table.get("model")
    kind = model.get("kind") if isinstance(model, dict) else None
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        problem = "The config has no model.kind." if kind is None else f"Unknown model.kind {kind!r}."
        raise ConfigError(f"{problem} {suggest(str(kind), ARCHITECTURES)}")
    return build(Config, table, hints={"model": ARCHITECTURES[kind]})


def _read_toml(source: str | Path) -> dict[str, Any]:
    names = preset_names()
    path = _PRESETS / f"{source}.toml" if source in names else Path(source).expanduser()
    if not path.is_file():
        raise ConfigError(f"'{source}' is neither a preset nor a file. {suggest(str(source), names)}")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from error


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise ConfigError(f"Cannot set '{key}': '{parent}' is a value and not a table.")
    table[name] = value
