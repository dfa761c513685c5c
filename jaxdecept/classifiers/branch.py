"""A branch joins an input to the Flax module that reads it. Users may write and register their own."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.batch import Sequences, Values, Weights
from jaxdecept.data import Corpus
from jaxdecept.devices import Devices, Tuning
from jaxdecept.engine.member import Conversion
from jaxdecept.engine.packing import Layout
from jaxdecept.errors import ConfigError
from jaxdecept.inputs.base import FeatureSettings, Input, Shared
from jaxdecept.nn.normalization import ROUNDING

_VALUES_AT_ONCE = 1 << 20

OwnInput = TypeVar("OwnInput", bound=Input)


@dataclass(frozen=True)
class Compute:
    """How a module computes. None of it changes what the module is."""

    dtype: DTypeLike
    devices: Devices
    fused_attention: bool = True


@dataclass(frozen=True)
class Training:
    """What a branch may see as its training starts."""

    values: Values  # its input's encoding of the job's whole corpus
    rows: np.ndarray  # the training rows among those
    job: Corpus  # the rows that any fold or seed of the job trains on, for choosing sizes alone
    shared: Shared
    compute: Compute
    earlier: Weights = field(default_factory=dict)  # its weights in the run that this one starts from


@dataclass(frozen=True)
class Start:
    """A branch in the form in which it trains. Paths are relative to it, such as "params/embedding"."""

    module: nn.Module
    values: Values
    given: Weights = field(default_factory=dict)  # need no random start: scalers, rates, pretrained weights
    adjust: Conversion = dict  # a last change to all of the first weights
    pretrained: frozenset[str] = frozenset()  # paths that learn at the encoder's rate
    frozen: frozenset[str] = frozenset()
    stacked: frozenset[str] = frozenset()  # paths whose first axis counts layers
    set_aside: Weights = field(default_factory=dict)  # a run needs these, and training does not
    to_stored: Conversion = dict  # to the weights of `Branch.module`, and back
    from_stored: Conversion = dict


class Architecture(ABC):
    """The `[model]` table of a network: a frozen dataclass whose field `kind` names it."""

    if TYPE_CHECKING:

        @property
        def kind(self) -> str: ...

    @abstractmethod
    def named_branches(self) -> Mapping[str, "Branch"]:
        """Each branch under its name in the network."""

    def auxiliary_branch(self) -> str:
        """The name of the branch that also has a head of its own, if any."""
        return ""


class Branch(Architecture, Generic[OwnInput]):
    """The settings of one branch. Alone, it is a whole model. Only `input` and `module` must be written."""

    layout: ClassVar[Layout] = Layout()
    prediction_tunings: ClassVar[tuple[Tuning, ...]] = ()

    @abstractmethod
    def input(self, features: FeatureSettings) -> OwnInput:
        """A new input, not yet fitted."""

    @abstractmethod
    def module(self, input: OwnInput, compute: Compute) -> nn.Module:
        """A module that is called as `(batch, *, train, axis_name)`, and gives one vector per row, [B, D]."""

    def start(self, input: OwnInput, training: Training) -> Start:
        """By default, `module` trains from random weights."""
        return Start(self.module(input, training.compute), training.values)

    def for_prediction(self, module: nn.Module, weights: Weights) -> Weights:
        """The branch's weights in the form in which `module` predicts many rows the fastest."""
        return weights

    def is_worth_preparing(self, input: OwnInput, values: Values) -> bool:
        """Whether `for_prediction` costs less than it saves on these rows."""
        return False

    def named_branches(self) -> Mapping[str, "Branch"]:
        return {"branch": self}


BRANCHES: dict[str, type[Branch]] = {}


def register_branch(branch: type[Branch]) -> type[Branch]:
    """Let configs name a branch by its `kind`: as `model.kind`, or in `[model.branches.NAME]`.

    `branch` is a frozen dataclass that derives from `Branch`, and whose field `kind` has its name as the
    default. A run stores that name and the settings, and never code, so register the branch before loading
    the run too. It gives `branch` back, and so serves as a decorator. Raises `ConfigError` for any other
    class, and for a name that another class has.
    """
    kind = getattr(branch, "kind", "")
    is_branch = isinstance(branch, type) and issubclass(branch, Branch) and issubclass(branch, Hashable)
    has_kind = isinstance(kind, str) and "kind" in getattr(branch, "__dataclass_fields__", ())
    if not (is_branch and has_kind):
        raise ConfigError(
            f"{branch!r} is no branch. Derive a class from jaxdecept.Branch, decorate it with "
            '@dataclass(frozen=True), and give it a field such as kind: str = "my-branch".'
        )
    known = BRANCHES.get(kind, branch)
    # A notebook's cell that runs again makes a new class of the same name.
    if (known.__module__, known.__qualname__) != (branch.__module__, branch.__qualname__):
        raise ConfigError(f"The kind '{kind}' is taken by {known.__qualname__}. Give your branch another.")
    BRANCHES[kind] = branch
    return branch


def fitted_scaler(values: Values, rows: np.ndarray, name: str = "standardize") -> Weights:
    """The weights of a `Standardize` of that name: the mean and deviation over these rows, or their steps."""
    if isinstance(values, Sequences):
        is_chosen = np.zeros(len(values), bool)
        is_chosen[rows] = True
        rows = 1 + np.flatnonzero(np.repeat(is_chosen, values.lengths))
        values = values.values

    def blocks() -> Iterator[np.ndarray]:
        for part in np.array_split(rows, 1 + len(rows) * values.shape[1] // _VALUES_AT_ONCE):
            yield values[part]

    mean = np.sum([block.sum(0, np.float64) for block in blocks()], axis=0) / len(rows)
    deviation = np.sqrt(np.sum([np.square(block - mean).sum(0) for block in blocks()], axis=0) / len(rows))
    deviation[deviation <= ROUNDING * np.maximum(np.abs(mean), ROUNDING)] = 1
    return {
        f"scaler/{name}/mean": mean.astype(np.float32),
        f"scaler/{name}/deviation": deviation.astype(np.float32),
    }
