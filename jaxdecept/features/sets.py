"""The table of feature sets. A set's code is imported only when that set is used."""

import importlib
import re
from dataclasses import dataclass
from typing import Protocol

from jaxdecept.errors import ConfigError
from jaxdecept.features.acoustic import reference
from jaxdecept.features.acoustic.blocks import Extractor
from jaxdecept.features.acoustic.reference import SmileSet
from jaxdecept.settings import suggest

BACKENDS = ("jax", "reference")


class Implementation(Protocol):
    """A set as one back end computes it."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def extractor(self) -> Extractor: ...


@dataclass(frozen=True)
class FeatureSet:
    """A way to turn a waveform into numbers.

    `feature_set` gives one by its `name`. `jax` and `reference` are its back ends, `per_frame` says whether a
    clip gives [T, F] rather than [F], and `version` names its cache.
    """

    name: str
    jax: str | None
    """Where our implementation is, as "module.NAME" within `features.acoustic`, if we have one."""
    reference: Implementation
    per_frame: bool = False
    """Whether a clip gives [T, F] frames, and not one vector."""
    version: int = 1
    """Names the set's cache. Raise it when any value changes, if only by the decoder or resampler."""

    @property
    def default_backend(self) -> str:
        return "jax" if self.jax else "reference"

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names. Only a set that JAX does not compute needs openSMILE for them."""
        return self._implementation(self.default_backend).names

    @property
    def groups(self) -> tuple[str, ...]:
        """The contour that each column describes."""
        return tuple(map(feature_group, self.names))

    def extractor(self, backend: str, **sizes: int) -> Extractor:
        """The function from a stream of clips to their features. `sizes` are those of MFCC's frames.

        Raises:
            ConfigError: The back end is unknown or lacks this set.
        """
        return self._implementation(backend).extractor(**sizes)

    def _implementation(self, backend: str) -> Implementation:
        if backend not in BACKENDS:
            raise ConfigError(
                f"Unknown feature back end '{backend}'. {suggest(str(backend).lower(), BACKENDS)}"
            )
        if backend == "reference":
            return self.reference
        if self.jax is None:
            ours = ", ".join(name for name, other in SETS.items() if other.jax)
            raise ConfigError(
                f"The jax back end computes {ours}, but not {self.name}. Use openSMILE for it: "
                'set features.backend = "reference" (in Python, backend="reference").'
            )
        module, name = self.jax.split(".")
        return getattr(importlib.import_module(f"jaxdecept.features.acoustic.{module}"), name)


SETS = {
    entry.name: entry
    for entry in (
        FeatureSet("mfcc", "mfcc.MFCC", reference.SpeechFeaturesMfcc(), per_frame=True),
        FeatureSet("is09", "is09.IS09", SmileSet("IS09", shortest_ms=25)),
        FeatureSet("is10", None, SmileSet("IS10", shortest_ms=70)),
        FeatureSet("is11", None, SmileSet("IS11", shortest_ms=70)),
        FeatureSet("is12", None, SmileSet("IS12", shortest_ms=70)),
        FeatureSet("is13", "compare.IS13", SmileSet("IS13", shortest_ms=60)),
        FeatureSet("compare_2016", "compare.COMPARE_2016", SmileSet("ComParE_2016", shortest_ms=60)),
        FeatureSet("gemapsv01a", None, SmileSet("GeMAPSv01a", shortest_ms=60)),
        FeatureSet("gemapsv01b", "egemaps.GEMAPS", SmileSet("GeMAPSv01b", shortest_ms=60)),
        FeatureSet("egemapsv01a", None, SmileSet("eGeMAPSv01a", shortest_ms=60)),
        FeatureSet("egemapsv01b", "egemaps.EGEMAPS", SmileSet("eGeMAPSv01b", shortest_ms=60)),
        FeatureSet("egemapsv02", "egemaps.EGEMAPS", SmileSet("eGeMAPSv02", shortest_ms=60)),
        FeatureSet("emobase", None, SmileSet("emobase", shortest_ms=40)),
    )
}
KINDS = tuple(SETS)


def feature_set(kind: str) -> FeatureSet:
    """The table's entry for one of `KINDS`. Any other kind is a `ConfigError`."""
    if kind not in KINDS:
        raise ConfigError(f"Unknown kind of features '{kind}'. {suggest(str(kind).lower(), KINDS)}")
    return SETS[kind]


def feature_names(kind: str) -> tuple[str, ...]:
    """The names of the columns that `extract` gives for this kind."""
    return feature_set(kind).names


def feature_groups(kind: str) -> tuple[str, ...]:
    """For each column that `extract` gives for this kind, the contour that it describes."""
    return feature_set(kind).groups


def feature_group(name: str) -> str:
    """The contour in a column's name: "mfcc[3]" for "mfcc_sma_de[3]_range". Other names stay as they are."""
    return re.sub(r"_sma[^\[]*(\[\d+\])?.*", r"\1", name)
