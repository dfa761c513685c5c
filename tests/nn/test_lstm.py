import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxdecept.nn import BiLSTM

LENGTHS, UNITS = [7, 1, 4], 6
MASK = np.arange(7) < np.array(LENGTHS)[:, None]
ROWS = MASK * np.arange(1, 4)[:, None]


@pytest.fixture(scope="module", params=[5, 70])  # narrow inputs are projected inside the scan
def case(request):
    x = np.random.default_rng(0).normal(size=(3, 7, request.param)).astype(np.float32)
    lstm = BiLSTM(UNITS)
    return lstm, jax.jit(lstm.init)(jax.random.key(0), x, MASK), x


@pytest.mark.parametrize("train", [False, True])
def test_outputs_states_and_gradients_match_pytorch(case, torch, train):
    lstm, variables, x = case
    random = np.random.default_rng(1)
    on_outputs, on_finals = (random.normal(size=s).astype("f") for s in [(3, 7, 2 * UNITS), (3, 4 * UNITS)])

    def ours(variables, x):
        outputs, finals = (
            lstm.apply(variables, x, MASK),
            lstm.apply(variables, x, ROWS, 3, train=train, method="summarize"),
        )
        return (outputs * on_outputs).sum() + (finals * on_finals).sum(), (outputs, finals)

    (grads, x_grad), (outputs, finals) = jax.jit(jax.grad(ours, (0, 1), has_aux=True))(variables, x)

    peer = torch.nn.LSTM(x.shape[-1], UNITS, batch_first=True, bidirectional=True)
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
    lane, segments = x[MASK][None], ROWS[MASK][None]
    np.testing.assert_allclose(
        lstm.apply(variables, lane, segments)[0], lstm.apply(variables, x, MASK)[MASK], atol=1e-6
    )
    finals = lstm.apply(variables, lane, segments, 4, method="summarize")
    np.testing.assert_allclose(finals[:3], lstm.apply(variables, x, ROWS, 3, method="summarize"), atol=1e-6)
    assert not finals[3].any()


def test_forward_and_reverse_derivatives_match_finite_differences(case):
    lstm, variables, x = case
    check_grads(
        jax.jit(lambda v, x: lstm.apply(v, x, MASK)), (variables, x), order=1, eps=1e-3, atol=1e-2, rtol=1e-2
    )


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_nan_in_padding_reaches_no_gradient(case, dtype):
    lstm, variables, x = case
    mask = MASK & (np.arange(3) != 1)[:, None]

    def gradient(lstm, x):
        return jax.jit(jax.grad(lambda v: lstm.apply(v, x, mask).astype(jnp.float32).sum()))(variables)

    dirty = gradient(BiLSTM(UNITS, dtype), np.where(mask[..., None], x, np.nan))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.05), dirty, gradient(lstm, x))


@pytest.mark.parametrize("train", [False, True])
def test_summaries_follow_from_the_outputs_also_through_a_projected_table(case, train):
    lstm, variables, x = case
    outputs = np.asarray(lstm.apply(variables, x, MASK))
    last = outputs[range(3), np.array(LENGTHS) - 1, :UNITS]
    expected = {
        "mean": outputs.sum(1) / MASK.sum(1)[:, None],
        "output": np.hstack([last, outputs[:, 0, UNITS:]]),
    }
    table, ids = x.reshape(21, -1), np.arange(21).reshape(3, 7)
    stored = lstm.apply(variables, ids, MASK, table, mutable=["projections"])[1]
    for summary, vectors in expected.items():
        for known, words in (variables, table), (variables | stored, np.zeros_like(table)):
            found = lstm.apply(known, ids, ROWS, 3, words, summary=summary, train=train, method="summarize")
            np.testing.assert_allclose(found, vectors, atol=1e-5)
