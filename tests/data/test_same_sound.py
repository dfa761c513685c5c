import json

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.data import Clip
from jaxdecept.data.same_sound import identify_sounds, same_sounds
from jaxdecept.errors import DataError

ANN, BOB = np.random.default_rng(0).integers(-32768, 32768, (2, 32000), np.int16)


def write(path, *channels, rate=16000, subtype=None):
    samples = np.column_stack(channels)
    soundfile.write(path, samples / 32768 if subtype == "FLOAT" else samples, rate, subtype)
    return path


def recognised(known, clips):
    stored = json.dumps(identify_sounds(known).signatures)
    return same_sounds(json.loads(stored), identify_sounds(clips).signatures)


@pytest.mark.parametrize("rate", [16000, 44100])
def test_lossless_copies_are_one_recording(tmp_path, rate):
    original = write(tmp_path / "a.wav", ANN, rate=rate)
    copies = [
        Clip(original, channel=1),
        Clip(original, 0, len(ANN) / rate),
        Clip(write(tmp_path / "b.flac", ANN, rate=rate)),
        Clip(write(tmp_path / "c.flac", ANN, rate=rate, subtype="PCM_24"), 0.1, 0.2),
        Clip(write(tmp_path / "d.wav", ANN, rate=rate, subtype="FLOAT")),
        Clip(write(tmp_path / "e.aiff", ANN, ANN, rate=rate)),
        Clip(write(tmp_path / "f.wav", 0 * ANN, ANN, rate=rate)),
    ]
    other = Clip(write(tmp_path / "g.wav", BOB, rate=rate))
    assert recognised([Clip(original)], [other, *copies]) == [False] + [True] * len(copies)
    first, *keys, last = identify_sounds([Clip(original), *copies, other]).recordings
    assert set(keys) == {first} != {last}


def test_channels_are_told_apart(tmp_path):
    call = write(tmp_path / "call.wav", ANN, BOB)
    ann = write(tmp_path / "ann.wav", ANN)
    assert recognised([Clip(call, channel=1)], [Clip(call), Clip(ann), Clip(call, channel=2)]) == [1, 1, 0]
    assert recognised([Clip(call)], [Clip(ann), Clip(call, channel=2)]) == [1, 1]
    assert len(set(identify_sounds([Clip(call, channel=1), Clip(call, channel=2)]).recordings)) == 1


def test_a_silent_channel_joins_no_recordings(tmp_path):
    ann, bob = write(tmp_path / "a.wav", ANN, 0 * ANN), write(tmp_path / "b.wav", BOB, 0 * BOB)
    assert recognised([Clip(ann)], [Clip(bob)]) == [False]


def test_bad_clips_are_named(tmp_path):
    with pytest.raises(DataError, match=r"(?s)gone\.wav.*no channel 2"):
        identify_sounds([Clip(tmp_path / "gone.wav"), Clip(write(tmp_path / "a.wav", ANN), channel=2)])


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    return write(folder / "a.wav", ANN), write(folder / "b.wav", ANN)


tenths = st.lists(st.tuples(st.integers(0, 19), st.integers(1, 9)), max_size=5)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(tenths, tenths)
def test_segments_are_the_same_sound_where_they_overlap(copies, known, asked):
    def clips(path, spans):
        return [Clip(path, start / 10, (start + length) / 10) for start, length in spans]

    covered = {tenth for start, length in known for tenth in range(start, start + length)}
    expected = [not covered.isdisjoint(range(start, start + length)) for start, length in asked]
    assert recognised(clips(copies[0], known), clips(copies[1], asked)) == expected
