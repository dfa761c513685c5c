"""A Flax network with the inputs that feed it."""

import functools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.batch import Examples, Values, Variables, Weights, flat, nested
from jaxdecept.classifiers.branch import Architecture, Compute, Start, Training
from jaxdecept.classifiers.first_weights import first_weights
from jaxdecept.classifiers.head_calibration import HeadCalibration
from jaxdecept.classifiers.protocol import BranchInputs, Classifier, Encoded, Fitted, Task
from jaxdecept.data import Corpus
from jaxdecept.devices import Devices, compute_dtype, describe
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.job import compile_ahead, train_members
from jaxdecept.engine.member import Conversion, Member, Trained
from jaxdecept.engine.predict import predict_logits, probabilities
from jaxdecept.engine.schedule import best_epoch
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import ConfigError
from jaxdecept.features.masking import Variant
from jaxdecept.features.text.words import OLD
from jaxdecept.files import read_arrays, write_arrays
from jaxdecept.inputs.base import FeatureSettings, Shared
from jaxdecept.inputs.text import Pieces, Words
from jaxdecept.models.network import Network
from jaxdecept.nn.adjustable import RATES

log = logging.getLogger(__name__)

_HEADS = "main", "auxiliary"
_MOST_TOGETHER = 25  # for each device


class NeuralClassifier(Classifier):
    """After training or loading, `module` and `variables` are the pure parts, with scalers and calibration.

    `streams` has each branch's input by name, such as `streams["lexical"].vocabulary`.
    """

    needs_validation = True
    module: Network
    variables: Variables

    def __init__(
        self, architecture: Architecture, features: FeatureSettings, settings: TrainSettings, *, seed: int
    ) -> None:
        self.architecture = architecture
        self.settings = settings
        self.seed = seed
        self.branches = architecture.named_branches()
        self.streams = {name: branch.input(features) for name, branch in self.branches.items()}
        self._calibration = HeadCalibration()
        self._began_in_format_1 = False
        self._prepared: dict[str, tuple[list[jax.Array], Weights]] = {}

    @functools.cached_property
    def devices(self) -> Devices:
        return Devices(self.settings.parallel, self.settings.devices)

    @property
    def compute(self) -> Compute:
        return Compute(compute_dtype(self.settings.precision), self.devices, self.settings.fused_attention)

    @property
    def hardware(self) -> dict[str, str]:
        return {"devices": describe(self.devices.count), "precision": jnp.dtype(self.compute.dtype).name}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for stream in self.streams.values() for column in stream.columns))

    @property
    def has_several_branches(self) -> bool:
        return len(self.branches) > 1

    @property
    def most_together(self) -> int:
        has_encoder = any(isinstance(stream, Pieces) for stream in self.streams.values())
        return 1 if has_encoder else _MOST_TOGETHER * self.devices.count

    def check_sources(self) -> None:
        for stream in self.streams.values():
            stream.check_sources()

    def fit(self, task: Task) -> Fitted:
        ended: list[Fitted] = []

        def keep(_: int, outcome: Fitted | Exception) -> None:
            if isinstance(outcome, Exception):
                raise outcome
            ended.append(outcome)

        self.fit_together([self], [task], keep)
        return ended[0]

    @classmethod
    def fit_together(
        cls, models: Sequence[Self], tasks: Sequence[Task], on_end: Callable[[int, Fitted | Exception], None]
    ) -> None:
        announcement = "Training on {devices}, in {precision}".format(**models[0].hardware)
        tasks[0].shared.once(announcement, lambda: log.info("%s", announcement))
        for model, task in zip(models, tasks, strict=True):
            model._fit_inputs(task)
        with ThreadPoolExecutor(1) as pool:
            if outlines := models[0]._outlines(tasks[0]):
                drafts = (model._member(task, outlines) for model, task in zip(models, tasks, strict=True))
                pool.submit(compile_ahead, drafts, len(models), models[0].devices)  # its errors come again
            members = [model._member(task) for model, task in zip(models, tasks, strict=True)]

        def finish(index: int, outcome: Trained | Exception) -> None:
            if isinstance(outcome, Exception):
                on_end(index, outcome)
            else:
                on_end(index, models[index]._adopt(outcome, tasks[index]))

        train_members(members, models[0].devices, finish)

    def member(self, task: Task) -> Member:
        """Fit vocabularies and scalers on the training rows, and describe the training for the engine."""
        self._fit_inputs(task)
        return self._member(task)

    def member_on(
        self, inputs: Mapping[str, Values], task: Task, checkpoints: Checkpoints | None = None
    ) -> Member:
        """As `member`, from the fitted inputs' encodings of the task's corpus."""
        earlier: Weights = {}
        if folder := task.start:
            earlier = task.shared.once(("first weights", folder), lambda: _weights_as_trained(folder))
        starts = {}
        for name, branch in self.branches.items():
            own = _of_branch(name, earlier)
            training = Training(inputs[name], task.split.train, task.job, task.shared, self.compute, own)
            starts[name] = branch.start(self.streams[name], training)
        module = Network(
            {name: start.module for name, start in starts.items()}, self.architecture.auxiliary_branch()
        )
        examples = Examples({name: start.values for name, start in starts.items()}, task.corpus.labels)

        def arrays_of(part: Callable[[Start], Weights]) -> Weights:
            return {_in_branch(name, p): x for name, start in starts.items() for p, x in part(start).items()}

        def paths_of(part: Callable[[Start], frozenset[str]]) -> frozenset[str]:
            return frozenset(_in_branch(name, path) for name, start in starts.items() for path in part(start))

        def in_each_branch(change: Callable[[Start], Conversion]) -> Conversion:
            return functools.partial(
                _changing_branches, {name: change(start) for name, start in starts.items()}
            )

        given = arrays_of(lambda start: start.given)
        weights = first_weights(module, given, examples, task.split.train, self.seed)
        to_stored = in_each_branch(lambda start: start.to_stored)
        from_stored = in_each_branch(lambda start: start.from_stored)
        self._set_aside = arrays_of(lambda start: start.set_aside)
        if earlier:
            _require_same_shapes(earlier, to_stored(weights) | self._set_aside)
            weights |= {path: x for path, x in from_stored(earlier).items() if path in weights}
        else:
            weights = in_each_branch(lambda start: start.adjust)(weights)
        return Member(
            module,
            weights,
            examples,
            self.settings,
            self.seed,
            task.split.train,
            task.job_rows,
            task.split.validation,
            task.split.test,
            layouts={name: branch.layout for name, branch in self.branches.items()},
            frozen=paths_of(lambda start: start.frozen),
            pretrained=paths_of(lambda start: start.pretrained),
            stacked=paths_of(lambda start: start.stacked),
            to_stored=to_stored,
            from_stored=from_stored,
            optimizer=task.optimizer,
            checkpoints=checkpoints,
            watch=task.watch,
            name=task.name,
        )

    def adopt_weights(self, weights: Weights) -> None:
        self._build({path: x for path, x in weights.items() if not path.startswith(RATES)} | self._set_aside)

    def encode(self, corpus: Corpus) -> Examples:
        """The corpus as the network reads it."""
        shared = Shared(training=self.caches_features)
        return Examples({name: stream.encode(corpus, shared) for name, stream in self.streams.items()})

    def predict_examples(self, examples: Examples) -> np.ndarray:
        """[N, heads] probabilities of deceptive, from what `encode` gave."""
        logits = predict_logits(
            self.module,
            self._variables_for(examples),
            examples,
            {name: branch.layout for name, branch in self.branches.items()},
            self.devices,
            limit=self.settings.predict_batch_size,
            tunings=tuple(
                tuning for branch in self.branches.values() for tuning in branch.prediction_tunings
            ),
        )
        return probabilities(logits)

    def branch_inputs(self, corpus: Corpus) -> BranchInputs:
        values = self.encode(corpus).inputs

        def predict(changed: Mapping[str, Encoded]) -> np.ndarray:
            return self.predict_examples(Examples({**values, **changed}))[:, 0]

        names = {name: stream.acoustic_names for name, stream in self.streams.items()}
        return BranchInputs(values, {name: own for name, own in names.items() if own}, predict)

    def store(self, folder: Path) -> None:
        for name, stream in self.streams.items():
            stream.save(self._folder_of(name, folder))
        write_arrays(folder, flat(self.variables))
        self._calibration.write(folder)

    def restore(self, folder: Path) -> None:
        for name, stream in self.streams.items():
            stream.restore(self._folder_of(name, folder))
        self._build(read_arrays(folder))
        self._calibration = HeadCalibration.read(folder)

    def _checkpoints(self, task: Task) -> Checkpoints | None:
        return Checkpoints(task.scratch, seconds=self.settings.checkpoint_seconds) if task.scratch else None

    def _fit_inputs(self, task: Task) -> None:
        checkpoints = self._checkpoints(task)
        self._began_in_format_1 = checkpoints is not None and checkpoints.first_format == 1
        if task.start:
            for name, stream in self.streams.items():
                stream.restore(self._folder_of(name, task.start))
            return
        train = task.train
        for stream in self.streams.values():
            if isinstance(stream, Words) and self._began_in_format_1:
                stream.tokenizer = OLD  # the checkpoint's embeddings are those of its words
            stream.fit(train, task.shared)

    def _member(self, task: Task, outlines: Mapping[str, Values] | None = None) -> Member:
        """With `outlines` in place of some inputs' values, it is a draft, which serves only to compile."""
        inputs = {
            name: outlines[name] if outlines and name in outlines else stream.encode(task.corpus, task.shared)
            for name, stream in self.streams.items()
        }
        return self.member_on(inputs, task, None if outlines else self._checkpoints(task))

    def _outlines(self, task: Task) -> dict[str, Values]:
        """Of the inputs that are slow to encode. An encoder is too large to be held twice."""
        if self.most_together == 1 or self.devices.count > 1:
            return {}
        found = {name: stream.outline(task.corpus, task.shared) for name, stream in self.streams.items()}
        return {name: values for name, values in found.items() if values is not None}

    def _adopt(self, trained: Trained, task: Task) -> Fitted:
        """Take the weights that the engine gave for the task, and calibrate them."""
        calibration = HeadCalibration()
        if not self._began_in_format_1:  # such a run ends as it would have under the release that began it
            calibration = HeadCalibration.find(trained, task, class_weights=self.settings.class_weights)
        self._calibration = calibration
        self.adopt_weights(calibration.folded_into(trained.weights))
        record = {
            "best_epoch": best_epoch(self.settings, trained.history),
            "history": trained.history,
            "calibration": {"slope": calibration.slopes[0]} if calibration.slopes else None,
        }
        test = dict(zip(_HEADS, probabilities(calibration.of_logits(trained.test_logits)).T, strict=False))
        return Fitted(record | self.hardware, test, trained.test_seconds)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        return dict(zip(_HEADS, self.predict_examples(self.encode(corpus)).T, strict=False))

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        inputs = {name: stream.encode_masked(corpus, variants) for name, stream in self.streams.items()}
        texts = [inputs[name] for name, stream in self.streams.items() if stream.column == "text"]
        # A span can change nothing, as where a word is unknown anyway or a text is cut before it.
        firsts: dict[tuple[object, ...], int] = {}
        equals = []
        for index, variant in enumerate(variants):
            content = [np.hstack(values[index]).tobytes() for values in texts]
            equals.append(firsts.setdefault((variant.row, *content), index))
        distinct, places = np.unique(equals, return_inverse=True)
        return self.predict_examples(Examples(inputs).take(distinct))[places, 0]

    def _folder_of(self, name: str, folder: Path) -> Path:
        """Where a branch's input keeps its files. Those of a free choice of branches could clash."""
        return folder / name if self.architecture.kind == "network" else folder

    def _build(self, weights: Weights) -> None:
        modules = {
            name: branch.module(self.streams[name], self.compute) for name, branch in self.branches.items()
        }
        self.module = Network(modules, self.architecture.auxiliary_branch())
        self.variables = self.devices.replicate(nested(weights))

    def _variables_for(self, examples: Examples) -> Variables:
        """With branches in the form that predicts the fastest, which is kept while the variables stay."""

        def prepare(name: str, weights: Weights) -> Weights:
            leaves = list(weights.values())
            if name not in self._prepared or any(map(operator.is_not, leaves, self._prepared[name][0])):
                self._prepared[name] = (
                    leaves,
                    self.branches[name].for_prediction(self.module.branches[name], weights),
                )
            return self._prepared[name][1]

        changes = {
            name: functools.partial(prepare, name)
            for name, branch in self.branches.items()
            if branch.is_worth_preparing(self.streams[name], examples.inputs[name])
        }
        return nested(_changing_branches(changes, flat(self.variables))) if changes else self.variables


def _weights_as_trained(folder: Path) -> Weights:
    """A stored network's weights with its calibration undone, so that training goes on where it ended."""
    return HeadCalibration.read(folder).taken_out_of(read_arrays(folder))


def _in_branch(name: str, path: str) -> str:
    """A path within a branch as a path within the network."""
    return path.replace("/", f"/{name}/", 1)


def _changing_branches(changes: Mapping[str, Conversion], weights: Weights) -> Weights:
    """The network's weights, with each change made to those of its own branch."""
    changed = {path: x for path, x in weights.items() if path.split("/")[1] not in changes}
    for name, change in changes.items():
        changed |= {_in_branch(name, path): x for path, x in change(_of_branch(name, weights)).items()}
    return changed


def _of_branch(name: str, weights: Weights) -> Weights:
    """One branch's part of the network's weights, by paths within it."""
    return {path.replace(f"/{name}/", "/", 1): x for path, x in weights.items() if path.split("/")[1] == name}


def _require_same_shapes(earlier: Weights, weights: Weights) -> None:
    for path in sorted({*earlier, *weights}):
        before, now = (
            list(np.shape(side[path])) if path in side else "absent" for side in (earlier, weights)
        )
        if before != now and not path.startswith(RATES):
            raise ConfigError(
                f"{path} is {before} in the run to start from, and {now} in this config. "
                "Keep that run's [model] sizes and [features], which are in its config.toml."
            )
