import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdecept.nn import LSTM, BiLSTM
from tests.nn.compiling import jit

LENGTHS, UNITS = [7, 1, 4], 6
MASK = np.arange(7) < np.array(LENGTHS)[:, None]
ROWS = MASK * np.arange(1, 4)[:, None]


def make_case(width, units=UNITS):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 7, width), np.float32)
    lstm = BiLSTM(units)
    shapes = jax.eval_shape(lstm.init, jax.random.key(0), x, MASK)
    return lstm, jax.tree.map(lambda s: random.standard_normal(s.shape, s.dtype) / len(s) ** 0.5, shapes), x


@pytest.fixture(scope="module", params=[5, 70])  # narrow inputs are projected inside the scan
def case(request):
    return make_case(request.param)


@pytest.mark.parametrize(  # on a CPU, the kernels of many units get their gradient in another way
    ("width", "units", "train"), [(5, UNITS, False), (70, UNITS, True), (5, 65, True), (70, 65, False)]
)
def test_outputs_states_and_gradients_match_pytorch(torch, width, units, train):
    lstm, variables, x = make_case(width, units)
    random = np.random.default_rng(1)
    on_outputs, on_finals = (random.normal(size=s).astype("f") for s in [(3, 7, 2 * units), (3, 4 * units)])

    def ours(variables, x):
        outputs, finals = (
            lstm.apply(variables, x, MASK),
            lstm.apply(variables, x, ROWS, 3, train=train, method="summarize"),
        )
        return (outputs * on_outputs).sum() + (finals * on_finals).sum(), (outputs, finals)

    (grads, x_grad), (outputs, finals) = jit(jax.grad(ours, (0, 1), has_aux=True))(variables, x)

    peer = torch.nn.LSTM(x.shape[-1], units, batch_first=True, bidirectional=True)
    names = {
        (direction, ours): f"{theirs}_l0{suffix}"
        for direction, suffix in [("forward", ""), ("backward", "_reverse")]
        for ours, theirs in [("kernel", "weight_ih"), ("recurrent", "weight_hh"), ("bias", "bias_ih")]
    }
    state = {name: torch.zeros_like(value) for name, value in peer.state_dict().items()}
    peer.load_state_dict(
        state | {n: torch.tensor(np.array(variables["params"][d][p]).T) for (d, p), n in names.items()}
    )
    peer_x, rnn = torch.tensor(x, requires_grad=True), torch.nn.utils.rnn
    packed, (h, c) = peer(rnn.pack_padded_sequence(peer_x, LENGTHS, batch_first=True, enforce_sorted=False))
    peer_outputs = rnn.pad_packed_sequence(packed, batch_first=True)[0]
    peer_finals = torch.cat([h[0], c[0], h[1], c[1]], dim=-1)
    (
        (peer_outputs * torch.tensor(on_outputs)).sum() + (peer_finals * torch.tensor(on_finals)).sum()
    ).backward()

    np.testing.assert_allclose(outputs, peer_outputs.detach(), atol=1e-5)
    np.testing.assert_allclose(finals, peer_finals.detach(), atol=1e-5)
    np.testing.assert_allclose(x_grad, peer_x.grad, atol=1e-5)
    for (direction, part), name in names.items():
        np.testing.assert_allclose(grads["params"][direction][part].T, getattr(peer, name).grad, atol=1e-5)


def test_packed_sequences_equal_padded_ones(case):
    lstm, variables, x = case

    @functools.partial(jit, static_argnums=2)
    def run(x, segments, count):
        return lstm.apply(variables, x, segments), lstm.apply(
            variables, x, segments, count, method="summarize"
        )

    outputs, finals = run(x[MASK][None], ROWS[MASK][None], 4)
    padded_outputs, padded_finals = run(x, ROWS, 2)  # the third row is not asked for
    np.testing.assert_allclose(outputs[0], padded_outputs[MASK], atol=1e-6)
    np.testing.assert_allclose(finals[:2], padded_finals, atol=1e-6)
    assert finals[2].all()
    assert not finals[3].any()


def test_forward_derivatives_match_finite_differences(case):
    lstm, variables, x = case
    random = np.random.default_rng(1)
    change = jax.tree.map(lambda leaf: random.standard_normal(leaf.shape, leaf.dtype) / 4, (variables, x))
    derive = jit(lambda at: jax.jvp(lambda v, x: lstm.apply(v, x, MASK), at, change))

    def moved(by):
        return derive(jax.tree.map(lambda a, b: a + by * b, (variables, x), change))[0]

    np.testing.assert_allclose(derive((variables, x))[1], (moved(1e-3) - moved(-1e-3)) / 2e-3, atol=2e-3)


def test_second_derivatives_match_finite_differences():
    lstm, variables, x = make_case(5)
    gradient = jax.grad(lambda x: lstm.apply(variables, x, ROWS, 3, method="summarize").sum())
    derive = jit(lambda at: jax.jvp(gradient, (at,), (x,)))
    slope = (derive(1.001 * x)[0] - derive(0.999 * x)[0]) / 0.002
    np.testing.assert_allclose(derive(x)[1], slope, atol=2e-3)


def test_nan_in_padding_reaches_no_gradient(case):
    _, variables, x = case
    mask = MASK & (np.arange(3) != 1)[:, None]

    def gradient(dtype):
        return jit(jax.grad(lambda v, x: BiLSTM(UNITS, dtype).apply(v, x, mask).astype(jnp.float32).sum()))

    full, dirty = gradient(jnp.float32), np.where(mask[..., None], x, np.nan)
    clean = full(variables, x)
    jax.tree.map(np.testing.assert_array_equal, full(variables, dirty), clean)
    close = functools.partial(np.testing.assert_allclose, atol=0.05)
    jax.tree.map(close, gradient(jnp.bfloat16)(variables, dirty), clean)


def test_summaries_follow_from_the_outputs_also_through_a_projected_table(case):
    lstm, variables, x = case
    table, ids = x.reshape(21, -1), np.arange(21).reshape(3, 7)

    @jit
    def run(variables, table):
        stored = lstm.apply(variables, ids, MASK, table, mutable=["projections"])[1]
        summarize = functools.partial(lstm.apply, method="summarize")
        return lstm.apply(variables, x, MASK), {
            summary: [
                summarize(variables, ids, ROWS, 3, table, summary=summary),
                summarize(variables | stored, ids, ROWS, 3, jnp.zeros_like(table), summary=summary),
            ]
            for summary in ("mean", "output")
        }

    outputs, found = run(variables, table)
    last = outputs[range(3), np.array(LENGTHS) - 1, :UNITS]
    np.testing.assert_allclose(found["mean"], [outputs.sum(1) / MASK.sum(1)[:, None]] * 2, atol=1e-5)
    np.testing.assert_allclose(found["output"], [np.hstack([last, outputs[:, 0, UNITS:]])] * 2, atol=1e-5)


def test_one_direction_works_alone():
    lstm, variables, x = make_case(5)
    outputs = jit(lstm.apply)(variables, x, ROWS)
    backward = {"params": variables["params"]["backward"]}
    h, _ = jit(LSTM(UNITS, reverse=True).apply)(backward, x.swapaxes(0, 1), ROWS.T)
    np.testing.assert_allclose(h.swapaxes(0, 1)[MASK], outputs[MASK][:, UNITS:], atol=1e-5)


def mean_gradient(lstm, variables, x, segments):
    def loss(variables):
        means = lstm.apply(variables, x, segments, 3, summary="mean", train=True, method="summarize")
        return jnp.square(means).sum()

    return jax.grad(loss)(variables)


def test_mapped_members_with_zero_padded_units_equal_narrow_ones_alone():
    lstm, variables, x = make_case(5)

    def padded(path, weights):
        gates = np.reshape(weights, (*weights.shape[:-1], 4, UNITS))
        wide = np.pad(gates, [(0, 0)] * weights.ndim + [(0, 2)]).reshape(*weights.shape[:-1], -1)
        return np.pad(wide, [(0, 2), (0, 0)]) if path[-1].key == "recurrent" else wide

    members = [(variables, x, ROWS), (jax.tree.map(np.negative, variables), x[::-1], ROWS[::-1])]
    alone = jit(functools.partial(mean_gradient, lstm))
    expected = [jax.tree.map_with_path(padded, alone(*member)) for member in members]
    wide = [(jax.tree.map_with_path(padded, weights), *inputs) for weights, *inputs in members]
    one_step = jax.tree.map(lambda *leaves: np.stack(leaves)[None], *wide)
    mapped = jax.vmap(functools.partial(mean_gradient, BiLSTM(UNITS + 2)))
    found = jit(lambda steps: jax.lax.map(lambda step: mapped(*step), steps))(one_step)

    def check(found, *expected):
        np.testing.assert_allclose(found[0], expected, atol=1e-6)
        assert not found[0][np.array(expected) == 0].any()

    jax.tree.map(check, found, *expected)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_a_gradient_has_two_scans_and_only_a_cpu_stores_transposes(platform):
    lstm, variables, x = make_case(5, 65)
    traced = jax.jit(functools.partial(mean_gradient, lstm)).trace(variables, x, ROWS)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert text.count("stablehlo.while") == 2
    assert ("optimization_barrier" in text) == (platform == "cpu")


def test_a_scan_writes_no_bfloat16_step_by_step():  # a CPU would take a time that grows with its square
    _, variables, x = make_case(5)
    text = jax.jit(functools.partial(mean_gradient, BiLSTM(UNITS, jnp.bfloat16))).lower(variables, x, ROWS)
    writes = [line for line in text.as_text().splitlines() if "stablehlo.dynamic_update_slice" in line]
    assert writes
    assert not any("bf16" in line for line in writes)


def test_the_forget_gate_starts_open():
    variables = jit(LSTM(2).init)(jax.random.key(0), np.ones((1, 1, 3)), np.ones((1, 1)))
    np.testing.assert_array_equal(variables["params"]["bias"], [0, 0, 1, 1, 0, 0, 0, 0])
