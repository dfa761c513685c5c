"""From a config's search space to Optuna's distributions, and from a trial's values back to a config."""

from collections.abc import Mapping
from typing import Any, cast

from flax.traverse_util import flatten_dict
from optuna import distributions

from jaxdecept.classifiers.branch import Architecture
from jaxdecept.config.reading import Config, FusionSettings, read_config
from jaxdecept.config.search_space import NETWORK_SPACE, Range
from jaxdecept.errors import ConfigError

# The compiled programs take these as arguments.
_RATES = (
    *("learning_rate", "weight_decay", ".l2", "clip_norm", "warmup", "auxiliary_weight"),
    *("dense.dropout", "lstm.dropout", "lstm.input_dropout"),
)


class TrialConfigs:
    """The configs of a search. `stored` is the space of its earlier trials, which wins over the default."""

    def __init__(
        self, base: Config, stored: Mapping[str, distributions.BaseDistribution] | None = None
    ) -> None:
        self.base = base
        self._settings = flatten_dict(base.to_table(), sep=".")
        self.ranges = base.tune.ranges() or _ranges_of(stored or {}) or self._usual_ranges()
        idle = [key for key in self.ranges if key.startswith("train.") and key != "train.class_weights"]
        if idle and not isinstance(base.model, Architecture | FusionSettings):
            raise ConfigError(f"{base.model.kind} does not read {idle[0]}. Take it out of tune.space.")
        self.space = {
            name: _distribution(values, is_whole=not self._takes_fractions(key))
            for key, values in self.ranges.items()
            for name in self._names(key)
        }

    @property
    def structure(self) -> list[str]:
        """The names in `space` whose values are compiled in, if trials can differ in rates alone."""
        rates = [key for key in self.ranges if key.endswith(_RATES)]
        if all(self.ranges[key].choices for key in rates):
            return []
        return [name for key in self.ranges if key not in rates for name in self._names(key)]

    def config(self, params: Mapping[str, Any]) -> Config:
        return read_config(self.base, self.overrides(params))

    def overrides(self, params: Mapping[str, Any]) -> dict[str, Any]:
        overrides = {}
        for key, values in self.ranges.items():
            chosen = [params[name] for name in self._names(key)]
            layers = _layers_key(key)
            depth = params.get(layers, self._settings.get(layers))
            overrides[key] = chosen[:depth] if values.per_layer else chosen[0]
        return overrides

    def extremes(self) -> list[Config]:
        """Configs that between them take every choice and both ends of every range."""
        return [
            self.config(
                {
                    name: values.extremes[turn % len(values.extremes)]
                    for key, values in self.ranges.items()
                    for name in self._names(key)
                }
            )
            for turn in range(max(len(values.extremes) for values in self.ranges.values()))
        ]

    def _takes_fractions(self, key: str) -> bool:
        """In a fusion, the members hold the settings."""
        return any(
            isinstance(x, float) for name, x in self._settings.items() if f".{name}".endswith(f".{key}")
        )

    def _names(self, key: str) -> list[str]:
        """A setting for each layer has a name for every layer that a trial may have."""
        if not self.ranges[key].per_layer:
            return [key]
        layers = _layers_key(key)
        depths = self.ranges[layers].extremes if layers in self.ranges else [self._settings.get(layers, 1)]
        return [f"{key}[{layer}]" for layer in range(int(max(depths)))]

    def _usual_ranges(self) -> dict[str, Range]:
        model = self.base.model
        if not isinstance(model, Architecture) or self._settings.get("model.encoder"):
            raise ConfigError(
                "This model has no default search space. Give one in [tune.space], or as in "
                "--set 'tune.space.KEY={low=0.1, high=10, log=true}'."
            )
        idle = () if model.kind == "hybrid" else ("train.auxiliary_weight",)
        return {
            key: values for key, values in NETWORK_SPACE.items() if key in self._settings and key not in idle
        }


def _ranges_of(space: Mapping[str, Any]) -> dict[str, Range]:
    ranges = {}
    for name, kind in space.items():
        key, bracket, _ = name.partition("[")
        if isinstance(kind, distributions.CategoricalDistribution):
            ranges[key] = Range(choices=cast(tuple[str, ...], kind.choices), per_layer=bool(bracket))
        else:
            ranges[key] = Range(kind.low, kind.high, log=kind.log, per_layer=bool(bracket))
    return ranges


def _layers_key(key: str) -> str:
    return f"{key.rpartition('.')[0]}.layers"


def _distribution(values: Any, *, is_whole: bool) -> distributions.BaseDistribution:
    if values.choices:
        return distributions.CategoricalDistribution(values.choices)
    is_whole = is_whole and isinstance(values.low, int) and isinstance(values.high, int)
    kind = distributions.IntDistribution if is_whole else distributions.FloatDistribution
    return kind(values.low, values.high, log=values.log)
