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


def rate_factor(settings: TrainSettings, step: int, total_steps: int) -> float:
    """The share of the learning rate at `step`, from warm-up and linear decay."""
    warmup_steps = int(settings.warmup * total_steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (total_steps - step) / (total_steps - warmup_steps) if settings.schedule == "linear" else 1.0


def plateau_factor(settings: TrainSettings, history: list[Epoch]) -> float:
    """Halves for every `plateau_epochs` epochs in a row without a lower training loss."""
    factor, lowest, stalled = 1.0, float("inf"), 0
    for epoch in history if settings.schedule == "plateau" else ():
        loss = epoch["train_loss"] or 0.0
        lowest, stalled = min(lowest, loss), 0 if loss < lowest else stalled + 1
        if stalled == settings.plateau_epochs:
            factor, stalled = factor / 2, 0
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
