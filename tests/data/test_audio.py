import shutil
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.data import (
    Clip,
    clip_durations,
    clip_fingerprints,
    compressed,
    decoding,
    read_clips,
    to_samples,
)
from jaxdecept.errors import DataError


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def read(clips):
    found = dict(read_clips(clips))
    return [found[index] for index in range(len(clips))]


def write_aac(path, stereo, rate):
    with av.open(str(path), "w") as container:
        track = container.add_stream("aac", rate=rate, layout="stereo")
        track.codec_context.bit_rate = 320_000
        # These tools keep the sound, not the wave.
        track.codec_context.options = {"aac_is": "0", "aac_pns": "0", "aac_tns": "0"}
        frame = av.AudioFrame.from_ndarray(stereo.T.astype(np.float32, order="C"), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*track.encode(frame), *track.encode(None)])


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "tone.wav", tone(16000), 16000)
    return tmp_path / "tone.wav"


@pytest.fixture(params=["tone.wav", "tone.flac"])
def lossless(request, tmp_path):
    soundfile.write(tmp_path / request.param, tone(16000), 16000)
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 8000, "PCM_U8"),
        ("a.wav", 16000, "PCM_16"),
        ("a.wav", 44100, "PCM_24"),
        ("a.wav", 48000, "PCM_32"),
        ("a.wav", 22050, "FLOAT"),
        ("a.flac", 32000, "PCM_16"),
        ("a.mp3", 44100, None),
        ("a.ogg", 22050, "VORBIS"),
        ("a.ogg", 48000, "OPUS"),
        ("a.m4a", 44100, "AAC"),
        ("a.mp4", 48000, "AAC"),
    ],
)
def test_every_format_is_mixed_down_and_resampled(tmp_path, name, rate, subtype):
    stereo = tone(rate)[:, None] * [1.5, 0.5]
    if subtype == "AAC":
        write_aac(tmp_path / name, stereo, rate)
    else:
        soundfile.write(tmp_path / name, stereo, rate, subtype)
    clips = [Clip(tmp_path / name)]
    [samples] = read(clips)
    assert samples.dtype == np.float32
    assert len(samples) == pytest.approx(16000, abs=400)
    np.testing.assert_allclose(samples[2000:14000], tone(16000)[2000:14000], atol=0.05)
    assert clip_durations(clips) == pytest.approx([1], abs=0.03)


def test_real_files_equal_soundfile(real_data):
    paths = [
        path for path in real_data.glob("formats/*/*") if path.suffix in (".wav", ".flac", ".mp3", ".opus")
    ]
    assert len(paths) > 10
    for path, samples in zip(paths, read([Clip(path) for path in paths]), strict=True):
        # FFmpeg decodes Opus at 48 kHz, and libsndfile at the rate of the original.
        tolerance = 5e-3 if path.suffix == ".opus" else 1e-6
        np.testing.assert_allclose(samples, to_samples(*soundfile.read(path)), atol=tolerance)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_blocks_leave_no_seams(tmp_path, monkeypatch, name):
    soundfile.write(tmp_path / name, tone(44100), 44100)
    monkeypatch.setattr(compressed, "BLOCK_FRAMES", 5000)
    expected = to_samples(*soundfile.read(tmp_path / name))
    np.testing.assert_allclose(read([Clip(tmp_path / name)])[0], expected, atol=3e-6)


def test_plain_wav_equals_soundfile_even_when_cut_short(wav):
    assert decoding.read_plain_wav(wav) is not None
    np.testing.assert_array_equal(read([Clip(wav)])[0], soundfile.read(wav)[0])
    wav.write_bytes(wav.read_bytes()[:1045])
    np.testing.assert_array_equal(read([Clip(wav)])[0], soundfile.read(wav)[0])


def test_integers_and_floats_are_the_same_sound():
    expected = np.array([-1, -0.5, 0, 0.5], np.float32)
    for array in (
        np.int16([-32768, -16384, 0, 16384]),
        np.uint8([0, 64, 128, 192]),
        np.int32(expected * 2**31),
    ):
        np.testing.assert_array_equal(to_samples(array, 16000), expected)
        np.testing.assert_array_equal(to_samples(array, 8000), to_samples(expected, 8000))


@pytest.mark.parametrize("peak", [3, 200, 32767])
@pytest.mark.parametrize("hold", [np.float32, np.float64, np.int32, np.uint32, np.int64, np.ndarray.tolist])
def test_16_bit_values_in_another_type_are_refused(hold, peak):
    with pytest.raises(DataError, match="divide 16-bit values by 32768"):
        to_samples(hold(np.abs(np.int16(2 * peak * tone(16000)))), 16000)


def test_16_bit_values_in_a_file_of_floats_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", 32768 * tone(16000), 16000, "FLOAT")
    with pytest.raises(DataError, match="divide 16-bit values by 32768"):
        read([Clip(tmp_path / "a.wav")])


def test_silence_and_quiet_32_bit_sound_are_read():
    assert to_samples([0, 0], 16000).tolist() == [0, 0]
    assert to_samples(np.int32([256, -512]), 16000).tolist() == [2**-23, -(2**-22)]
    np.testing.assert_allclose(
        to_samples(np.int32(tone(16000) * 2**21), 16000), tone(16000) / 1024, atol=1e-9
    )


def test_loud_samples_are_clipped_not_wrapped(tmp_path):
    loud = np.float32([1, 1.5, -1, -3])
    soundfile.write(tmp_path / "a.wav", loud, 16000, "FLOAT")
    assert to_samples(loud, 16000).tolist() == read([Clip(tmp_path / "a.wav")])[0].tolist() == [1, 1, -1, -1]
    assert loud[1] == 1.5


@pytest.mark.parametrize(
    ("waveform", "rate", "cause"),
    [
        ([0, np.nan], 16000, "NaN"),
        ([np.inf] * 99, 8000, "infinite"),
        (np.zeros((2, 999)), 16000, "transpose"),
        (["a"], 16000, "numbers"),
        ([0.0], 0, "sample rate"),
    ],
)
def test_bad_waveforms_are_refused(waveform, rate, cause):
    with pytest.raises(DataError, match=cause):
        to_samples(waveform, rate)


def test_short_clip_and_end_just_past_the_file(lossless):
    clips = [Clip(lossless, 0.1, 0.113), Clip(lossless, 0.5, 1.004), Clip(lossless, 0.75, 1e308)]
    assert [len(samples) for samples in read(clips)] == [208, 8000, 4000]
    assert clip_durations(clips).tolist() == [0.013, 0.5, 0.25]


@pytest.mark.parametrize("use", [read, clip_durations])
@pytest.mark.parametrize(
    ("start", "end", "cause"), [(1, 2, "file ends at 1 s"), (0.5, 0.2, "not after"), (-1, 0.2, "start is -1")]
)
def test_impossible_segments_are_refused(lossless, use, start, end, cause):
    with pytest.raises(DataError, match=cause):
        use([Clip(lossless, start, end)])


def test_all_bad_files_are_named_after_the_good_ones_are_read(wav, tmp_path):
    (tmp_path / "junk.wav").write_text("not sound")
    soundfile.write(tmp_path / "nan.wav", [np.nan], 16000, "FLOAT")
    soundfile.write(tmp_path / "empty.wav", [], 16000)
    bad = ["junk.wav", "gone.wav", "nan.wav", "empty.wav"]
    good = [Clip(shutil.copy(wav, tmp_path / f"{n}.wav")) for n in range(200)]
    seen = []
    with pytest.raises(DataError, match="4 of 204") as caught:
        seen.extend(index for index, _ in read_clips([Clip(tmp_path / name) for name in bad] + good))
    assert sorted(seen) == list(range(4, 204))
    assert all(name in str(caught.value) for name in bad)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "noise.wav"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 44100 * 13), 44100)
    return path, read([Clip(path)])[0]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 12999), st.integers(1, 9000)), max_size=6))
def test_a_clip_is_a_slice_of_its_file_whatever_else_is_read(recording, spans):
    path, whole = recording
    clips = [Clip(path, start / 1000, (start + length) / 1000) for start, length in spans]
    for (start, length), samples in zip(spans, read(clips), strict=True):
        np.testing.assert_array_equal(samples, whole[16 * start : 16 * (start + length)])


def test_a_file_is_decoded_once(recording, monkeypatch):
    opened, stream = [], decoding.stream
    monkeypatch.setattr(decoding, "stream", lambda path, _: opened.append(path) or stream(path))
    read([Clip(recording[0], start, start + 2) for start in (9, 0, 4, 1)])
    assert opened == [recording[0]]


def test_an_hour_of_stereo_is_read_in_little_memory(tmp_path):
    path = tmp_path / "hour.flac"
    with soundfile.SoundFile(path, "w", 8000, 2, compression_level=0) as file:
        for _ in range(61):
            file.write(np.zeros((8000 * 60, 2), np.int16))
    tracemalloc.start()
    try:
        total = sum(len(x) for _, x in read_clips([Clip(path, at, at + 10) for at in range(0, 3660, 10)]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 3660 * 16000
    assert peak < 40e6  # The samples alone are 234 MB.


def test_an_overlong_recording_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(7 * 3600), 1)
    with pytest.raises(DataError, match="longer than 6 hours"):
        clip_durations([Clip(tmp_path / "a.wav")])


def test_fingerprints_follow_content_and_times(wav, tmp_path):
    copy = shutil.copy(wav, tmp_path / "copy.wav")
    first, renamed, from_zero, part = clip_fingerprints(
        [Clip(wav), Clip(copy), Clip(wav, 0), Clip(wav, 0, 0.5)]
    )
    assert first == renamed == from_zero != part
    soundfile.write(wav, -tone(16000), 16000)
    assert clip_fingerprints([Clip(wav)]) != [first]
