"""The one decoder of compressed audio: FFmpeg, with its samples placed on the clock of a player."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxdecept.errors import DataError

if TYPE_CHECKING:
    from av import AudioFifo, AudioFrame, AudioStream
    from av.container import InputContainer

MAX_RECORDING_HOURS = 6
BLOCK_FRAMES = 1 << 18

# The first two are FFmpeg's own defaults, min_hard_comp and dts_delta_threshold.
_JITTER = 0.1  # seconds by which timestamps may stray before they mean a gap
_NEW_CLOCK = 10  # seconds: in a format whose clock may restart, a longer jump is no gap
_ROUNDING = 0.001  # seconds
_WITHOUT_CLOCK = ("mp3", "aac")  # bare runs of packets, whose times and length FFmpeg only estimates
_MAX_DAMAGED_SHARE = 0.1  # of the packets


class Block(NamedTuple):
    rate: float
    samples: np.ndarray  # [frames, channels], of integers or floats


class Recording(NamedTuple):
    """An open file. Its rate and its number of channels may change from one block to the next."""

    channels: int
    seconds: float | None  # None where only decoding can tell
    blocks: Iterator[Block]


@contextmanager
def open_compressed(path: Path) -> Iterator[Recording]:
    """The default sound track of any file that FFmpeg reads.

    Raises:
        DataError: It has no sound, is too long, or is damaged beyond a few packets.
    """
    import av

    try:
        # A playlist in a corpus must not make us fetch anything.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), options=options) as container:
            track = _default_track(container)
            if track.duration and track.time_base and container.format.name not in _WITHOUT_CLOCK:
                check_length(float(track.duration * track.time_base))
            yield Recording(track.codec_context.channels, None, _blocks(container, track))
    except av.FFmpegError as error:
        raise undecodable(str(error.strerror)) from error


def check_length(seconds: float) -> None:
    """Refuse a recording past the limit."""
    if seconds > MAX_RECORDING_HOURS * 3600:
        raise DataError(f"The recording is longer than {MAX_RECORDING_HOURS} hours. Cut it into parts.")


def undecodable(reason: str) -> DataError:
    """The error for a file that is no audio, or is damaged."""
    return DataError(f"The file cannot be decoded as audio ({reason}). Export it again as WAV or FLAC.")


def _default_track(container: "InputContainer") -> "AudioStream":
    from av.stream import Disposition

    tracks = container.streams.audio
    if not tracks:
        raise undecodable("it has no sound track")
    track = next((track for track in tracks if track.disposition & Disposition.default), tracks[0])
    if track.codec_context is None or not track.codec_context.sample_rate:
        raise undecodable("its sound track is of no known kind")
    return track


def _blocks(container: "InputContainer", track: "AudioStream") -> Iterator[Block]:
    """Frames are gathered in a queue, since making an array of each costs as much as decoding it."""
    import av

    clock = _Clock(container)
    queue = av.AudioFifo()
    queued_form = None
    for frame in _frames(container, track):
        form = frame.sample_rate, frame.layout.name, frame.format.name
        gap = clock.frames_before(frame)
        if gap or form != queued_form or queue.samples >= BLOCK_FRAMES:
            yield from _emptied(queue)
            queue = av.AudioFifo()
            queued_form = form
        for done in range(0, gap, BLOCK_FRAMES):
            shape = min(gap - done, BLOCK_FRAMES), frame.layout.nb_channels
            yield Block(frame.sample_rate, np.zeros(shape, np.int16))
        frame.pts = None
        queue.write(frame)
    yield from _emptied(queue)


def _emptied(queue: "AudioFifo") -> Iterator[Block]:
    frame = queue.read()
    if frame is None:
        return
    channels = frame.layout.nb_channels
    array = frame.to_ndarray()
    yield Block(frame.sample_rate, array.T if frame.format.is_planar else array.reshape(-1, channels))


def _frames(container: "InputContainer", track: "AudioStream") -> Iterator["AudioFrame"]:
    """Like a player, pass over a bad packet. The tags between joined MP3 files are such packets."""
    import av

    codec = track.codec_context.codec
    lossless = codec.lossless and not codec.lossy
    if lossless:
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    packets = 0
    damaged = 0
    for packet in container.demux(track):
        packets += 1
        try:
            frames = track.decode(packet)
        except av.FFmpegError:
            damaged += 1
            continue
        if lossless and damaged and frames:  # Only its last packet may be bad, where the file was cut short.
            raise undecodable("it is damaged")
        yield from frames
    if damaged > max(1, _MAX_DAMAGED_SHARE * packets):
        raise undecodable(f"{damaged} of its {packets} packets are damaged")


class _Clock:
    """Follows a track's timestamps. A jump forwards is silence; after one backwards, the sound carries on."""

    def __init__(self, container: "InputContainer") -> None:
        import av

        self._has_times = container.format.name not in _WITHOUT_CLOCK
        self._may_restart = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._is_gapless = container.format.name == "flac"
        self._played = 0.0  # seconds
        self._origin: float | None = None  # the timestamp of second 0
        if len(container.streams) > 1 and container.start_time is not None:
            self._origin = container.start_time / av.time_base  # The picture may start before the sound.

    def frames_before(self, frame: "AudioFrame") -> int:
        """How many frames of silence come before this next piece of sound."""
        gap = round(self._gap(frame.time) * frame.sample_rate)
        self._played += (gap + frame.samples) / frame.sample_rate
        check_length(self._played)
        return gap

    def _gap(self, time: float | None) -> float:
        if time is None or not self._has_times:
            return 0
        if self._origin is None:
            self._origin = time - self._played
        ahead = time - self._origin - self._played
        if self._is_gapless and ahead > _ROUNDING:
            raise undecodable("it is damaged")  # FFmpeg drops a bad frame of FLAC without an error.
        if not self._played and ahead > 0:
            return ahead
        if ahead < -_JITTER or (self._may_restart and ahead > _NEW_CLOCK):
            self._origin = time - self._played
            return 0
        return ahead if ahead > _JITTER else 0
