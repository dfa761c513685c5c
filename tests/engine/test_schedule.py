import numpy as np
import pytest

from jaxdecept.engine import schedule
from jaxdecept.engine.optimizers import Rates, scheduled_share
from jaxdecept.engine.settings import TrainSettings


def test_the_plateau_schedule_matches_pytorch(torch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    peer = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=9, threshold=0)
    history = []
    for loss in np.random.default_rng(0).random(80):
        peer.step(loss)
        history.append({"train_loss": loss})
        assert (
            schedule.plateau_factor(TrainSettings(schedule="plateau"), history)
            == optimizer.param_groups[0]["lr"]
        )
    assert optimizer.param_groups[0]["lr"] < 0.2
    assert schedule.plateau_factor(TrainSettings(), history) == 1


def test_warm_up_then_linear_decay():
    rates = Rates.of(TrainSettings(schedule="linear", warmup=0.34), rows=1, total_steps=6)
    factors = scheduled_share(rates, np.arange(6)).tolist()
    assert factors == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])


def test_validation_picks_the_epoch_and_stops_the_run():
    history = [
        {"validation_loss": x, "validation_f1": f1} for x, f1 in [(3, None), (1, 0.5), (2, 0.7), (1.5, 0.7)]
    ]
    assert schedule.best_epoch(TrainSettings(), history) == 2
    assert schedule.best_epoch(TrainSettings(monitor="f1"), history) == 4
    assert [schedule.is_done(TrainSettings(patience=n), history) for n in (0, 2, 3)] == [False, True, False]
    assert schedule.best_epoch(TrainSettings(), [{"train_loss": 1}, {"train_loss": 2}]) == 2
