"""A weighted mean of other classifiers' probabilities."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxdecept.classifiers.calibration import class_balance
from jaxdecept.classifiers.protocol import BranchInputs, Classifier, Fitted, Task, joined_branches
from jaxdecept.data import Corpus
from jaxdecept.features.masking import Variant
from jaxdecept.files import read_arrays, write_arrays

log = logging.getLogger(__name__)

_ROUNDS = 500


def mixture_weights(p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights under which the members' p [members, N] have the least class-balanced log loss.

    Expectation-maximisation finds them, since the problem is convex.
    """
    likelihoods = np.where(labels == 1, p, 1 - p).clip(1e-6)
    row_shares = class_balance(labels)
    weights = np.full(len(p), 1 / len(p))
    for _ in range(_ROUNDS):
        weights = weights * np.average(likelihoods / (weights @ likelihoods), axis=1, weights=row_shares)
    return weights


def _fit_member(member: Classifier, task: Task, held_out: np.ndarray) -> Fitted:
    """Fit a member, and fill `held_out` [corpus] with its probabilities for rows that it did not learn from.

    Those are the validation rows. A member that needs none trains on them too, and scores inner folds.
    """
    split = task.split
    if not (member.needs_validation or split.validation_only):
        whole = split.with_validation_trained()
        fitted = member.fit(dataclasses.replace(task, split=whole))
        held_out[whole.train] = fitted.out_of_fold
        return fitted
    asked = np.union1d(split.validation, split.test)
    fitted = member.fit(dataclasses.replace(task, split=dataclasses.replace(split, test=asked)))
    p = fitted.test["main"]
    held_out[split.validation] = p[np.searchsorted(asked, split.validation)]
    seconds = fitted.test_seconds * len(split.test) / max(len(asked), 1)
    return Fitted(fitted.record, {"main": p[np.searchsorted(asked, split.test)]}, seconds)


class Fusion(Classifier):
    def __init__(self, members: Mapping[str, Classifier]) -> None:
        self.members = members
        self.weights = np.full(len(members), 1 / len(members))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted({column for member in self.members.values() for column in member.columns}))

    def check_sources(self) -> None:
        for member in self.members.values():
            member.check_sources()

    def fit(self, task: Task) -> Fitted:
        self.check_sources()
        held_out = np.full((len(self.members), len(task.corpus)), np.nan)
        fitted = {}
        for own, (name, member) in zip(held_out, self.members.items(), strict=True):
            log.info("Training the member '%s'", name)
            scratch = task.scratch and task.scratch / name
            fitted[name] = _fit_member(member, dataclasses.replace(task, scratch=scratch, watch=None), own)

        judged = ~np.isnan(held_out).any(axis=0)
        if judged.any():
            self.weights = mixture_weights(held_out[:, judged], np.asarray(task.corpus.labels)[judged])
        record = {
            "weights": dict(zip(self.members, self.weights.tolist(), strict=True)),
            "members": {name: own.record for name, own in fitted.items()},
        }
        seconds = sum(own.test_seconds for own in fitted.values())
        return Fitted(record, self._heads([own.test["main"] for own in fitted.values()]), seconds)

    @property
    def has_several_branches(self) -> bool:
        return True

    def branch_inputs(self, corpus: Corpus) -> BranchInputs:
        members = {name: member.branch_inputs(corpus) for name, member in self.members.items()}
        return joined_branches(members, self._mixed)

    def store(self, folder: Path) -> None:
        for name, member in self.members.items():
            member.store(folder / name)
        write_arrays(folder, {"weights": self.weights})

    def restore(self, folder: Path) -> None:
        for name, member in self.members.items():
            member.restore(folder / name)
        self.weights = read_arrays(folder)["weights"]

    def _predict_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        rows = [variant.row for variant in variants]
        p = [
            member.predict_masked(corpus, variants)
            if "text" in member.columns
            else member.predict_proba(corpus)[rows]
            for member in self.members.values()
        ]
        return self._mixed(p)

    def _mixed(self, p: list[np.ndarray]) -> np.ndarray:
        return (self.weights @ np.stack(p)).clip(0, 1)

    def _predict(self, corpus: Corpus) -> dict[str, np.ndarray]:
        for member in self.members.values():
            member.caches_features = self.caches_features
        return self._heads([member.predict_proba(corpus) for member in self.members.values()])

    def _heads(self, p: list[np.ndarray]) -> dict[str, np.ndarray]:
        members = {f"member_{name}": own for name, own in zip(self.members, p, strict=True)}
        return {"main": self._mixed(p)} | members
