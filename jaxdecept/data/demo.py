"""A synthetic corpus of speech-like sound and text. It says nothing about how people lie.

Each modality shows its cue in only some rows, independently of the other. So either alone can reach about
79%, and a model that uses both about 91%.
"""

import functools
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxdecept import files
from jaxdecept.data.audio import SAMPLE_RATE
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables.writing import write_table
from jaxdecept.errors import DataError

MANIFEST = "synthetic.csv"
DEMO_ROWS = 2000
_DEMO_FOLDER = "synthetic-1"  # Count up when the generator changes, so that cached copies are not reused.

_CUE_SHOWN = 0.61
_CUE_MISLEADS = 0.02
_CUE_WORDS = {
    1: ("honestly", "maybe", "never", "probably", "somehow", "totally"),
    -1: ("yesterday", "saw", "monday", "kitchen", "because", "remember"),
}
_PLAIN_WORDS = """i the and a to it was that yeah um my we in of no uh so you they have did not is with but
like well for on at there this he she then just about had been went know think go time one some people
work home year day friend school car house city old new right okay""".split()  # noqa: SIM905

_FORMANTS = np.array([[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410]])  # a e i o
_PERIOD = 1024  # points in one cycle of a vowel
_STEP = 16  # samples for which pitch and loudness hold still
_NOISE = 1 << 16


@dataclass(frozen=True)
class _Voice:
    """A speaker in one mood."""

    pitch: float
    loudness: float
    cycles: np.ndarray  # [vowels, _PERIOD]


def synthetic_corpus(folder: str | Path, *, rows: int, seed: int, durations: ArrayLike | None = None) -> Path:
    """Write WAV files and their manifest into `folder`, and return the manifest's path.

    Lengths are those of conversational speech, unless `durations` gives the seconds of all clips or of each.

    It has so many `rows`, and the same `seed` gives the same corpus.
    """
    rng = np.random.default_rng(seed)
    seconds, word_counts = _lengths(rows, durations, rng)
    speaker_count = min(rows, int(np.clip(rows // 40, 10, 340)))
    speakers = np.arange(rows) * speaker_count // rows
    labels = np.arange(rows) % 2
    moods = _cues(labels, rng)
    wordings = _cues(labels, rng)
    voices = [_voices(rng) for _ in range(speaker_count)]
    noise = rng.standard_normal(_NOISE, np.float32)
    ids = [f"synthetic-{row:05d}" for row in range(rows)]
    paths = [f"audio/{name}.wav" for name in ids]

    manifest = Path(folder) / MANIFEST
    (manifest.parent / "audio").mkdir(parents=True, exist_ok=True)
    manifest.unlink(missing_ok=True)  # Written last, it vouches for the audio.
    for path, speaker, mood, length in zip(paths, speakers, moods, seconds, strict=True):
        with wave.open(str(manifest.parent / path), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(_speak(voices[speaker][mood], length, noise, rng).tobytes())
    write_table(
        manifest,
        {
            "id": ids,
            "audio": paths,
            "text": [_sentence(count, cue, rng) for count, cue in zip(word_counts, wordings, strict=True)],
            "label": [CLASSES[label] for label in labels],
            "speaker": [f"voice-{speaker:03d}" for speaker in speakers],
        },
    )
    return manifest


def demo_manifest() -> Path:
    """The manifest of the demo corpus, which is made on first use and kept in the cache."""
    make = functools.partial(synthetic_corpus, rows=DEMO_ROWS, seed=0)
    return files.cached_folder(f"demo/{_DEMO_FOLDER}", make) / MANIFEST


def _lengths(
    rows: int, durations: ArrayLike | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Seconds and words of each row; by default shaped as in the Columbia X-Cultural Deception corpus."""
    if rows < 1:
        raise DataError(f"A synthetic corpus needs at least one row, not {rows}.")
    if durations is None:
        seconds = rng.lognormal(np.log(1.06), 0.726, rows).clip(0.013, 13.25)
        most_words = 47
    else:
        seconds = np.asarray(durations, float)
        most_words = None
        if seconds.shape not in ((), (rows,)) or not (np.isfinite(seconds) & (seconds > 0)).all():
            raise DataError(f"Give the durations as one positive number of seconds, or as {rows} of them.")
    words = np.rint(seconds * rng.lognormal(np.log(2.97), 0.4, rows)).clip(1, most_words)
    return np.broadcast_to(seconds, rows), words.astype(int)


def _cues(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """1 where a row seems deceptive, -1 where it seems truthful, and 0 where it gives nothing away."""
    shown, misleads = rng.random((2, len(labels))) < [[_CUE_SHOWN], [_CUE_MISLEADS]]
    return shown * np.where(labels ^ misleads, 1, -1)


def _sentence(count: int, cue: int, rng: np.random.Generator) -> str:
    ranks = (len(_PLAIN_WORDS) + 1) ** rng.random(count) - 1  # Zipf's law
    words = [_PLAIN_WORDS[int(rank)] for rank in ranks]
    if cue:
        for position in rng.integers(count, size=1 + count // 4):
            words[position] = _CUE_WORDS[cue][rng.integers(len(_CUE_WORDS[cue]))]
    return " ".join(words)


def _voices(rng: np.random.Generator) -> dict[int, _Voice]:
    """One speaker relaxed (-1), neutral (0) and tense (1). Tension is higher, louder and brighter."""
    pitch, tract, loudness, tilt = rng.uniform([105, 0.93, 0.09, 0.92], [205, 1.1, 0.12, 1.08])
    voices = {}
    for mood in (-1, 0, 1):
        raised = pitch * 1.2**mood
        harmonics = np.arange(1, int(6500 / raised))
        offsets = harmonics * raised - tract * _FORMANTS[..., None]  # [vowels, formants, harmonics]
        gains = (0.15 + (1 / (1 + (offsets / 130) ** 2)).sum(1)) * harmonics ** (0.6 * mood - tilt - 0.2)
        spectrum = np.pad(gains * np.exp(-0.3j * harmonics**2), ((0, 0), (1, 0)))  # phases that avoid a spike
        cycles = np.fft.irfft(spectrum, _PERIOD)
        cycles /= cycles.std(1, keepdims=True)
        voices[mood] = _Voice(raised, 0.7 * loudness * 1.8**mood, cycles.astype(np.float32))
    return voices


def _speak(voice: _Voice, seconds: float, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Syllables of vowels on a falling, wavering pitch, with breath between them, as int16."""
    count = max(1, round(seconds * SAMPLE_RATE))
    time = np.arange(-(-count // _STEP)) * (_STEP / SAMPLE_RATE)
    rate, waver, key = rng.uniform([3.5, 0, 0.95], [5.5, 2 * np.pi, 1.05])
    syllable, within = np.divmod(time * rate + 0.2, 1)
    syllable = syllable.astype(int)
    vowel = rng.integers(len(_FORMANTS), size=syllable[-1] + 1)[syllable]
    stress = rng.uniform(0.7, 1.15, syllable[-1] + 1)[syllable]
    opening = np.sin(np.pi * within) ** 2
    pitch = voice.pitch * key * (1.04 - 0.08 * time / seconds + 0.05 * np.sin(9 * time + waver))

    def held(values: np.ndarray, dtype: type) -> np.ndarray:
        return values.astype(dtype).repeat(_STEP)[:count]

    # The phase is a 32-bit fraction of a cycle, so it wraps by itself; its top ten bits index the cycle.
    phase = held(pitch * (2**32 / SAMPLE_RATE), np.uint32).cumsum(dtype=np.uint32)
    samples = voice.cycles.take((phase >> 22) + held(vowel * _PERIOD, np.uint32))
    samples *= held(32767 * voice.loudness * stress * opening, np.float32)
    breath = np.resize(np.roll(noise, rng.integers(_NOISE)), count)
    samples += breath * held(30 + 120 * (1 - opening) ** 4, np.float32)
    return samples.clip(-32767, 32767).astype(np.int16)
