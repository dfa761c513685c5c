"""A recording's speech in windows of 30 seconds, which is what Whisper hears at a time."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxdecept.data.audio import Clip, read_clips
from jaxdecept.data.segmenting.pauses import join_close
from jaxdecept.data.transcripts.cues import Cue

WINDOW_SECONDS = 30

_MARGIN = 0.4  # seconds of each pause that are heard on either side of the speech
_SHORTEST_BREAK = 0.12  # a window ends only in a pause of so many seconds
_FULL = WINDOW_SECONDS - 0.01  # room for rounding to samples


class Window(NamedTuple):
    """Pieces of one recording, heard one after the other. Long pauses between them are never heard."""

    recording: Clip
    pieces: np.ndarray  # [N, 2] seconds

    @property
    def seconds(self) -> float:
        return float(np.diff(self.pieces).sum())

    def in_recording(self, words: Iterable[Cue]) -> list[Cue]:
        """The words of this window, with times in the recording. Each lies in one piece."""
        ends = np.diff(self.pieces)[:, 0].cumsum()
        moved = []
        for start, end, text, _ in words:
            # Whisper lets a word begin in the pause before it, so the end says more of its place.
            late_in_word = max((start + end) / 2, end - _MARGIN / 2)
            piece = min(int(np.searchsorted(ends, late_in_word)), len(ends) - 1)
            times = np.array([start, end]) + self.pieces[piece, 1] - ends[piece]
            first, last = times.clip(*self.pieces[piece]).round(3).tolist()
            moved.append(Cue(first, last, text))
        return moved


def plan_windows(recording: Clip, stretches: np.ndarray, seconds: float) -> list[Window]:
    """Windows that hold all these `stretches` [N, 2] of speech, of a recording that lasts `seconds`."""
    windows: list[list[tuple[float, float]]] = []
    room = 0.0
    for start, end in _pieces(join_close(stretches, _SHORTEST_BREAK), seconds):
        if end - start > room:
            windows.append([])
            room = _FULL
        windows[-1].append((start, end))
        room -= end - start
    return [Window(recording, join_close(np.array(pieces), 1e-6).round(6)) for pieces in windows]


def _pieces(spans: np.ndarray, seconds: float) -> Iterator[tuple[float, float]]:
    """The spans with their margins, which meet in the middle of a short pause. None exceeds a window."""
    limits = np.concatenate([[0], (spans[:-1, 1] + spans[1:, 0]) / 2, [seconds]])
    for index, (start, end) in enumerate(spans.tolist()):
        first = max(start - _MARGIN, limits[index])
        last = min(end + _MARGIN, limits[index + 1])
        yield from pairwise(np.linspace(first, last, 1 + math.ceil((last - first) / _FULL)).tolist())


def read_windows(windows: Sequence[Window]) -> Iterator[tuple[int, np.ndarray]]:
    """Each window's index and samples. A recording is decoded once, and its windows come in order."""
    owners = [index for index, window in enumerate(windows) for _ in window.pieces]
    clips = [
        dataclasses.replace(window.recording, start=start, end=end)
        for window in windows
        for start, end in window.pieces.tolist()
    ]
    unfinished: dict[int, dict[int, np.ndarray]] = {}
    for piece, samples in read_clips(clips):
        index = owners[piece]
        unfinished.setdefault(index, {})[piece] = samples
        if len(unfinished[index]) == len(windows[index].pieces):
            parts = unfinished.pop(index)
            yield index, np.concatenate([parts[piece] for piece in sorted(parts)])
