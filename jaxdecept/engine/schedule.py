"""What a run has seen so far, and what follows from that: the rate, the best epoch, when to stop."""

from dataclasses import dataclass, field

from jaxdecept.engine.settings import TrainSettings

Epoch = dict[str, float | None]


@dataclass
class Progress:
    """The part of training that lives on the host. It is plain JSON."""

    step: int = 0
    loss_sum: float = 0.0  # over the rows of the epoch under way
    seconds: float = 0.0  # spent on the steps of the epoch under way
    history: list[Epoch] = field(default_factory=list)
    was_stopped: bool = False  # by a callback


def plateau_factor(settings: TrainSettings, history: list[Epoch]) -> float:
    """Halves for every `plateau_epochs` epochs in a row without a lower training loss."""
    factor, lowest, stalled = 1.0, float("inf"), 0
    for epoch in history if settings.schedule == "plateau" else ():
        loss = epoch["train_loss"] or 0.0
        stalled = 0 if loss < lowest else stalled + 1
        lowest = min(lowest, loss)
        if stalled == settings.plateau_epochs:
            factor /= 2
            stalled = 0
    return factor


def best_epoch(settings: TrainSettings, history: list[Epoch]) -> int:
    """The epoch to keep, from 1: the best on validation, with ties to the lower loss; or else the last."""
    if "validation_loss" not in history[0]:
        return len(history)

    def merit(epoch: Epoch) -> tuple[float, float]:
        loss, monitored = epoch["validation_loss"] or 0.0, epoch[f"validation_{settings.monitor}"] or 0.0
        return -loss if settings.monitor == "loss" else monitored, -loss

    return 1 + history.index(max(history, key=merit))


def is_done(settings: TrainSettings, history: list[Epoch]) -> bool:
    stalled = len(history) - best_epoch(settings, history) if history else 0
    return len(history) >= settings.epochs or 0 < settings.patience <= stalled
