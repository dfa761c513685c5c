"""An Optuna sampler on scikit-learn's Gaussian process. Optuna's own needs PyTorch."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

RANDOM_TRIALS = 8
_CANDIDATES = 2000
_MOST_FITTED = 150  # trials that set the kernel's scales, which costs their number cubed many times over

Space = Mapping[str, BaseDistribution]


class GaussianSampler(optuna.samplers.BaseSampler):
    """Proposes the point of `space` with the greatest expected improvement under a Matérn 5/2 kernel.

    It maximises. Its draws follow from `seed` and the trial's number, so workers need no seeds of their own.
    Each `alike` trials in a row have the same values for the names in `structure`. Once the random trials
    are over, every other such group takes those of the best trial.
    """

    def __init__(self, space: Space, seed: int, structure: Sequence[str] = (), alike: int = 1) -> None:
        self.space = dict(space)
        self.seed = seed
        self._structure = structure
        self._alike = alike
        self._kernels: dict[tuple[int, ...], kernels.Kernel] = {}  # by the trials that set their scales

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        raise KeyError(f"'{param_name}' is not in the sampler's space")

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> dict[str, Any]:
        random = np.random.default_rng([self.seed, trial.number])
        trials = [
            other for other in study.get_trials(deepcopy=False) if other.params.keys() == self.space.keys()
        ]
        ended = [other for other in trials if other.state in (TrialState.COMPLETE, TrialState.PRUNED)]
        kept = self._kept_structure(trial.number, trials, ended)
        if len(ended) < RANDOM_TRIALS:
            return self._params(random.random(len(self.space))) | kept
        points = self._points(ended)
        scores = _standardised(ended)
        leaders = points[np.argsort(-scores, kind="stable")[:3]]
        candidates = self._snapped(_candidates(leaders, random), kept)
        tried = set(map(bytes, points))
        candidates = np.array([point for point in candidates if bytes(point) not in tried] or candidates)
        under_way = self._points([other for other in trials if other.state == TrialState.RUNNING])
        numbers = tuple(other.number for other in ended)
        if numbers not in self._kernels:
            self._kernels = {numbers: _kernel(self._inputs(points), scores)}
        process = _fitted(self._kernels[numbers], self._inputs(points), scores, self._inputs(under_way))
        mean, deviation = process.predict(self._inputs(candidates), return_std=True)
        # The kernel's noise is no reason to look again.
        deviation = np.sqrt(np.maximum(deviation**2 - process.kernel_.k2.noise_level, 1e-12))
        z = (mean - process.predict(self._inputs(points)).max()) / deviation
        improvement = deviation * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
        return self._params(candidates[np.argmax(improvement)]) | kept

    def _kept_structure(
        self, number: int, trials: list[FrozenTrial], ended: list[FrozenTrial]
    ) -> dict[str, Any]:
        group, place = divmod(number, self._alike)
        model = next((other for other in trials if other.number == number - place), None)
        if model is None and self._alike > 1 and group % 2 and len(ended) >= RANDOM_TRIALS:
            model = ended[_standardised(ended).argmax()]
        return {name: model.params[name] for name in self._structure} if model else {}

    def _params(self, point: np.ndarray) -> dict[str, Any]:
        pairs = zip(self.space.items(), point[:, None], strict=True)
        return {name: _values(kind, shares)[0] for (name, kind), shares in pairs}

    def _points(self, trials: list[FrozenTrial]) -> np.ndarray:
        """[trials, names] in the unit cube."""
        columns = [_shares(kind, [each.params[name] for each in trials]) for name, kind in self.space.items()]
        return np.stack(columns, axis=1)

    def _snapped(self, points: np.ndarray, kept: Mapping[str, Any]) -> np.ndarray:
        """Each point where its rounded values lie, but for the values that are `kept`."""
        columns = [
            _shares(kind, [kept[name]] * len(points) if name in kept else _values(kind, shares))
            for (name, kind), shares in zip(self.space.items(), points.T, strict=True)
        ]
        return np.stack(columns, axis=1)

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        """Choices have no order, so three or more take a column each."""
        columns = []
        for kind, shares in zip(self.space.values(), points.T, strict=True):
            count = len(kind.choices) if isinstance(kind, CategoricalDistribution) else 0
            columns.append(np.eye(count)[(shares * count).astype(int)] if count > 2 else shares[:, None])
        return np.hstack(columns)


def _ends(kind: Any) -> tuple[float, float]:
    """Of a numeric range, on its own scale. Each whole number owns the stretch that rounds to it."""
    margin = 0.5 if isinstance(kind, IntDistribution) else 0
    low, high = kind.low - margin, kind.high + margin
    return (np.log(low), np.log(high)) if kind.log else (low, high)


def _values(kind: Any, shares: np.ndarray) -> list[Any]:
    if isinstance(kind, CategoricalDistribution):
        count = len(kind.choices)
        return [kind.choices[at] for at in (shares * count).astype(int).clip(max=count - 1)]
    low, high = _ends(kind)
    places = low + shares * (high - low)
    values = np.clip(np.exp(places) if kind.log else places, kind.low, kind.high)
    return (np.rint(values).astype(int) if isinstance(kind, IntDistribution) else values).tolist()


def _shares(kind: Any, values: list[Any]) -> np.ndarray:
    if isinstance(kind, CategoricalDistribution):
        return (np.array([kind.choices.index(value) for value in values]) + 0.5) / len(kind.choices)
    low, high = _ends(kind)
    return ((np.log(values) if kind.log else np.array(values)) - low) / (high - low)


def _standardised(trials: list[FrozenTrial]) -> np.ndarray:
    """A pruned trial counts with its last score, and one that has none with the worst."""
    scores = np.array([trial.value for trial in trials], float)
    scores = np.nan_to_num(scores, nan=min(scores[~np.isnan(scores)], default=0))
    return (scores - scores.mean()) / (scores.std() or 1)


def _candidates(leaders: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Half lie anywhere, and half at various distances from the best points so far."""
    shape = _CANDIDATES // 2, leaders.shape[1]
    steps = random.standard_normal(shape) * 10 ** random.uniform(-2, -0.4, (shape[0], 1))
    return np.vstack([random.random(shape), (random.choice(leaders, shape[0]) + steps).clip(0, 1)])


def _kernel(x: np.ndarray, scores: np.ndarray) -> kernels.Kernel:
    """With the scales under which the scores are the likeliest."""
    shape = kernels.Matern(np.full(x.shape[1], 0.25 * x.shape[1] ** 0.5), (0.05, 20), nu=2.5)
    kernel = kernels.ConstantKernel(1, (0.1, 100)) * shape + kernels.WhiteKernel(0.05, (1e-6, 1))
    some = np.random.default_rng(len(x)).permutation(len(x))[:_MOST_FITTED]
    with warnings.catch_warnings(action="ignore"):  # a scale at its bound only says that a setting is idle
        return GaussianProcessRegressor(kernel).fit(x[some], scores[some]).kernel_


def _fitted(
    kernel: kernels.Kernel, x: np.ndarray, scores: np.ndarray, under_way: np.ndarray
) -> GaussianProcessRegressor:
    """Trials under way count with their predicted scores, which sends the next ones elsewhere."""
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(x, scores)
    if len(under_way):
        process.fit(np.vstack([x, under_way]), np.append(scores, process.predict(under_way)))
    return process
