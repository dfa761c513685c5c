import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxdecept.batch import Logits
from jaxdecept.devices import AXIS, Devices
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.predict import Predictor
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import TrainingError
from jaxdecept.nn import Dropout

RANDOM = np.random.default_rng(0)
EXAMPLES = Examples(acoustic=RANDOM.normal(size=(12, 5)).astype("f"), labels=(np.arange(12) < 4).astype(int))
WEIGHTS = {
    f"params/{head}/{part}": RANDOM.normal(size=shape).astype("f")
    for head in ("main", "auxiliary")
    for part, shape in [("kernel", (5, 2)), ("bias", 2)]
}


class TwoHeads(nn.Module):
    @nn.compact
    def __call__(self, batch, *, train=False, axis_name=None):
        return Logits(*(nn.Dense(2, name=head)(batch.acoustic) for head in ("main", "auxiliary")))


def trainer(*, devices=1, validation=None, options=(), **settings):
    settings = TrainSettings(**{"epochs": 4, "batch_size": 12, "learning_rate": 0.1} | settings)
    return Trainer(
        Predictor(TwoHeads(), Devices(count=devices)),
        WEIGHTS,
        settings,
        EXAMPLES,
        validation,
        seed=0,
        **dict(options),
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd", "l2": 0.2},
        {"optimizer": "adam", "weight_decay": 0.3, "clip_norm": 0.5},
        {"optimizer": "sgd", "accumulate": 5, "devices": 4},
    ],
)
def test_training_matches_pytorch(settings, torch):
    weights = {path: torch.tensor(x, requires_grad=True) for path, x in WEIGHTS.items()}
    kernels, biases = ([x for x in weights.values() if x.ndim == n] for n in (2, 1))
    groups = [{"params": kernels, "weight_decay": settings.get("weight_decay", 0)}, {"params": biases}]
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.AdamW}[settings["optimizer"]](
        groups, 0.1, weight_decay=0
    )

    def loss(head):
        logits = (
            torch.tensor(EXAMPLES.acoustic) @ weights[f"params/{head}/kernel"]
            + weights[f"params/{head}/bias"]
        )
        return torch.nn.functional.cross_entropy(
            logits, torch.tensor(EXAMPLES.labels), torch.tensor([1.0, 2.0])
        )

    for _ in range(4):
        optimizer.zero_grad()
        penalty = settings.get("l2", 0) * sum(x.square().sum() for x in kernels) / 12
        (0.67 * loss("auxiliary") + 0.33 * loss("main") + penalty).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), settings.get("clip_norm", 1e9))
        optimizer.step()
    for path, x in trainer(**settings).run().items():
        np.testing.assert_allclose(x, weights[path].detach(), atol=2e-5)


def test_frozen_weights_stay_and_pretrained_ones_have_their_own_rate():
    options = {"frozen": {"params/main/kernel"}, "pretrained": {"params/main/bias"}}
    training = trainer(epochs=1, encoder_learning_rate=0.001, options=options)
    moved = {path: np.abs(x - WEIGHTS[path]).max() for path, x in training.run().items()}
    assert moved["params/main/kernel"] == 0
    assert moved["params/main/bias"] == pytest.approx(0.001, rel=0.01)  # Adam's first step is its rate
    assert moved["params/auxiliary/bias"] == pytest.approx(0.1, rel=0.01)
    assert "params/main/kernel" not in training.state.params


def test_early_stopping_returns_the_best_epochs_weights():
    contrary = Examples(acoustic=EXAMPLES.acoustic, labels=1 - EXAMPLES.labels)
    stopped = trainer(epochs=200, patience=3, validation=contrary)
    weights, epochs = stopped.run(), len(stopped.progress.history)
    assert epochs < 200
    jax.tree.map(np.testing.assert_array_equal, weights, trainer(epochs=epochs - 3).run())


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(tmp_path):
    checkpoints = Checkpoints(tmp_path, seconds=0)
    diverging = {"optimizer": "sgd", "learning_rate": 1e6, "l2": 100.0, "epochs": 50}
    with pytest.raises(TrainingError, match=r"non-finite.*last good checkpoint, of step \d+, is kept"):
        trainer(**diverging, options={"checkpoints": checkpoints}).run()
    resumed = trainer(**diverging, options={"checkpoints": checkpoints})
    assert resumed.progress.step > 0
    assert all(np.isfinite(x).all() for x in resumed.state.params.values())


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_no_two_devices_or_steps_share_a_dropout_mask(parallel):
    class Masks(nn.Module):
        @nn.compact
        def __call__(self, batch, *, train=False, axis_name=None):
            mask = jax.lax.all_gather(Dropout(0.5)(np.ones(64), train=train), AXIS)
            seen = self.variable("batch_stats", "masks")
            seen.value = jax.numpy.concatenate([seen.value[4:], mask])
            return Logits(nn.Dense(2, name="main")(batch.acoustic))

    weights = WEIGHTS | {"batch_stats/masks": np.zeros((8, 64), "f")}
    trained = Trainer(
        Predictor(Masks(), Devices(parallel, 4)), weights, TrainSettings(epochs=2), EXAMPLES, seed=0
    ).run()
    assert len(np.unique(trained["batch_stats/masks"], axis=0)) == 8
