"""Stretches of sound between pauses, found from a recording's loudness."""

from collections.abc import Iterable

import numpy as np

from jaxdecept.data.decoding import SAMPLE_RATE

_STEP = 32  # samples, or 2 ms
_WINDOW = 5  # steps: long enough to span the quiet part of a low voice's period
# quantiles of the level
_LOUD = 0.995
_QUIET = 0.02
_ABOVE_NOISE = 10  # dB
_INAUDIBLE = -80  # dB below full scale
_DIGITAL_SILENCE = -100
_SECONDS_BETWEEN_PAUSES = 8  # at most, on average, in speech
_SHORTEST_SOUND = 0.01  # seconds


def find_sounds(level: np.ndarray, *, pause: float, silence_db: float) -> np.ndarray:
    """[N, 2] start and end in seconds of each stretch between pauses of at least `pause` seconds.

    A pause is `silence_db` quieter than the loud parts, or within 10 dB of the recording's own noise.
    `level` comes from `levels`.
    """
    if not len(level):
        return np.zeros((0, 2))
    quiet, loud = quiet_and_loud(level)
    threshold = max(loud - silence_db, min(quiet + _ABOVE_NOISE, loud - _ABOVE_NOISE), _INAUDIBLE)
    edges = true_runs(level > threshold)
    # The window spreads a sound by half of its width, and a step counts whole if any of it is loud.
    edges += (edges > 0) * (edges < len(level)) * [_WINDOW // 2, -(_WINDOW // 2)]
    step = _STEP / SAMPLE_RATE
    sounds = join_close(edges[edges[:, 0] < edges[:, 1]] * step, pause - 2 * step)
    sounds[1:, 0] = np.maximum(sounds[1:, 0], sounds[:-1, 1] + pause)  # so that a TextGrid keeps them apart
    return sounds[sounds[:, 1] - sounds[:, 0] >= _SHORTEST_SOUND].round(6)


def quiet_and_loud(level: np.ndarray) -> tuple[float, float]:
    """The decibels of a recording's noise, and of its loud parts."""
    quiet, loud = np.quantile(_without_padding(level), [_QUIET, _LOUD]).tolist()
    return quiet, loud


def true_runs(mask: np.ndarray) -> np.ndarray:
    """[N, 2] the first index of each run of true values, and the one after its last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def join_close(spans: np.ndarray, pause: float) -> np.ndarray:
    """Join spans [N, 2], in order of their starts, across gaps shorter than `pause`."""
    reached = np.maximum.accumulate(spans[:, 1])
    opens = np.append(True, spans[1:, 0] - reached[:-1] >= pause - 1e-9)[: len(spans)]
    return np.column_stack([spans[opens, 0], reached[np.roll(opens, -1)]])


def _without_padding(level: np.ndarray) -> np.ndarray:
    """Digital silence is padding or muting, which says nothing of the noise, unless it makes the pauses."""
    heard = level > _DIGITAL_SILENCE
    gaps = np.sum(np.diff(heard.astype(int), prepend=0) > 0) - 1
    makes_the_pauses = gaps * _SECONDS_BETWEEN_PAUSES * SAMPLE_RATE > heard.sum() * _STEP
    return level if makes_the_pauses or not heard.any() else level[heard]


def levels(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Decibels at each step. They are of the window's variance, which ignores any offset."""
    moments = [np.zeros((2, 0))]
    rest: np.ndarray = np.zeros(0)
    for block in blocks:
        samples = np.concatenate([rest, block], dtype=np.float64)
        whole = len(samples) // _STEP * _STEP
        steps = samples[:whole].reshape(-1, _STEP)
        rest = samples[whole:]
        moments.append(np.stack([steps.mean(1), np.square(steps).mean(1)]))
    if not (joined := np.hstack(moments)).size:
        return np.zeros(0)
    window = np.full(_WINDOW, 1 / _WINDOW)
    mean, square = (np.convolve(np.pad(each, _WINDOW // 2, "edge"), window, "valid") for each in joined)
    return 10 * np.log10(np.maximum(square - mean**2, 1e-12))
