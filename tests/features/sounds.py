"""Seeded test signals, and real speech, at 16 kHz."""

import csv
from typing import NamedTuple

import numpy as np

from jaxdecept.data.audio import Clip, read_clips

RATE = 16000


class Speech(NamedTuple):
    waveforms: list
    labels: np.ndarray


def real_speech(manifest, count, longest=None):
    """A seeded sample of a corpus's clips, each cut to `longest` samples."""
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    rows = [
        rows[index] for index in np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
    ]
    clips = [
        Clip(manifest.parent / row["audio"], *(float(row[key]) for key in ("start", "end") if key in row))
        for row in rows
    ]
    samples = dict(read_clips(clips))
    return Speech(
        [samples[index][:longest] for index in range(count)], np.array([row["label"] for row in rows])
    )


def voice(length, seed=0):
    """Harmonics whose pitch glides and jumps, in bursts between stretches of noise."""
    random = np.random.default_rng(seed)
    time = np.arange(length) / RATE
    pitch = random.uniform(90, 320, 64)[(time * 4).astype(int) % 64] * (1 + 0.1 * np.sin(9 * time))
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    harmonics = sum(np.sin(order * phase + order) / order for order in range(1, 16))
    loudness = np.clip(0.6 + np.sin(11 * time + random.uniform(0, 2)), 0, 1)
    return (0.25 * loudness * harmonics + 0.004 * random.standard_normal(length)).astype(np.float32)


def padded(waveforms, filler=np.nan):
    """[B, S] samples, with a filler that would show if it were read, and [B] lengths."""
    lengths = np.array([len(waveform) for waveform in waveforms])
    samples = np.full((len(waveforms), lengths.max() + 77), filler, np.float32)
    for row, waveform in zip(samples, waveforms, strict=True):
        row[: len(waveform)] = waveform
    return samples, lengths
