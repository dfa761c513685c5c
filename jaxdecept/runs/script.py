"""What a training script adds to a config: an optimizer, callbacks, and an earlier run to start from."""

import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optax

from jaxdecept import files
from jaxdecept.classifiers.branch import Architecture
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config
from jaxdecept.data import Reading
from jaxdecept.engine.schedule import Epoch
from jaxdecept.errors import ConfigError
from jaxdecept.runs.run_folder import RunFolder, Seen

Callback = Callable[[Epoch], object]


@dataclass(frozen=True, eq=False)
class Script:
    optimizer: optax.GradientTransformation | None = None
    callbacks: Sequence[Callback] = ()
    start: Path | None = None  # the files of the earlier run's model
    start_fingerprint: str = ""
    seen: Sequence[Seen] = ()  # by the earlier run, and by those that it started from
    reading: Reading | None = None  # of the earlier run's table

    @property
    def facts(self) -> dict[str, str]:
        """Fingerprints for run.json, so that only the same work resumes."""
        optimizer = files.fingerprint(_described(self.optimizer)) if self.optimizer else ""
        facts = {"optimizer": optimizer, "run to start from": self.start_fingerprint}
        return {name: fingerprint for name, fingerprint in facts.items() if fingerprint}

    def watch(self, record: Epoch) -> bool:
        """Show every callback the record, and say whether any gave True."""
        answers = [callback(dict(record)) for callback in self.callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)


@contextmanager
def checked_script(
    config: Config,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callback] = (),
    start_from: str | Path | Classifier | None = None,
) -> Iterator[Script]:
    """The arguments of `train`, for as long as it trains. Raises `ConfigError` if one does not fit."""
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optimizer.gradient_transformation()
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise ConfigError(
            f"The optimizer must be an Optax transformation, such as optax.lion(1e-4), not {optimizer!r}."
        )
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ConfigError("`callbacks` must be a list of functions, each of one epoch's record: [f].")
    if (optimizer or callbacks or start_from is not None) and not isinstance(config.model, Architecture):
        raise ConfigError(
            f"{config.model.kind} is not trained in epochs, so it takes no optimizer, callbacks or run to "
            "start from. Leave them out, or train a network such as hybrid."
        )
    if start_from is None:
        yield Script(optimizer, callbacks)
        return
    with ExitStack() as held:
        if isinstance(start_from, Classifier):
            folder = RunFolder(held.enter_context(TemporaryDirectory()))
            start_from.save(folder.path)
        else:
            folder = RunFolder(start_from)
        folder.require_model()
        before, now = _outline(folder.read_config()), _outline(config)
        if before != now:
            raise ConfigError(
                f"The run to start from is {before}, and this config is {now}. "
                "Train the run's own config.toml, with any other [train] settings."
            )
        yield Script(
            optimizer,
            callbacks,
            folder.model,
            folder.fingerprint(),
            folder.read_seen(),
            folder.read_reading(),
        )


def _outline(config: Config) -> str:
    model = config.model
    branches = model.named_branches() if isinstance(model, Architecture) else {}
    kinds = ", ".join(f"{name}: {branches[name].kind}" for name in sorted(branches))
    name = f"{model.kind} ({kinds})" if len(branches) > 1 or model.kind == "network" else model.kind
    return f"{name} on {' and '.join(sorted(make_classifier(config).columns))}"


def _described(value: object, within: tuple[int, ...] = ()) -> object:
    """Names and numbers that tell one optimizer from another. Optax keeps its settings in closures."""
    parts: Sequence[object]
    if isinstance(value, str | int | float | None):
        return value
    if id(value) in within:  # a function that calls itself
        return None
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        numbers = [x for x in value.__code__.co_consts if isinstance(x, int | float)]
        parts = [value.__name__, *cells, *numbers, value.__defaults__]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, optax.MultiSteps):
        parts = [vars(value)]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, list | tuple):
        parts = value
    else:
        return str(value) if getattr(value, "shape", None) == () else type(value).__name__
    return [_described(part, (*within, id(value))) for part in parts]
