import dataclasses

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy import stats

from jaxdecept.batch import Examples, Logits
from jaxdecept.devices import AXIS, Devices
from jaxdecept.engine import loop
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.engine.job import train_members
from jaxdecept.engine.keys import random_key
from jaxdecept.engine.loop import Trainer
from jaxdecept.engine.member import Member
from jaxdecept.engine.schedule import Progress
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import RunError, TrainingError
from jaxdecept.nn import Dropout

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(12, 5)).astype("f")
LABELS = (np.arange(12) < 4).astype(int)
ROWS = np.arange(12)
CONTRARY = 12 + ROWS  # the same vectors under the other label
EXAMPLES = Examples({"vectors": np.vstack([VECTORS, VECTORS])}, np.append(LABELS, 1 - LABELS))
WEIGHTS = {
    f"params/{head}/{part}": RANDOM.normal(size=shape).astype("f")
    for head in ("main", "auxiliary")
    for part, shape in [("kernel", (5, 2)), ("bias", 2)]
}


class TwoHeads(nn.Module):
    @nn.compact
    def __call__(self, batch, *, train=False, axis_name=None):
        return Logits(*(nn.Dense(2, name=head)(batch.acoustic) for head in ("main", "auxiliary")))


def trainer(*, devices=1, options=(), **settings):
    settings = TrainSettings(**{"epochs": 4, "batch_size": 12, "learning_rate": 0.1} | settings)
    member = Member(TwoHeads(), WEIGHTS, EXAMPLES, settings, 0, ROWS, ROWS, **dict(options))
    return Trainer([member], Devices(count=devices))


def trained(**settings):
    (outcome,) = trainer(**settings).run()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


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
        logits = torch.tensor(VECTORS) @ weights[f"params/{head}/kernel"] + weights[f"params/{head}/bias"]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS), torch.tensor([1.0, 2.0]))

    for _ in range(4):
        optimizer.zero_grad()
        penalty = settings.get("l2", 0) * sum(x.square().sum() for x in kernels) / 12
        (0.67 * loss("auxiliary") + 0.33 * loss("main") + penalty).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), settings.get("clip_norm", 1e9))
        optimizer.step()
    for path, x in trained(**settings).weights.items():
        np.testing.assert_allclose(x, weights[path].detach(), atol=2e-5)


def test_frozen_weights_stay_and_pretrained_ones_have_their_own_rate():
    options = {"frozen": frozenset({"params/main/kernel"}), "pretrained": frozenset({"params/main/bias"})}
    training = trainer(epochs=1, encoder_learning_rate=0.001, options=options)
    moved = {path: np.abs(x - WEIGHTS[path]).max() for path, x in training.run()[0].weights.items()}
    assert moved["params/main/kernel"] == 0
    assert moved["params/main/bias"] == pytest.approx(0.001, rel=0.01)  # Adam's first step is its rate
    assert moved["params/auxiliary/bias"] == pytest.approx(0.1, rel=0.01)
    assert "params/main/kernel" not in training.learnt.params


def test_a_given_optimizer_starts_from_its_own_state():
    """Adagrad's sums start at 0.1. From zero, its first step would be the whole rate."""
    gradient = (
        WEIGHTS["params/main/bias"]
        - trained(epochs=1, optimizer="sgd", learning_rate=1).weights["params/main/bias"]
    )
    found = trained(epochs=1, options={"optimizer": optax.adagrad(0.5)}).weights["params/main/bias"]
    expected = WEIGHTS["params/main/bias"] - 0.5 * gradient / np.sqrt(0.1 + gradient**2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_given_optimizer_sees_the_loss():
    def update(grads, state, params, *, value):
        return jax.tree.map(lambda x: jax.numpy.full_like(x, value), grads), state

    optimizer = optax.GradientTransformationExtraArgs(optax.init_empty_state, update)
    outcome = trained(epochs=1, options={"optimizer": optimizer})
    moved = outcome.weights["params/main/bias"] - WEIGHTS["params/main/bias"]
    np.testing.assert_allclose(moved, outcome.history[0]["train_loss"], rtol=1e-5)


def test_early_stopping_returns_the_best_epochs_weights():
    stopped = trained(epochs=200, patience=3, options={"validation_rows": CONTRARY})
    epochs = len(stopped.history)
    assert epochs < 200
    jax.tree.map(np.testing.assert_array_equal, stopped.weights, trained(epochs=epochs - 3).weights)


def test_a_watcher_can_stop_the_training():
    assert len(trained(options={"watch": lambda record: record["epoch"] == 2}).history) == 2


def test_the_size_of_a_chunk_changes_no_bit(monkeypatch):
    whole = trained(batch_size=2)
    monkeypatch.setitem(loop._WORK_PER_DISPATCH, "cpu", 1)
    monkeypatch.setitem(loop._WORK_PER_DISPATCH, "accelerator", 1)
    stepwise = trained(batch_size=2)
    jax.tree.map(np.testing.assert_array_equal, whole.weights, stepwise.weights)
    assert whole.history[-1]["train_loss"] == stepwise.history[-1]["train_loss"]


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(tmp_path):
    options = {"checkpoints": Checkpoints(tmp_path, seconds=0)}
    diverging = {"optimizer": "sgd", "learning_rate": 1e6, "l2": 100.0, "epochs": 50}
    with pytest.raises(TrainingError, match=r"non-finite.*last good checkpoint, of step \d+, is kept"):
        trained(**diverging, options=options)
    resumed = trainer(**diverging, options=options)
    assert resumed.courses[0].progress.step > 0
    assert all(np.isfinite(x).all() for x in resumed.learnt.params.values())


def test_a_checkpoint_names_its_arrays_and_its_format(tmp_path):
    import orbax.checkpoint as ocp

    trained(epochs=2, options={"checkpoints": Checkpoints(tmp_path, seconds=0)})
    assert [path.name for path in tmp_path.iterdir()] == ["2"]
    arrays = ocp.PyTreeCheckpointer().restore(tmp_path / "2" / "arrays")
    assert arrays["optimizer:adam:mu:params:main:kernel"].shape == (5, 2)
    record = tmp_path / "2" / "progress" / "metadata"
    record.write_text(record.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(RunError, match="Upgrade"):
        trainer(options={"checkpoints": Checkpoints(tmp_path, seconds=0)})


def test_random_keys_give_normal_and_unrelated_numbers():
    @jax.jit
    def streams():
        keys = [random_key(seed) for seed in range(3)]
        keys += [jax.random.fold_in(key, step) for key in keys for step in range(3)]
        keys += list(jax.random.split(keys[0], 4))
        return jax.vmap(lambda key: jax.random.normal(key, (20_000,)))(jax.numpy.stack(keys))

    draws = np.asarray(streams())
    assert min(stats.kstest(row, "norm").pvalue for row in draws) > 1e-3
    related = np.corrcoef(np.vstack([draws[:, 1:], draws[:, :-1]])) - np.eye(2 * len(draws))
    assert np.abs(related).max() < 0.035  # five deviations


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
    member = Member(Masks(), weights, EXAMPLES, TrainSettings(epochs=2), 0, ROWS, ROWS)
    (outcome,) = Trainer([member], Devices(parallel, 4)).run()
    assert len(np.unique(outcome.weights["batch_stats/masks"], axis=0)) == 8


def test_a_member_that_has_ended_is_not_due_for_a_checkpoint_for_ever(tmp_path):
    checkpoints = Checkpoints(tmp_path, seconds=1000)
    for _ in range(2):
        checkpoints._due_at = 0
        checkpoints.save({"x": np.zeros(1)}, Progress(step=1))
        assert not checkpoints.is_due()


def test_under_vmap_a_member_that_diverges_costs_no_other_its_result():
    steady = TrainSettings(epochs=9, optimizer="sgd", l2=100.0, side_by_side="vmap")
    members = [
        Member(TwoHeads(), WEIGHTS, EXAMPLES, settings, 0, ROWS, ROWS, name=name)
        for name, settings in [("Wild", dataclasses.replace(steady, learning_rate=1e9)), ("Steady", steady)]
    ]
    ended = {}
    train_members(members, Devices(count=1), ended.__setitem__)
    assert list(ended) == [1, 0]
    assert len(ended[1].history) == 9
    assert str(ended[0]).startswith("Wild: The training loss turned non-finite")
