"""A Flax network with the inputs that feed it."""

import functools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.batch import Batch, Examples, Packed, Sequences, Values, Variables, Weights, flat, nested
from jaxdecept.classifiers.branch import Architecture, Compute, Start, Training
from jaxdecept.classifiers.protocol import Classifier, Fitted, Task
from jaxdecept.data import Corpus
from jaxdecept.devices import KEPT_PROGRAMS, Devices, compute_dtype, cpu_options, describe
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.job import compile_ahead, train_members
from jaxdecept.engine.keys import random_key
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
_SAMPLED_ROWS = 2048
_SAMPLED_STEPS = 16


class NeuralClassifier(Classifier):
    """After training or loading, `module` and `variables` are the pure parts, scalers included.

    `streams` has each branch's input by name, such as `streams["lexical"].vocabulary`.
    """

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
                drafts = (model._draft(task, outlines) for model, task in zip(models, tasks, strict=True))
                pool.submit(compile_ahead, drafts, len(models), models[0].devices)  # its errors come again
            members = [model._member(task) for model, task in zip(models, tasks, strict=True)]

        def finish(index: int, outcome: Trained | Exception) -> None:
            on_end(index, outcome if isinstance(outcome, Exception) else models[index].adopt(outcome))

        train_members(members, models[0].devices, finish)

    def member(self, task: Task) -> Member:
        """Fit vocabularies and scalers on the training rows, and describe the training for the engine."""
        self._fit_inputs(task)
        return self._member(task)

    def member_on(
        self, inputs: Mapping[str, Values], task: Task, checkpoints: Checkpoints | None = None
    ) -> Member:
        """As `member`, from the fitted inputs' encodings of the task's corpus."""
        earlier = read_arrays(task.start) if task.start else {}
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
        random = _random_weights(module, given, examples, self.seed)
        weights = random | given
        if unfitted := [path for path in random if path.startswith("scaler/")]:
            others = {path: x for path, x in weights.items() if path not in unfitted}
            sample = _sample(examples, task.split.train, self.seed)
            weights |= jax.device_get(_measured_scalers(module, others, sample))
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

    def adopt(self, trained: Trained) -> Fitted:
        """Take the weights that the engine gave for `member`."""
        self.adopt_weights(trained.weights)
        record = {"best_epoch": best_epoch(self.settings, trained.history), "history": trained.history}
        test = dict(zip(_HEADS, probabilities(trained.test_logits).T, strict=False))
        return Fitted(record | self.hardware, test, trained.test_seconds)

    def adopt_weights(self, weights: Weights) -> None:
        self._build({path: x for path, x in weights.items() if not path.startswith(RATES)} | self._set_aside)

    def encode(self, corpus: Corpus) -> Examples:
        """The corpus as the network reads it."""
        shared = Shared()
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

    def store(self, folder: Path) -> None:
        for name, stream in self.streams.items():
            stream.save(self._folder_of(name, folder))
        write_arrays(folder, flat(self.variables))

    def restore(self, folder: Path) -> None:
        for name, stream in self.streams.items():
            stream.restore(self._folder_of(name, folder))
        self._build(read_arrays(folder))

    def _checkpoints(self, task: Task) -> Checkpoints | None:
        return Checkpoints(task.scratch, seconds=self.settings.checkpoint_seconds) if task.scratch else None

    def _fit_inputs(self, task: Task) -> None:
        checkpoints = self._checkpoints(task)
        for name, stream in self.streams.items():
            if task.start:
                stream.restore(self._folder_of(name, task.start))
                continue
            if isinstance(stream, Words) and checkpoints and checkpoints.first_format == 1:
                stream.tokenizer = OLD  # the checkpoint's embeddings are those of its words
            stream.fit(task.train, task.shared)

    def _encoded(self, task: Task, given: Mapping[str, Values]) -> dict[str, Values]:
        return {
            name: given[name] if name in given else stream.encode(task.corpus, task.shared)
            for name, stream in self.streams.items()
        }

    def _member(self, task: Task) -> Member:
        return self.member_on(self._encoded(task, {}), task, self._checkpoints(task))

    def _outlines(self, task: Task) -> dict[str, Values]:
        """Of the inputs that are slow to encode. An encoder is too large to be held twice."""
        if self.most_together == 1 or self.devices.count > 1:
            return {}
        found = {name: stream.outline(task.corpus, task.shared) for name, stream in self.streams.items()}
        return {name: values for name, values in found.items() if values is not None}

    def _draft(self, task: Task, outlines: Mapping[str, Values]) -> Member:
        return self.member_on(self._encoded(task, outlines), task)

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


def _sample(examples: Examples, rows: np.ndarray, seed: int) -> Batch:
    """A batch of one shape whatever the `rows`, without padding. Each sequence is a stretch of a row's."""
    rng = np.random.default_rng(seed)
    rows = np.resize(rng.permutation(rows), _SAMPLED_ROWS)
    inputs: dict[str, np.ndarray | tuple[np.ndarray, np.ndarray]] = {}
    for name, values in examples.inputs.items():
        if isinstance(values, Sequences):
            firsts = values.window_edges[values.row_edges[rows]]
            lengths = values.lengths[rows].clip(1)
            steps = (rng.integers(lengths)[:, None] + np.arange(_SAMPLED_STEPS)) % lengths[:, None]
            stretches = values.values.take(firsts[:, None] + steps, axis=0, mode="clip")
            inputs[name] = stretches, np.full(len(rows), _SAMPLED_STEPS)
        else:
            inputs[name] = values[rows]
    return Batch.from_padded(inputs)


@functools.partial(jax.jit, static_argnums=0)
def _measured_scalers(module: Network, weights: Weights, batch: Batch) -> Weights:
    """For each `Standardize` that its branch left without weights, those of what reaches it."""
    return flat(module.apply(nested(weights), batch, mutable=["scaler"])[1])


def _random_weights(module: Network, given: Weights, examples: Examples, seed: int) -> Weights:
    """Host arrays for all of the module's variables that are not `given`."""
    inputs = [(name, x.shape[1:], x.dtype, name in examples.sequences) for name, x in examples.arrays.items()]
    shapes = [(path, np.shape(x), np.result_type(x)) for path, x in sorted(given.items())]
    return jax.device_get(_initializer(module, tuple(inputs), tuple(shapes))(np.uint32(seed)))


@functools.lru_cache(KEPT_PROGRAMS)
def _initializer(module: nn.Module, inputs: tuple, given: tuple) -> Callable[[np.uint32], Weights]:
    def initialise(seed: jax.Array) -> Weights:
        """Only the shapes of the batch and of the given weights matter, so their work is compiled away."""
        batch: dict[str, jax.Array | Packed] = {}
        for name, shape, dtype, is_sequence in inputs:
            if is_sequence:
                batch[name] = Packed(jnp.zeros((1, 2, *shape), dtype), jnp.ones((1, 2), int))
            else:
                batch[name] = jnp.zeros((1, *shape), dtype)
        known = {path: jnp.zeros(shape, dtype) for path, shape, dtype in given}
        variables = module.apply(
            nested(known), Batch(jnp.ones(1, bool), batch), rngs={"params": random_key(seed)},
            mutable=["params", "batch_stats", "scaler"],
        )[1]  # fmt: skip
        return {path: x for path, x in flat(variables).items() if path not in known}

    return jax.jit(initialise, compiler_options=cpu_options("once"))
