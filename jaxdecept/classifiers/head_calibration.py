"""A network's calibration: a slope for each head, found on the validation part and kept in its weights."""

import json
import logging
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxdecept.batch import Weights
from jaxdecept.classifiers.calibration import groups_of, supported_slope
from jaxdecept.classifiers.protocol import Task
from jaxdecept.engine.member import Trained
from jaxdecept.files import write_text
from jaxdecept.models.network import with_scaled_heads

log = logging.getLogger(__name__)

_FILE = "calibration.json"
_NO_VALIDATION = "With no validation part, the network is not calibrated, and may be far too sure."


class HeadCalibration(NamedTuple):
    """Without slopes it changes nothing. A run stores it only so that `start_from` can undo it."""

    slopes: tuple[float, ...] = ()
    candidates: int = 1  # the epochs among which the validation part chose

    @classmethod
    def find(cls, trained: Trained, task: Task, *, class_weights: bool) -> Self:
        """From the kept epoch's logits on the validation part, which training has computed anyway."""
        if not len(task.split.validation):
            task.shared.once(_NO_VALIDATION, lambda: log.warning(_NO_VALIDATION))
            return cls()
        labels = np.asarray(task.corpus.labels)[task.split.validation]
        groups = groups_of(task, task.split.validation)
        candidates = len(trained.history)
        if task.start:  # these rows may have chosen that run's epoch too
            candidates = max(candidates, cls.read(task.start).candidates)
        log_odds = trained.validation_logits[..., 1] - trained.validation_logits[..., 0]
        slopes = [
            supported_slope(scores, labels, groups, class_weights=class_weights, candidates=candidates)
            for scores in log_odds.T
        ]
        return cls(tuple(slopes), candidates)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / _FILE).exists():
            return cls()
        stored = json.loads((folder / _FILE).read_bytes())
        return cls(tuple(stored["slopes"]), stored["candidates"])

    def write(self, folder: Path) -> None:
        write_text(folder / _FILE, json.dumps(self._asdict()))

    def of_logits(self, logits: np.ndarray) -> np.ndarray:
        """The [N, heads, 2] that the weights give once the slopes are folded in."""
        return logits * np.reshape(self.slopes or 1.0, (-1, 1))

    def folded_into(self, weights: Weights) -> Weights:
        return with_scaled_heads(weights, self.slopes)

    def taken_out_of(self, weights: Weights) -> Weights:
        return with_scaled_heads(weights, [1 / slope for slope in self.slopes])
