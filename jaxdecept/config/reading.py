"""A whole config, from a preset's name or a TOML file, with overrides."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
import tomli_w
from flax.traverse_util import flatten_dict

from jaxdecept.classifiers.architectures import HybridSettings, NetworkSettings
from jaxdecept.classifiers.branch import BRANCHES, Architecture, Branch
from jaxdecept.classifiers.forest import ForestSettings
from jaxdecept.classifiers.linear import LinearSettings
from jaxdecept.classifiers.probe import ProbeSettings
from jaxdecept.config.search_space import TuneSettings
from jaxdecept.data import CrossvalSettings, SplitSettings
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import ConfigError
from jaxdecept.inputs.base import FeatureSettings
from jaxdecept.settings import build, suggest

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the checkout's configs/ as presets/.
_PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"
_PER_MEMBER = "features", "train"  # a fusion's members have these tables, and share the rest


@dataclass(frozen=True)
class FusionSettings:
    kind: Literal["fusion"] = "fusion"
    members: Mapping[str, "Config"] = dataclasses.field(default_factory=dict)


_MODELS: dict[str, type] = {
    "hybrid": HybridSettings,
    "network": NetworkSettings,
    "ngram": LinearSettings,
    "probe": ProbeSettings,
    "forest": ForestSettings,
    "forest-ngram": ForestSettings,
    "fusion": FusionSettings,
}


@dataclass(frozen=True)
class Config:
    """All settings of a job, as `read_config` gives them.

    Beside the `seed`, it has the TOML tables `model`, `features`, `split`, `crossval`, `train` and `tune`.
    `formerly` has, by dotted key, the values that an earlier release's preset gave to settings which the user
    has left alone. Stored work with such a value is the same work, and keeps it.
    """

    model: Architecture | LinearSettings | ProbeSettings | ForestSettings | FusionSettings
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    features: FeatureSettings = FeatureSettings()
    split: SplitSettings = SplitSettings()
    crossval: CrossvalSettings = CrossvalSettings()
    train: TrainSettings = TrainSettings()
    tune: TuneSettings = TuneSettings()
    formerly: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def with_seed(self, seed: int) -> Self:
        return dataclasses.replace(self, seed=seed)

    def to_table(self) -> dict[str, Any]:
        table = dataclasses.asdict(self)
        del table["formerly"]
        if isinstance(self.model, FusionSettings):
            table = {key: value for key, value in table.items() if key not in _PER_MEMBER}
            for name, member in self.model.members.items():
                table["model"]["members"][name] = {
                    key: member.to_table()[key] for key in ("model", *_PER_MEMBER)
                }
        return table

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_table())


ConfigSource = Config | Mapping[str, Any] | str | Path


def preset_names() -> list[str]:
    return sorted(path.relative_to(_PRESETS).with_suffix("").as_posix() for path in _PRESETS.rglob("*.toml"))


def check_overrides(overrides: object) -> None:
    has_names = isinstance(overrides, Mapping) and all(isinstance(key, str) for key in overrides)
    if overrides is not None and not has_names:
        raise ConfigError('`overrides` must be a dict with dotted keys, such as {"train.epochs": 3}.')


def read_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """A config from a preset's name, a TOML file or a table. `overrides` has dotted keys.

    >>> read_config("hybrid", {"train.epochs": 3}).train.epochs
    3

    Raises `ConfigError` if the `source` does not exist, a key is unknown or a value is out of range.
    """
    if not isinstance(source, Config | Mapping | str | Path):
        raise ConfigError(
            f"A {type(source).__name__} is no config. Give a preset's name, a TOML file or a dict."
        )
    check_overrides(overrides)
    table = _as_table(source)
    for key, value in (overrides or {}).items():
        value = value.item() if isinstance(value, np.generic) else value  # as a search draws them
        _assign(table, key, str(value) if isinstance(value, Path) else value)
    kind = _kind_of(table.get("model"), "model", BRANCHES | _MODELS)
    if kind is FusionSettings:
        members = _take_members(table, overrides or {})
        config = build(Config, table, hints={"model": kind})
        config = dataclasses.replace(config, model=FusionSettings(members=members))
        has_network = any(isinstance(member.model, Architecture) for member in members.values())
        if has_network or "train_on_validation" in table.get("split", {}):
            return config
        return _trained_on_validation(config)
    if kind is NetworkSettings:
        branches = _take_branches(table["model"])
        config = build(Config, table, hints={"model": kind})
        return dataclasses.replace(config, model=dataclasses.replace(config.model, branches=branches))  # type: ignore[type-var,call-arg]
    return build(Config, table, hints={"model": kind})


def _trained_on_validation(config: Config) -> Config:
    """The default for a fusion without a network, whose members all train on those rows anyway."""
    split = dataclasses.replace(config.split, train_on_validation=True)
    formerly = {**config.formerly, "split.train_on_validation": False}
    return dataclasses.replace(config, split=split, formerly=formerly)


def _kind_of(table: object, name: str, known: Mapping[str, type]) -> type:
    """The class of settings that the table `name` asks for."""
    kind = table.get("kind") if isinstance(table, dict) else None
    if kind is None:
        raise ConfigError(f"The config has no {name}.kind. {suggest('', known)}")
    if not isinstance(kind, str) or kind not in known:
        raise ConfigError(
            f"Unknown {name}.kind {kind!r}. {suggest(str(kind), known)} "
            "For a branch of your own, call jaxdecept.register_branch first."
        )
    return known[kind]


def _take_branches(model: dict[str, Any]) -> dict[str, Branch]:
    tables = model.pop("branches", None)
    if not isinstance(tables, dict) or not tables:
        raise ConfigError('A network needs tables such as [model.branches.NAME] with kind = "dnn".')
    branches: dict[str, Branch] = {}
    for name, table in tables.items():
        key = f"model.branches.{name}"
        branches[name] = build(_kind_of(table, key, BRANCHES), table, prefix=f"{key}.")
    return branches


def _take_members(table: dict[str, Any], overridden: Collection[str]) -> dict[str, Config]:
    """A fusion's members. Its own [features], [train] and model.encoder are passed down to them.

    An override beats a file, and within either, a member's own setting beats the fusion's.
    """
    members, encoder = table["model"].pop("members", None), table["model"].pop("encoder", None)
    if (
        not isinstance(members, dict)
        or len(members) < 2
        or not all(isinstance(m, dict) for m in members.values())
    ):
        raise ConfigError(
            'A fusion needs two or more tables such as [model.members.NAME] with preset = "ngram".'
        )
    passed_down = flatten_dict({key: table.pop(key) for key in _PER_MEMBER if key in table}, sep=".")
    configs = {}
    for name, member in members.items():
        if not re.fullmatch(r"[a-z0-9_-]+", name):
            raise ConfigError(
                f"A member's name is its folder's, so '{name}' may hold only a-z, 0-9, - and _."
            )
        if shared := [key for key in member if key not in ("preset", "model", *_PER_MEMBER)]:
            raise ConfigError(
                f"The member '{name}' cannot set '{shared[0]}': only model, features and train are its own."
            )
        own = {
            key
            for key in flatten_dict(member, sep=".")
            if key not in overridden or f"model.members.{name}.{key}" in overridden
        }
        config = read_config(member, {key: value for key, value in passed_down.items() if key not in own})
        if isinstance(config.model, FusionSettings):
            raise ConfigError(f"The member '{name}' is itself a fusion. List its members beside the others.")
        has_own_encoder = f"model.members.{name}.model.encoder" in overridden
        if encoder and getattr(config.model, "encoder", "") and not has_own_encoder:
            config = read_config(config, {"model.encoder": encoder})
        configs[name] = Config(config.model, features=config.features, train=config.train)
    return configs


def _as_table(source: ConfigSource) -> dict[str, Any]:
    """A copy that may be changed. A table with the key `preset` starts from that preset."""
    if isinstance(source, Config):
        return source.to_table() | {"formerly": dict(source.formerly)}
    table = (
        _read_toml(source) if isinstance(source, str | Path) else msgspec.to_builtins(source, enc_hook=str)
    )
    if (preset := table.pop("preset", None)) is None:
        return table
    if preset not in preset_names():
        raise ConfigError(f"Unknown preset '{preset}'. {suggest(str(preset), preset_names())}")
    base = _as_table(preset)
    for key, value in flatten_dict(table, sep=".").items():
        _assign(base, key, value)
    return base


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
    if isinstance(formerly := table.get("formerly"), dict):
        for chosen in flatten_dict({key: value}, sep="."):
            formerly.pop(chosen, None)
    *parents, name = key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise ConfigError(f"Cannot set '{key}': '{parent}' is a value and not a table.")
    table[name] = value


def read_configs(
    sources: Sequence[str | Path] | Mapping[str, ConfigSource], overrides: Mapping[str, Any] | None
) -> dict[str, Config]:
    """Configs under names that suit folders: the given ones, or those of their presets or files."""
    if not isinstance(sources, Mapping):
        sources = [sources] if isinstance(sources, str | Path) else sources
        names = [path.stem if path.suffix else "-".join(path.parts[-2:]) for path in map(Path, sources)]
        if len(set(names)) < len(names):
            raise ConfigError(f"Two of these configs have the same name: {', '.join(names)}. Rename one.")
        sources = dict(zip(names, sources, strict=True))
    return {name: read_config(source, overrides) for name, source in sources.items()}
