import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.batch import Examples, Sequences
from jaxdecept.devices import Devices
from jaxdecept.engine.packing import Layout, Packer
from jaxdecept.engine.plan import deal, even_out, into_batches
from jaxdecept.engine.predict import arrange_all, filled_batch

WINDOWS = st.lists(st.lists(st.integers(1, 300), min_size=1, max_size=3), min_size=1, max_size=40)


def packer_of(sequences, rows, *, spare=False):
    examples = Examples({"words": Sequences.of(sequences)})
    return Packer(examples, rows, np.arange(len(examples)), {"words": Layout()}, spare=spare)


def pack(packer, shards):
    return filled_batch(packer, *packer.arrange(shards[None]))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(WINDOWS, st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_every_window_is_packed_once_whole_and_under_its_row(lengths, size, hands, spare):
    sequences = [[1 + 1000 * row + np.arange(n) for n in windows] for row, windows in enumerate(lengths)]
    packer = packer_of(sequences, max(size / hands, 1), spare=spare)
    examples = packer.examples
    found = {}
    for rows in even_out(into_batches(np.arange(len(lengths)), size), examples.lengths):
        shards = deal(rows, examples.lengths, hands)
        batch = pack(packer, shards)
        assert np.ptp(batch.real.sum(1)) <= 1
        for slots, values, segments, places in zip(shards, *batch.sequence, strict=True):
            assert not values[segments == 0].any()
            in_order = [window for row in slots[slots >= 0] for window in sequences[row]]
            assert (np.hstack([[], *in_order])[places[segments > 0]] == values[segments > 0]).all()
            for segment in np.unique(segments[segments > 0]):
                lanes, steps = np.nonzero(segments == segment)
                assert len(set(lanes)) == 1
                assert np.ptp(steps) + 1 == len(steps)
                window, slot = divmod(segment - 1, len(slots))
                assert (slots[slot], window) not in found
                found[slots[slot], window] = values[lanes, steps].tolist()
    assert found == {(r, w): x.tolist() for r, windows in enumerate(sequences) for w, x in enumerate(windows)}


def test_even_batches_waste_little_and_stay_mixed():
    random = np.random.default_rng(0)
    lengths = random.lognormal(5.05, 0.55, 1600).clip(20, 512).astype(int)
    batches = even_out(into_batches(random.permutation(1600), 8), lengths)
    packer = packer_of([np.ones(n, np.int32) for n in lengths], 8)
    assert lengths.sum() / sum(pack(packer, rows).sequence.values.size for rows in batches) > 0.85
    assert lengths[batches].std(1).mean() > 0.8 * lengths.std()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(WINDOWS, st.integers(1, 4), st.integers(0, 4))
def test_a_tight_layout_predicts_each_row_once_and_keeps_a_limit(lengths, devices, limit):
    examples = Examples({"ids": Sequences.of([[np.ones(n, np.int32) for n in row] for row in lengths])})
    _, steps = arrange_all(examples, {"ids": Layout(tight=True)}, Devices(count=devices), limit)
    rows = np.stack([step.rows for step in steps])
    assert sorted(rows[rows >= 0]) == list(range(len(lengths)))
    assert not limit or (rows >= 0).sum(-1).max() <= limit


def test_a_tight_layout_predicts_in_pairs_of_batches_with_little_padding():
    lengths = np.random.default_rng(0).lognormal(5.05, 0.55, 400).clip(20, 512).astype(int)
    examples = Examples({"ids": Sequences.of([np.ones(n, np.int32) for n in lengths])})
    _, steps = arrange_all(examples, {"ids": Layout(tight=True)}, Devices(count=1))
    assert len(steps) % 2 == 0
    assert sum(np.prod(step.shapes) for step in steps) < 1.055 * lengths.sum()


def test_one_huge_row_does_not_widen_every_lane():
    packer = packer_of([np.ones(n, np.int32) for n in [100_000] + [10] * 9_999], 64, spare=True)
    assert pack(packer, np.arange(64)).sequence.values.size < 150_000


def test_a_text_of_many_windows_adds_lanes_and_does_not_lengthen_them():
    packer = packer_of([[np.ones(512, np.int32)] * 200] + [[np.ones(180, np.int32)]] * 9_999, 8)
    lanes, steps = pack(packer, np.arange(8)).sequence.values.shape
    assert steps < 1024
    assert lanes * steps < 3 * 200 * 512


def test_rows_of_one_length_waste_little():
    for rows, length in (128, 100), (8, 300), (128, 4480):
        packer = packer_of([np.ones(length, np.int32)] * 128, rows)
        assert pack(packer, np.arange(rows)).sequence.values.size < 1.1 * rows * length
