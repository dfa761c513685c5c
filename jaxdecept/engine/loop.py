"""The one training loop, for one member or for several under `vmap`.

The host plans chunks of steps as indices, and one dispatch takes a whole chunk. Features, weights, the
optimizer's state and the best weights stay on the device. Signals and checkpoints are seen to between chunks.
"""

import itertools
import logging
import math
import operator
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jaxdecept.batch import Batch
from jaxdecept.devices import Devices, Tuning, is_first_host, on_accelerator, on_any_host
from jaxdecept.engine import schedule
from jaxdecept.engine.feed import Feed, padded
from jaxdecept.engine.member import Course, Member, Saved, Trained
from jaxdecept.engine.packing import Arranged, Packer, round_up
from jaxdecept.engine.predict import in_row_order
from jaxdecept.engine.step import Chunk, Learnt, compile_programs

log = logging.getLogger(__name__)

# In the units of `Member.work_per_step`: a few seconds, which is how long a signal may have to wait.
_WORK_PER_DISPATCH = {"cpu": 1.5e11, "accelerator": 3e13}
_SMALL_MODEL = 1_000_000  # weights
_QUIET_SECONDS = 2
_LOOKING_UP_PROGRAMS = threading.Lock()  # or threads that miss the cache together each get their own

Tree = TypeVar("Tree")


class _Round(NamedTuple):
    """One dispatch: each member's steps, which have the shapes of `like`."""

    like: Arranged
    steps: list[list[Arranged]]


class Trainer:
    """Trains one member on all of the `devices`; or several `side_by_side`, each on one of them."""

    def __init__(
        self,
        members: Sequence[Member],
        devices: Devices,
        feed: Feed | None = None,
        *,
        side_by_side: bool = False,
    ) -> None:
        first = members[0]
        self.courses = [Course(member, 1 if side_by_side else devices.count) for member in members]
        self._devices = devices
        self._feed = feed or Feed(devices)
        self._side_by_side = side_by_side
        self._idle = -len(members) % devices.count if side_by_side else 0  # places that only fill the devices
        is_small = sum(map(np.size, first.weights.values())) < _SMALL_MODEL
        tunings: tuple[Tuning, ...] = ("unsplit", "quick") if is_small else ()
        kind = first.optimizer_kind()
        self._bundles = kind.bundles
        with _LOOKING_UP_PROGRAMS:
            self.programs = compile_programs(first.module, kind, devices, tunings, side_by_side=side_by_side)
        budget = _WORK_PER_DISPATCH["accelerator" if on_accelerator() else "cpu"]
        steps_per_epoch = round_up(math.ceil(len(first.job_rows) / first.batch_size), per_doubling=2)
        self._most_steps = int(np.clip(budget / first.work_per_step, 1, steps_per_epoch))

        self._place_constants(members)
        self.best = self._place([member.learnt() for member in members])
        self.learnt = _copy(self.best)  # a dispatch overwrites it
        self.optimizer = self.programs.start(self.learnt, (self._fixed, self._common), self._no_plan())
        if any(member.checkpoints and member.checkpoints.step is not None for member in members):
            restored = map(Course.restore, self.courses, self._on_host(self._saved()))
            learnt, optimizer, self.best = self._place(list(restored))
            self.learnt, self.optimizer = _copy((learnt, optimizer))
        self._validation = [course.held_out_steps(course.member.validation_rows) for course in self.courses]
        self._validation_plans = self._held_out_plans(self._validation, keep=True)

    def run(self, is_stopping: Callable[[], bool] = bool) -> list[Trained | Exception]:
        """Train every member to its end. Once `is_stopping`, save and raise `KeyboardInterrupt`."""
        if self._devices.count == 1:  # collectives from two threads could meet in the wrong order
            self.compile()
        while not all(course.has_ended for course in self.courses):
            self.train_epoch(is_stopping)
            self.close_epoch()
            self._save_if_due(is_stopping)
        started = time.perf_counter()
        tests = [course.held_out_steps(course.member.test_rows) for course in self.courses]
        logits = self._logits(self.best, tests, self._held_out_plans(tests, keep=False))
        seconds = time.perf_counter() - started
        outcomes: list[Trained | Exception] = []
        for course, best, *held_out in zip(
            self.courses, self._on_host(self.best), self._best_validation_logits(), logits, strict=True
        ):
            if course.error is None:
                course.check_finite("weights", best)
            member = course.member
            weights = member.to_stored(member.weights | best.params | best.statistics)
            validation, test = (np.zeros((0, 1, 2)) if own is None else own for own in held_out)
            trained = Trained(weights, course.progress.history, validation, test, seconds)
            outcomes.append(course.error or trained)
        return outcomes

    def compile(self) -> None:
        """Compile the programs of the next step and of validation at once. No weight changes."""
        left = [steps for course in self.courses if (steps := course.steps_left())]
        with ThreadPoolExecutor(1) as pool:
            if self._validation_plans:
                pool.submit(self._predict, self.best, *self._validation_plans[0])
            if left:
                self._dispatch(left[0][0], [[] for _ in self.courses])

    def train_epoch(self, is_stopping: Callable[[], bool] = bool) -> None:
        """Take the remaining steps of each member's epoch."""
        first = self.courses[0]
        title = f"epoch {len(first.progress.history) + 1}/{first.member.settings.epochs}"
        is_shown = is_first_host() and not first.member.name
        left = [course.steps_left() for course in self.courses]
        with tqdm(
            desc=title,
            total=len(left[0]),
            leave=False,
            delay=_QUIET_SECONDS,
            disable=None if is_shown else True,
        ) as bar:
            while any(left):
                chunk = self._next_round(left, self._chunk_length)
                self.take_steps(chunk.like, chunk.steps)
                bar.update(len(chunk.steps[0]))
                left = [course.steps_left() for course in self.courses]
                if any(left):
                    self._save_if_due(is_stopping)

    def take_steps(self, like: Arranged, steps: Sequence[Sequence[Arranged]]) -> None:
        """One dispatch, of each member's steps in the shapes of `like`."""
        started = time.perf_counter()
        losses = self._dispatch(like, steps)
        for course in self.courses:  # while the device works
            following = len(course.progress.history) + 1
            if not course.has_ended and following < course.member.settings.epochs:
                course.epoch_steps(following)
        for course, own, own_losses in zip(self.courses, steps, self._on_host(losses), strict=True):
            if own:
                course.add_steps(own_losses[: len(own)], time.perf_counter() - started)

    def close_epoch(self) -> None:
        """Validate, record the epoch, and keep the weights if they are the best so far."""
        logits = self._logits(self.learnt, self._validation, self._validation_plans)
        is_best = [
            not course.has_ended and course.close_epoch(own)
            for course, own in zip(self.courses, logits, strict=True)
        ]
        if all(is_best):
            self.best = _copy(self.learnt)
        elif any(is_best):
            self.best = _choose(self._joined(list(map(np.bool_, is_best))), self.learnt, self.best)

    def _dispatch(self, like: Arranged, steps: Sequence[Sequence[Arranged]]) -> jax.Array:
        """Gives the steps' losses, without waiting for them."""
        chunks = []
        for course, own in zip(self.courses, steps, strict=True):
            plateau = schedule.plateau_factor(course.member.settings, course.progress.history)
            chunks.append(Chunk(np.int32(course.progress.step), np.int32(len(own)), np.float32(plateau)))
        plan = self._plan([course.packer for course in self.courses], like, steps, self._chunk_length(like))
        shared = (self._fixed, self._joined(chunks)), self._common
        self.optimizer, self.learnt, losses = self.programs.train((self.optimizer, self.learnt), shared, plan)
        return losses

    def _save_if_due(self, is_stopping: Callable[[], bool]) -> None:
        stopping = on_any_host(is_stopping())
        states = None
        for number, course in enumerate(self.courses):
            checkpoints = course.member.checkpoints
            if checkpoints is None or course.error or not (stopping or checkpoints.is_due()):
                continue
            states = states or self._on_host(self._saved())
            if course.check_finite("weights", states[number]):
                course.save(checkpoints, states[number])
                if stopping:
                    log.info("Saved step %d", course.progress.step)
        if stopping:
            raise KeyboardInterrupt

    def _saved(self) -> Saved:
        return Saved(self.learnt, self.optimizer, self.best)

    def _best_validation_logits(self) -> list[np.ndarray | None]:
        """They are computed again only where the best epoch came before a resumed checkpoint."""
        if any(course.best_logits is None and course.error is None for course in self.courses):
            return self._logits(self.best, self._validation, self._validation_plans)
        return [course.best_logits for course in self.courses]

    def _logits(
        self, learnt: Learnt, steps: list[list[Arranged]], plans: list[tuple[_Round, Batch | None]]
    ) -> list[np.ndarray | None]:
        """Each member's [rows, heads, 2] for its held-out `steps`, or None if it has none."""
        outputs = self._on_host([self._predict(learnt, *each) for each in plans])
        logits: list[np.ndarray | None] = []
        for number, own in enumerate(steps):
            taken = [bool(each.steps[number]) for each, _ in plans]
            logits.append(in_row_order(own, itertools.compress(outputs[number], taken)) if own else None)
        return logits

    def _predict(self, learnt: Learnt, batch: _Round, plan: Batch | None) -> jax.Array:
        return self.programs.predict(learnt, (self._fixed, self._common), plan or self._held_out_plan(batch))

    def _held_out_plans(
        self, steps: list[list[Arranged]], *, keep: bool
    ) -> list[tuple[_Round, Batch | None]]:
        """A round for each batch. With `keep`, its plan goes to the device now, unless it has features."""
        keep = keep and not self._feed.streamed(self.courses[0].member.examples)
        plans = []
        while any(steps):
            batch = self._next_round(steps, lambda _: 1)
            plans.append((batch, self._held_out_plan(batch) if keep else None))
            steps = [own[len(taken) :] for own, taken in zip(steps, batch.steps, strict=True)]
        return plans

    def _held_out_plan(self, batch: _Round) -> Batch:
        packers = [course.held_out_packer for course in self.courses]
        return self._devices.deal_out(self._plan(packers, batch.like, batch.steps, 1))

    def _chunk_length(self, like: Arranged) -> int:
        return min(self._most_steps, self._feed.most_steps(self.courses[0].member.examples, like))

    @staticmethod
    def _next_round(left: list[list[Arranged]], length: Callable[[Arranged], int]) -> _Round:
        """A member whose next step has another shape waits, and so takes the shapes that it would alone."""
        like = next(steps[0] for steps in left if steps)
        most = length(like)
        return _Round(
            like,
            [list(itertools.takewhile(lambda step: step.shapes == like.shapes, own[:most])) for own in left],
        )

    def _plan(
        self, packers: Sequence[Packer], like: Arranged, steps: Sequence[Sequence[Arranged]], length: int
    ) -> Batch:
        """[devices, length, ...], after an axis of members if they are side by side."""
        plans = []
        for packer, own in zip(packers, steps, strict=True):
            plan = jax.tree.map(lambda x: x.swapaxes(0, 1), packer.plan(own, like, length))
            plans.append(self._feed.fill(plan, packer.examples))
        return self._joined(plans)

    def _no_plan(self) -> np.ndarray:
        """`pmap` needs something to map over."""
        return self._joined([np.zeros(1 if self._side_by_side else self._devices.count)] * len(self.courses))

    def _place_constants(self, members: Sequence[Member]) -> None:
        features = [self._feed.resident(member.examples) for member in members]
        common = {name: x for name, x in features[0].items() if all(own[name] is x for own in features)}
        self._common = {name: self._feed.place(x) for name, x in common.items()}
        self._fixed = self._place(
            [
                course.fixed()._replace(
                    features={name: padded(x) for name, x in own.items() if name not in common}
                )
                for course, own in zip(self.courses, features, strict=True)
            ]
        )

    def _joined(self, trees: Sequence[Tree]) -> Tree:
        """The members' host arrays as the programs take them."""
        if not self._side_by_side:
            return trees[0]
        return jax.tree.map(lambda *parts: np.stack(parts), *trees, *[trees[0]] * self._idle)

    def _place(self, trees: Sequence[Tree]) -> Tree:
        trees = [self._bundles.throughout(self._bundles.join, tree) for tree in trees]
        if self._side_by_side:
            return self._devices.deal_out(self._joined(trees))
        return self._devices.replicate(trees[0])

    def _on_host(self, tree: Any) -> list[Any]:
        """Each member's part, as host arrays."""
        arrays = jax.device_get(tree)
        parts = [arrays]
        if self._side_by_side:
            parts = [jax.tree.map(operator.itemgetter(number), arrays) for number in range(len(self.courses))]
        return [self._bundles.throughout(self._bundles.separate, part) for part in parts]


@jax.jit
def _copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)


@jax.jit
def _choose(is_best: jax.Array, learnt: Learnt, best: Learnt) -> Learnt:
    return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(is_best, new, old), learnt, best)
