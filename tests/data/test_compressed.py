"""Compressed files as recorders and pipes leave them. Second k of each holds a tone of 200 + 50k Hz."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from jaxdecept.data import Clip, clip_durations, compressed, read_clips
from jaxdecept.data.audio import decoding_problems, survey_clips
from jaxdecept.data.same_sound import identify_sounds
from jaxdecept.errors import DataError


class Pipe(io.RawIOBase):
    """An encoder cannot go back to complete its header here."""

    def __init__(self):
        self.data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def tone(second, rate):
    return 0.3 * np.sin(2 * np.pi * (200 + 50 * second) * np.arange(rate) / rate)


def add_tones(container, track, seconds, *, gain=1, delay=0):
    codec = track.codec_context
    for second in seconds:
        samples = np.repeat(gain * tone(second, codec.sample_rate), codec.channels)[None]
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "flt", codec.layout.name)
        frame.sample_rate = codec.sample_rate
        frame.time_base = Fraction(1, codec.sample_rate)
        frame.pts = round((second + delay) * codec.sample_rate)
        container.mux(track.encode(frame))
    container.mux(track.encode(None))


def encoded(form, codec, seconds, *, rate=16000, layout="mono", piped=False, delay=None):
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", form) as container:
        track = container.add_stream(codec, rate=rate, layout=layout)
        add_tones(container, track, seconds, delay=-seconds[0] if delay is None else delay)
    return file.data if piped else file.getvalue()


def saved(tmp_path, data):
    (tmp_path / "sound").write_bytes(data)
    return tmp_path / "sound"


def heard(path, channel=None):
    """The number of the tone in the middle of each second, or None for silence."""
    clips = [Clip(path, channel=channel)]
    [(_, samples)] = read_clips(clips)
    assert clip_durations(clips)[0] == pytest.approx(len(samples) / 16000, abs=2e-4)
    middles = [samples[at : at + 1600] for at in range(8000, len(samples) - 1600, 16000)]
    return [(np.abs(np.fft.rfft(x)).argmax() * 10 - 200) / 50 if x.std() > 0.05 else None for x in middles]


@pytest.mark.parametrize(
    ("form", "codec"),
    [
        ("mp3", "libmp3lame"),
        ("adts", "aac"),
        ("flac", "flac"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
        ("mpegts", "aac"),
        ("wav", "pcm_s16le"),
        ("wav", "libmp3lame"),
        ("wav", "adpcm_ima_wav"),
    ],
)
def test_a_file_written_to_a_pipe_is_whole(tmp_path, form, codec):
    assert heard(saved(tmp_path, encoded(form, codec, range(4), piped=True))) == [0, 1, 2, 3]


def test_a_varying_bit_rate_does_not_shorten_a_file_without_a_header(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 16000)
    soundfile.write(tmp_path / "a.mp3", [*noise, *tone(1, 16000), *tone(2, 16000)], 16000)
    data = (tmp_path / "a.mp3").read_bytes().replace(b"Xing", b"\0\0\0\0", 1)
    assert heard(saved(tmp_path, data))[1:] == [1, 2]


@pytest.mark.parametrize(
    ("form", "codec", "change"),
    [
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"rate": 48000, "layout": "stereo"}),
        ("ogg", "libopus", {}),
        ("ogg", "libopus", {"delay": 500}),
        ("adts", "aac", {"layout": "stereo"}),
        ("adts", "aac", {"rate": 48000}),
        ("mpegts", "aac", {}),
    ],
)
def test_joined_files_are_heard_one_after_the_other(tmp_path, form, codec, change):
    data = encoded(form, codec, [0, 1]) + encoded(form, codec, [2, 3], **change) + encoded(form, codec, [4])
    assert heard(saved(tmp_path, data)) == [0, 1, 2, 3, 4]


def test_a_channel_is_followed_through_a_mono_stretch(tmp_path):
    data = encoded("adts", "aac", range(8), layout="stereo") + encoded("adts", "aac", [8])
    assert heard(saved(tmp_path, data), channel=2) == list(range(9))


def test_a_file_cut_short_has_its_true_length(tmp_path):
    data = encoded("mp3", "libmp3lame", range(6))
    path = saved(tmp_path, data[: len(data) // 2])
    assert heard(path) == [0, 1, 2]
    assert "file ends at 2.9" in survey_clips([Clip(path, 4, 5)])[1][0]


@pytest.mark.parametrize("form", ["webm", "matroska", "ogg"])
def test_a_gap_in_the_timestamps_is_silence(tmp_path, form):
    file = io.BytesIO()
    whole = io.BytesIO(encoded("webm", "libopus", range(6), rate=48000))
    options = {"page_duration": "1"} if form == "ogg" else {}
    with av.open(whole) as source, av.open(file, "w", form, options=options) as container:
        track = container.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and not 2 <= packet.pts * packet.time_base < 4:
                packet.stream = track
                container.mux(packet)
    assert heard(saved(tmp_path, file.getvalue())) == [0, 1, None, None, 4, 5]


def test_sound_that_starts_after_the_picture_keeps_its_place(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        picture = container.add_stream("mpeg4", rate=1, width=16, height=16)
        track = container.add_stream("aac", rate=16000, layout="mono")
        for _ in range(4):
            container.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        container.mux(picture.encode(None))
        add_tones(container, track, [0, 1], delay=2)
    assert heard(tmp_path / "a.mp4") == [None, None, 0, 1]


def test_the_default_track_is_heard(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        silent, default = (container.add_stream("aac", rate=16000, layout="mono") for _ in range(2))
        default.disposition = av.stream.Disposition.default
        add_tones(container, silent, [0, 1], gain=0)
        add_tones(container, default, [0, 1])
    assert heard(tmp_path / "a.mp4") == [0, 1]


def with_bad_packets(data, which):
    with av.open(io.BytesIO(data)) as container:
        places = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    data = bytearray(data)
    for position, size in places[which]:
        data[position + 7 : position + size] = b"\x55" * (size - 7)
    return data


def test_one_bad_packet_is_passed_over_and_many_are_refused(tmp_path):
    data = encoded("adts", "aac", range(4))
    assert heard(saved(tmp_path, with_bad_packets(data, slice(30, 31)))) == [0, 1, 2, 3]
    with pytest.raises(DataError, match="packets are damaged"):
        clip_durations([Clip(saved(tmp_path, with_bad_packets(data, slice(20, 50))))])


def test_flac_is_read_up_to_a_cut_whatever_its_name_and_refused_if_damaged(tmp_path):
    data = encoded("flac", "flac", range(6))
    (tmp_path / "a.wav").write_bytes(data[: len(data) * 3 // 5])
    assert heard(tmp_path / "a.wav") == [0, 1, 2]
    middle = len(data) * 3 // 5
    with pytest.raises(DataError, match="cannot be decoded"):
        heard(saved(tmp_path, data[:middle] + bytes(3000) + data[middle + 3000 :]))


def test_a_wav_file_whose_sizes_were_never_written(tmp_path):
    soundfile.write(tmp_path / "a.wav", [*tone(0, 16000), *tone(1, 16000)], 16000)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = bytes(4)
    assert heard(saved(tmp_path, data)) == [0, 1]


@pytest.mark.parametrize(("form", "codec"), [("flac", "flac"), ("mp4", "aac"), ("wv", "wavpack")])
def test_eight_channels(tmp_path, form, codec):
    assert heard(saved(tmp_path, encoded(form, codec, [0, 1], layout="7.1")), channel=2) == [0, 1]


def test_tags_in_another_encoding_do_no_harm(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 16000, 1) as file:
        file.title = "cafe"
        file.write(tone(0, 16000))
    assert heard(saved(tmp_path, (tmp_path / "a.flac").read_bytes().replace(b"cafe", b"caf\xe9"))) == [0]


def test_checks_decode_a_file_once_however_often_they_are_made(tmp_path, monkeypatch):
    opened = []
    original = compressed.open_compressed
    monkeypatch.setattr(compressed, "open_compressed", lambda path: opened.append(path) or original(path))
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path / "cache"))
    path = saved(tmp_path, encoded("mp3", "libmp3lame", [0, 1]))
    clips = [Clip(path, 0, 1), Clip(path, 1, None, channel=1)]
    for check in 2 * [survey_clips, decoding_problems, clip_durations, identify_sounds]:
        check(clips)
    assert opened == [path]
    saved(tmp_path, encoded("mp3", "libmp3lame", [0, 1, 2]))
    assert clip_durations(clips) == pytest.approx([1, 2], abs=0.05)
