"""Clips of audio files: their samples, lengths and fingerprints."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import xxhash

from jaxdecept.data import decoding
from jaxdecept.data.decoding import SAMPLE_RATE as SAMPLE_RATE
from jaxdecept.data.decoding import to_samples as to_samples
from jaxdecept.data.scanning import Scan, decoding_threads, file_digest, scan_files
from jaxdecept.data.waveform import Waveform
from jaxdecept.errors import DataError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".aac"),
    *(".oga", ".wma", ".amr", ".caf", ".sph", ".mka"),
    *(".mp4", ".webm", ".mov", ".mkv", ".m4v", ".avi", ".wmv", ".3gp"),
)

_FILES_PER_JOB = 128
_SAMPLES_PER_HANDOVER = 1 << 20
_FOREVER = 1e9  # seconds

Decoded = tuple[int, np.ndarray]
Problems = dict[int, str]  # by index into the clips


@dataclass(frozen=True)
class Clip:
    """An audio file, or the part of it between two times in seconds.

    `start` and `end` are those times, `channel` counts from 1, and None means all. With a `waveform`, the
    samples are in memory and `path` only names them. Nothing is checked until the clip is read.
    """

    path: Path
    start: float | None = None
    end: float | None = None
    channel: int | None = None  # from 1; None mixes all
    waveform: Waveform | None = field(default=None, repr=False, compare=False)  # `path` then only names it

    def __post_init__(self) -> None:
        if not isinstance(self.path, Path):
            object.__setattr__(self, "path", Path(self.path))

    @property
    def source(self) -> Path | Waveform:
        """What holds its samples."""
        return self.waveform or self.path

    def span(self) -> tuple[int, int]:
        """Its first sample at 16 kHz, and the one after its last, which may lie past the file's end."""
        start = min(self.start or 0, _FOREVER)
        end = min(self.end or _FOREVER, _FOREVER)
        return round(start * SAMPLE_RATE), round(end * SAMPLE_RATE)


def read_clips(clips: Sequence[Clip]) -> Iterator[Decoded]:
    """Yield each clip's index and samples, in no set order, decoding each file once.

    Bad clips are named together in one `DataError`, after all the good ones have been yielded.
    """
    problems: Problems = {}
    yield from _read_all(clips, problems)
    _refuse(clips, problems)


def decoding_problems(clips: Sequence[Clip]) -> Problems:
    """What is wrong with the bad clips, from all of their samples: a sound header can hide a damaged body."""
    problems: Problems = {}
    _scans(clips, _by_file(clips, problems), problems)
    return problems


def scan_clips(clips: Sequence[Clip]) -> list[Scan]:
    """The scan of each clip's whole file. Bad clips are named together in one `DataError`."""
    problems: Problems = {}
    scans = _scans(clips, _by_file(clips, problems), problems)
    _refuse(clips, problems)
    return [scans[index] for index in range(len(clips))]


def _read_all(clips: Sequence[Clip], problems: Problems) -> Iterator[Decoded]:
    files = _by_file(clips, problems)
    threads = _thread_count([clips[indices[0]].source for indices in files[:: len(files) // 8 + 1]])
    size = max(1, min(_FILES_PER_JOB, len(files) // (4 * threads)))
    jobs = (_read_files(clips, files[at : at + size], problems) for at in range(0, len(files), size))
    with ThreadPoolExecutor(threads) as pool:
        # Jobs take turns, each one handover ahead: memory is bounded and the order never depends on timing.
        running = deque((job, pool.submit(next, job, None)) for job in islice(jobs, threads))
        while running:
            job, future = running.popleft()
            handover = future.result()
            if following := next(jobs, None) if handover is None else job:
                running.append((following, pool.submit(next, following, None)))
            yield from handover or ()


def clip_fingerprints(clips: Sequence[Clip]) -> list[str]:
    """A digest of each clip's file content and times, whatever the file is called.

    Raises `DataError`, naming all the `clips` that cannot be opened.
    """
    problems: Problems = {}
    digests: dict[int, bytes] = {}
    for indices in _by_file(clips, problems):
        clip = clips[indices[0]]
        try:
            digest = file_digest(clip.source, b"" if clip.channel is None else b"%d" % clip.channel)
            digests.update(dict.fromkeys(indices, digest))
        except (OSError, ValueError) as error:
            problems.update(dict.fromkeys(indices, _explain(error)))
    _refuse(clips, problems)
    return [
        xxhash.xxh3_128_hexdigest(b"%b %d %d" % (digests[index], *clip.span()))
        for index, clip in enumerate(clips)
    ]


def clip_durations(clips: Sequence[Clip]) -> np.ndarray:
    """Seconds of each clip. Bad clips are named together in one `DataError`."""
    seconds, problems = survey_clips(clips)
    _refuse(clips, problems)
    return seconds


def survey_clips(clips: Sequence[Clip]) -> tuple[np.ndarray, Problems]:
    """Seconds of each clip (NaN for a bad one) and what is wrong with the bad ones.

    Of an uncompressed file only the header is read. Other headers may be wrong, so those files are scanned.
    """
    problems: Problems = {}
    lengths: dict[int, int] = {}
    compressed = []
    for indices in _by_file(clips, problems):
        clip = clips[indices[0]]
        try:
            size = decoding.uncompressed_size(clip.source)
            if size is None:
                compressed.append(indices)
            else:
                length, channels = size
                decoding.check_channel(clip.channel, channels)
                lengths.update(dict.fromkeys(_inside(clips, indices, length, problems), length))
        except (OSError, ValueError) as error:
            problems.update(dict.fromkeys(indices, _explain(error)))
    for index, scan in _scans(clips, compressed, problems).items():
        lengths[index] = scan.length
    seconds = np.full(len(clips), np.nan)
    for index, length in lengths.items():
        first, last = clips[index].span()
        seconds[index] = (min(last, length) - first) / SAMPLE_RATE
    return seconds, problems


def _scans(clips: Sequence[Clip], files: list[list[int]], problems: Problems) -> dict[int, Scan]:
    """The scan of the file of each good clip."""
    scans: dict[int, Scan] = {}
    for indices, scan in zip(files, scan_files([clips[indices[0]].source for indices in files]), strict=True):
        try:
            if not isinstance(scan, Scan):
                raise scan
            decoding.check_channel(clips[indices[0]].channel, len(scan.sounds))
            scans.update(dict.fromkeys(_inside(clips, indices, scan.length, problems), scan))
        except (OSError, ValueError) as error:
            problems.update(dict.fromkeys(indices, _explain(error)))
    return scans


def _inside(clips: Sequence[Clip], indices: list[int], length: int, problems: Problems) -> list[int]:
    """Those of these clips that start within a file of `length` samples."""
    inside = []
    for index in indices:
        if clips[index].span()[0] < length:
            inside.append(index)
        else:
            problems[index] = _outside(clips[index], length)
    return inside


def _by_file(clips: Sequence[Clip], problems: Problems) -> list[list[int]]:
    """The indices of the clips of each file and channel, leaving out those whose times are impossible."""
    files: dict[tuple[str, int | None], list[int]] = {}
    for index, clip in enumerate(clips):
        start = clip.start or 0
        end = clip.end
        if not 0 <= start < math.inf:
            problems[index] = f"The start is {start:g}. Give seconds from the beginning of the file."
        elif end is not None and not start < end < math.inf:
            problems[index] = f"The end ({end:g} s) is not after the start ({start:g} s). Correct the times."
        else:
            files.setdefault((str(clip.path), clip.channel), []).append(index)
    return list(files.values())


def _thread_count(sample: list[Path | Waveform]) -> int:
    """Plain WAV files need no decoding, and more threads than one would only fight over the GIL."""
    with suppress(OSError, ValueError):
        if all(isinstance(path, Waveform) or decoding.read_plain_wav(path) is not None for path in sample):
            return 1
    return decoding_threads()


def _read_files(clips: Sequence[Clip], files: list[list[int]], problems: Problems) -> Iterator[list[Decoded]]:
    handover: list[Decoded] = []
    held = 0
    for indices in files:
        unread = set(indices)
        try:
            for index, samples in _read_file(clips, indices, problems):
                unread.remove(index)
                handover.append((index, samples))
                held += len(samples)
                if held >= _SAMPLES_PER_HANDOVER:
                    yield handover
                    handover = []
                    held = 0
        except (OSError, ValueError) as error:
            problems.update(dict.fromkeys(unread, _explain(error)))
    yield handover


def _read_file(clips: Sequence[Clip], indices: list[int], problems: Problems) -> Iterator[Decoded]:
    path = clips[indices[0]].source
    channel = clips[indices[0]].channel
    plain = decoding.read_plain_wav(path) if channel is None else None
    spans = [(*clips[index].span(), index) for index in indices]
    finish: Callable[[np.ndarray], np.ndarray]
    if plain is None:
        cuts = _cut_stream(decoding.stream(path, channel), spans)
        finish = decoding.within_full_scale
    else:
        cuts = ((index, plain[first:last], len(plain)) for first, last, index in spans)
        finish = decoding.scaled
    for index, samples, length in cuts:
        if clips[index].span()[0] >= length:
            problems[index] = _outside(clips[index], length)
            continue
        try:
            yield index, finish(samples)
        except DataError as error:
            problems[index] = str(error)


def _cut_stream(
    blocks: Generator[np.ndarray, None, None], spans: list[tuple[int, int, int]]
) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each span's index and samples, and the samples decoded so far. Only open spans are held."""
    waiting = sorted(spans, reverse=True)
    pieces: dict[tuple[int, int, int], list[np.ndarray]] = {}
    position = 0
    with closing(blocks):
        for block in blocks:
            begin = position
            position += len(block)
            while waiting and waiting[-1][0] < position:
                pieces[waiting.pop()] = []
            for span in list(pieces):
                first, last, index = span
                pieces[span].append(block[max(first - begin, 0) : last - begin])
                if last <= position:
                    yield index, np.concatenate(pieces.pop(span)), position
            if not waiting and not pieces:
                return
    for span in [*pieces, *waiting]:
        yield span[2], np.concatenate(pieces.pop(span, [np.zeros(0, np.float32)])), position


def _outside(clip: Clip, length: int) -> str:
    if not length:
        return "The file holds no samples. Export it again."
    return (
        f"The segment starts at {clip.start:g} s, but the file ends at {length / SAMPLE_RATE:g} s. "
        "Give times in seconds, within the file."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "The file does not exist. Correct the path; in a manifest it is relative to the manifest."
    return f"The file cannot be read ({error.strerror})." if isinstance(error, OSError) else str(error)


def with_paths(clips: Sequence[Clip], problems: Mapping[int, str]) -> Problems:
    """The problems in the order of the clips, each with its file's path in front."""
    return {index: f"{clips[index].path}: {problems[index]}" for index in sorted(problems)}


def _refuse(clips: Sequence[Clip], problems: Mapping[int, str]) -> None:
    if problems:
        lines = dict.fromkeys(f"  {problem}" for problem in with_paths(clips, problems).values())
        raise DataError("\n".join([f"{len(problems)} of {len(clips)} audio clips cannot be used:", *lines]))
