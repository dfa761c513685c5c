"""From arrays and audio files to mono float32 samples at 16 kHz."""

import functools
import math
import os
import struct
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxdecept.data import compressed
from jaxdecept.data.compressed import Block, Recording
from jaxdecept.data.waveform import Waveform
from jaxdecept.errors import DataError

if TYPE_CHECKING:
    from soundfile import SoundFile
    from soxr import ResampleStream

SAMPLE_RATE = 16000

_MAX_CHANNELS = 64
_LOUDEST_FLOAT = 16  # 24 dB past full scale: louder samples are on another scale
# The usual header of a WAV file: format tag, channels, rate, bytes in a frame, bits, bytes of samples.
_WAV_HEADER = struct.Struct("<20xHHI4xHH4xI")
_MAX_PLAIN_BYTES = 1 << 22
# How WAV and its kin, AIFF, CAF, AU and SPHERE begin, and what libsndfile calls uncompressed samples.
_UNCOMPRESSED_STARTS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"caff", b".snd", b"dns.", b"NIST")
_UNCOMPRESSED_SUBTYPES = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")


def to_samples(waveform: ArrayLike, sample_rate: float) -> np.ndarray:
    """Mono float32 at 16 kHz within ±1.

    Args:
        waveform: [frames] or [frames, channels], of floats whose full scale is ±1, or of integers of up to
            32 bits whose full scale is that of their type.
        sample_rate: In hertz.

    Raises:
        DataError: The shape or the rate is impossible, or the values do not fit the scale of their type.
    """
    array = np.asarray(waveform)
    _check_waveform(array, sample_rate)
    samples = _mono(array)
    if sample_rate != SAMPLE_RATE:
        samples = _resampler(sample_rate).resample_chunk(samples, last=True)
    return within_full_scale(samples)


def _check_waveform(array: np.ndarray, sample_rate: float) -> None:
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise DataError(
            "A waveform must be numbers of shape [frames] or [frames, channels], "
            f"not {array.dtype} of shape {list(array.shape)}."
        )
    if array.ndim == 2 and not 1 <= array.shape[1] <= _MAX_CHANNELS:
        raise DataError(f"A waveform of shape {list(array.shape)} is not [frames, channels]: transpose it.")
    if not 0 < sample_rate < math.inf:
        raise DataError(f"The sample rate must be a positive number of hertz, not {sample_rate}.")
    _check_scale(array)


def _check_scale(array: np.ndarray) -> None:
    """Refuse 16-bit values held in another type, which would become a square wave or silence."""
    if array.dtype.kind != "f" and array.itemsize <= 2:
        return
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    if not 0 < peak < math.inf:
        return
    if array.dtype.kind == "f":
        fits = peak <= 1 or (peak <= _LOUDEST_FLOAT and bool(np.any(array % 1)))
    else:
        # Quiet 24-bit sound in 32 bits has an empty lowest byte.
        fits = array.itemsize == 4 and (peak > 1 << 16 or not np.any(array % 256))
    if not fits:
        raise DataError(
            f"The samples are {array.dtype} and reach {peak:g}, so their scale is unclear. "
            "Give floats within ±1: divide 16-bit values by 32768."
        )


def check_finite(samples: np.ndarray) -> None:
    """Refuse NaN and infinity."""
    if not np.isfinite(samples).all():
        raise DataError("The audio holds samples that are NaN or infinite. Export it again.")


def within_full_scale(samples: np.ndarray) -> np.ndarray:
    """A copy clipped to ±1."""
    check_finite(samples)
    return samples.clip(-1, 1)


def scaled(samples: np.ndarray) -> np.ndarray:
    """As float32 whose full scale is ±1. Integers are scaled as soundfile scales them."""
    if samples.dtype.kind == "f":
        return np.asarray(samples, np.float32)
    floats = samples.astype(np.float32)
    floats *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


def read_plain_wav(path: Path | Waveform) -> np.ndarray | None:
    """The int16 samples of a short WAV file that needs no decoding, or None for any other file.

    This is the usual input, and soundfile would take several times as long over it.
    """
    if isinstance(path, Waveform):
        is_plain = (path.samples.dtype, path.samples.ndim, path.rate) == (np.int16, 1, SAMPLE_RATE)
        return path.samples if is_plain else None
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - Path.open adds a quarter to the cost
        rate, channels, size = _simple_wav(file.read(_WAV_HEADER.size))
        if rate != SAMPLE_RATE or channels != 1 or size > _MAX_PLAIN_BYTES:
            return None
        data = file.read(size)
    return np.frombuffer(data, "<i2") if len(data) == size else None


def _simple_wav(header: bytes) -> tuple[int, int, int]:
    """Rate, channels and bytes of samples if the header is of 16-bit WAV and nothing else, or else zeros."""
    is_wav = header[:4] == b"RIFF" and header[8:20] == b"WAVEfmt \x10\0\0\0" and header[36:40] == b"data"
    if is_wav and len(header) == _WAV_HEADER.size:
        tag, channels, rate, frame, bits, size = _WAV_HEADER.unpack(header)
        if (tag, bits, frame) == (1, 16, 2 * channels) and rate and frame and size and not size % frame:
            return rate, channels, size
    return 0, 0, 0


def stream(path: Path | Waveform, channel: int | None = None) -> Generator[np.ndarray, None, None]:
    """The samples of a file, or of one channel from 1, in blocks, not yet clipped.

    Always from the start: after a seek, lossy decoders and the resampler give slightly other samples.
    """
    with open_recording(path) as recording:
        check_channel(channel, recording.channels)
        for rate, blocks in groupby(recording.blocks, lambda block: block.rate):
            monos = (_mono(block.samples if channel is None else pick(block, channel)) for block in blocks)
            if rate == SAMPLE_RATE:
                yield from monos
                continue
            resampler = _resampler(rate)
            yield from map(resampler.resample_chunk, monos)
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def pick(block: Block, channel: int) -> np.ndarray:
    """One channel, from 1. Where a recording drops to fewer channels, the last one stands for the others."""
    return block.samples[:, min(channel, block.samples.shape[1]) - 1]


def check_channel(channel: int | None, channels: int) -> None:
    """Refuse a channel that the file lacks."""
    if channel is not None and not 1 <= channel <= channels:
        raise DataError(f"There is no channel {channel}. Count from 1: the file has {channels}.")


def uncompressed_size(path: Path | Waveform) -> tuple[int, int] | None:
    """The length at 16 kHz and the channels of an uncompressed file; None where only decoding can tell."""
    if isinstance(path, Waveform):
        held = _from_memory(path)
        return round(SAMPLE_RATE * (held.seconds or 0)), held.channels
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        rate, channels, size = _simple_wav(file.read(_WAV_HEADER.size))
        if 0 < size <= os.fstat(file.fileno()).st_size - _WAV_HEADER.size:
            seconds = size / (2 * channels * rate)
            compressed.check_length(seconds)
            return round(SAMPLE_RATE * seconds), channels
    sound = _open_uncompressed(path)
    if sound is None:
        return None
    with _from_soundfile(sound) as recording:
        return round(SAMPLE_RATE * (recording.seconds or 0)), recording.channels


def open_recording(path: Path | Waveform) -> AbstractContextManager[Recording]:
    """Any audio file at its own rate, whatever its name says that it holds."""
    if isinstance(path, Waveform):
        return nullcontext(_from_memory(path))
    sound = _open_uncompressed(path)
    return compressed.open_compressed(path) if sound is None else _from_soundfile(sound)


def _from_memory(waveform: Waveform) -> Recording:
    samples = waveform.samples
    _check_waveform(samples, waveform.rate)
    frames = samples[:, None] if samples.ndim == 1 else samples
    return Recording(frames.shape[1], len(frames) / waveform.rate, iter([Block(waveform.rate, frames)]))


def _mono(array: np.ndarray) -> np.ndarray:
    samples = scaled(array)
    if samples.ndim == 2:
        channels = list(samples.T)  # Adding columns is far quicker than a mean over a short last axis.
        samples = channels[0] if len(channels) == 1 else functools.reduce(np.add, channels) / len(channels)
    return np.ascontiguousarray(samples)


def _resampler(rate: float) -> "ResampleStream":
    import soxr

    return soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32")


def _open_uncompressed(path: Path) -> "SoundFile | None":
    """libsndfile gets nothing else: it believes the length in the header of a compressed file."""
    if path.suffix != ".wav":  # Looking first would slow the usual case.
        with path.open("rb", buffering=0) as start:
            if not start.read(4).startswith(_UNCOMPRESSED_STARTS):
                return None
    import soundfile

    try:
        file = soundfile.SoundFile(path)
    except (soundfile.SoundFileError, TypeError):  # TypeError: its name ends in .raw
        path.open("rb").close()  # The system's own error says best why a file cannot be opened.
        return None
    # A recorder that was stopped short leaves a size of 0, and FFmpeg then reads to the end.
    if file.frames and file.format != "FLAC" and file.subtype.startswith(_UNCOMPRESSED_SUBTYPES):
        return file
    file.close()
    return None


@contextmanager
def _from_soundfile(file: "SoundFile") -> Iterator[Recording]:
    import soundfile

    def blocks() -> Iterator[Block]:
        subtype = file.subtype
        dtype = "int16" if subtype == "PCM_16" else "float32"
        for done in range(0, file.frames, compressed.BLOCK_FRAMES):
            samples = file.read(min(file.frames - done, compressed.BLOCK_FRAMES), dtype, always_2d=True)
            if subtype in ("FLOAT", "DOUBLE"):
                _check_scale(samples)
            yield Block(file.samplerate, samples)

    file.seekable = lambda: False  # soundfile seeks after each read of a seekable file, which is slow.
    try:
        with file:
            seconds = file.frames / file.samplerate
            compressed.check_length(seconds)
            yield Recording(file.channels, seconds, blocks())
    except soundfile.SoundFileError as error:
        raise compressed.undecodable(str(error)) from error
