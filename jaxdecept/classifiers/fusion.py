"""A weighted mean of other classifiers' probabilities."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.classifiers.protocol import Classifier, EpochWatcher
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
    row_shares = 1 / np.bincount(labels)[labels]
    weights = np.full(len(p), 1 / len(p))
    for _ in range(_ROUNDS):
        weights = weights * np.average(likelihoods / (weights @ likelihoods), axis=1, weights=row_shares)
    return weights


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

    def fit(
        self,
        train: Corpus,
        validation: Corpus,
        *,
        scratch: Path | None = None,
        watch: EpochWatcher | None = None,
    ) -> dict[str, Any]:
        self.check_sources()
        records = {}
        for name, member in self.members.items():
            log.info("Training the member '%s'", name)
            records[name] = member.fit(train, validation, scratch=scratch and scratch / name)
        if len(validation):
            p = np.stack([member.predict_proba(validation) for member in self.members.values()])
            self.weights = mixture_weights(p, np.asarray(validation.labels))
        return {"weights": dict(zip(self.members, self.weights.tolist(), strict=True)), "members": records}

    def save(self, folder: Path) -> None:
        for name, member in self.members.items():
            member.save(folder / name)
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
        p = {f"member_{name}": member.predict_proba(corpus) for name, member in self.members.items()}
        return {"main": self._mixed(list(p.values()))} | p
