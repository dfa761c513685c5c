"""From arrays and audio files to mono float32 samples at 16 kHz."""

import functools
import math
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdecept.errors import DataError

SAMPLE_RATE = 16000
MAX_RECORDING_HOURS = 6

_BLOCK_FRAMES = 1 << 18
_MAX_CHANNELS = 64
# Bytes 8 to 40 of a WAV file that holds 16-bit mono at our rate and nothing else.
_PLAIN_WAV = struct.pack("<8sIHHIIHH4s", b"WAVEfmt ", 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16, b"data")


class _Recording(NamedTuple):
    rate: int
    channels: int
    seconds: float | None  # None where the header does not say
    blocks: Iterator[np.ndarray]  # each [frames, channels]


def to_samples(waveform: ArrayLike, sample_rate: float) -> np.ndarray:
    """Mono float32 at 16 kHz within ±1, from [frames] or [frames, channels] of floats or integers."""
    array = np.asarray(waveform)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise DataError(
            "A waveform must be numbers of shape [frames] or [frames, channels], "
            f"not {array.dtype} of shape {list(array.shape)}."
        )
    if array.ndim == 2 and not 1 <= array.shape[1] <= _MAX_CHANNELS:
        raise DataError(f"A waveform of shape {list(array.shape)} is not [frames, channels]: transpose it.")
    if not 0 < sample_rate < math.inf:
        raise DataError(f"The sample rate must be a positive number of hertz, not {sample_rate}.")
    samples = _mono(array)
    if sample_rate != SAMPLE_RATE:
        samples = _resampler(sample_rate).resample_chunk(samples, last=True)
    return within_full_scale(samples)


def within_full_scale(samples: np.ndarray) -> np.ndarray:
    """A copy clipped to ±1."""
    if not np.isfinite(samples).all():
        raise DataError("The audio holds samples that are NaN or infinite. Export it again.")
    return samples.clip(-1, 1)


def read_plain_wav(path: Path) -> np.ndarray | None:
    """The int16 samples of a short WAV file that needs no decoding, or None for any other file.

    This is the usual input, and soundfile would take several times as long over it.
    """
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - Path.open adds a quarter to the cost
        header = file.read(44)
        size = int.from_bytes(header[40:], "little")
        if header[:4] != b"RIFF" or header[8:40] != _PLAIN_WAV or not 0 < size <= 1 << 22 or size % 2:
            return None
        data = file.read(size)
    return np.frombuffer(data, "<i2") if len(data) == size else None


def scaled(integers: np.ndarray) -> np.ndarray:
    """Integers as float32 in [-1, 1], scaled as soundfile scales them."""
    samples = integers.astype(np.float32)
    samples *= 2.0 ** (1 - 8 * integers.itemsize)
    if integers.dtype.kind == "u":
        samples -= 1
    return samples


def stream(path: Path, channel: int | None = None) -> Generator[np.ndarray, None, None]:
    """The samples of a file, or of one channel from 1, in blocks, not yet clipped.

    Always from the start: after a seek, lossy decoders and the resampler give slightly other samples.
    """
    with _open(path, channel) as recording:
        blocks = (_mono(block if channel is None else block[:, channel - 1]) for block in recording.blocks)
        if recording.rate == SAMPLE_RATE:
            yield from blocks
            return
        resampler = _resampler(recording.rate)
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def count_samples(path: Path, channel: int | None = None) -> int:
    """A file's length at 16 kHz, from its header where that gives one."""
    with _open(path, channel) as (rate, _, seconds, blocks):
        return round(SAMPLE_RATE * (sum(map(len, blocks)) / rate if seconds is None else seconds))


def _mono(array: np.ndarray) -> np.ndarray:
    samples = np.asarray(array, np.float32) if array.dtype.kind == "f" else scaled(array)
    if samples.ndim == 2:
        channels = list(samples.T)  # Adding columns is far quicker than a mean over a short last axis.
        samples = channels[0] if len(channels) == 1 else functools.reduce(np.add, channels) / len(channels)
    return np.ascontiguousarray(samples)


def _resampler(rate: float) -> Any:
    import soxr

    return soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32")


@contextmanager
def _open(path: Path, channel: int | None) -> Iterator[_Recording]:
    import soundfile

    try:
        opened = _with_soundfile(soundfile.SoundFile(path))
    except (soundfile.SoundFileError, TypeError):  # TypeError: a .raw file, which has no header
        path.open("rb").close()  # The system's own error says best why a file cannot be opened.
        opened = _with_pyav(path)
    with opened as recording:
        if (recording.seconds or 0) > MAX_RECORDING_HOURS * 3600:
            raise DataError(f"The recording is longer than {MAX_RECORDING_HOURS} hours. Cut it into parts.")
        if channel is not None and not 1 <= channel <= recording.channels:
            raise DataError(
                f"There is no channel {channel}. Count from 1: the file has {recording.channels}."
            )
        yield recording


@contextmanager
def _with_soundfile(file: Any) -> Iterator[_Recording]:
    import soundfile

    def blocks() -> Iterator[np.ndarray]:
        dtype = "int16" if file.subtype == "PCM_16" else "float32"
        frames = min(file.frames, _BLOCK_FRAMES)
        while len(block := file.read(frames, dtype, always_2d=True)):
            yield block

    # soundfile seeks after each read of a seekable file, which is slow and disturbs the MP3 decoder.
    file.seekable = lambda: False
    known = file.frames < 1 << 62  # libsndfile gives its largest count for an unknown length
    try:
        with file:
            yield _Recording(
                file.samplerate, file.channels, file.frames / file.samplerate if known else None, blocks()
            )
    except soundfile.SoundFileError as error:
        raise _undecodable(str(error)) from error


@contextmanager
def _with_pyav(path: Path) -> Iterator[_Recording]:
    import av

    def blocks(container: Any, track: Any) -> Iterator[np.ndarray]:
        to_floats = av.AudioResampler("fltp", rate=track.rate, frame_size=_BLOCK_FRAMES)
        for frame in container.decode(track):
            yield from (block.to_ndarray().T for block in to_floats.resample(frame))
        yield from (block.to_ndarray().T for block in to_floats.resample(None))

    try:
        # A playlist in a corpus must not make us fetch anything.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            track: Any = next(iter(container.streams.audio), None)
            if track is None or track.codec_context is None or not track.rate:
                raise _undecodable("it has no sound track")
            seconds = float(track.duration * track.time_base) if track.duration else None
            yield _Recording(track.rate, track.channels, seconds, blocks(container, track))
    except av.FFmpegError as error:
        raise _undecodable(str(error.strerror)) from error


def _undecodable(reason: str) -> DataError:
    return DataError(f"The file cannot be decoded as audio ({reason}). Export it again as WAV or FLAC.")
