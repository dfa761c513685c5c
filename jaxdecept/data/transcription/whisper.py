"""The calls of faster-whisper: the language of a window, and the words of a batch of them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxdecept.cores import core_count
from jaxdecept.data.decoding import SAMPLE_RATE
from jaxdecept.data.transcription.checkpoint import find_checkpoint
from jaxdecept.data.transcription.windows import WINDOW_SECONDS
from jaxdecept.data.transcripts.cues import Cue, whole_words
from jaxdecept.errors import ConfigError, DataError

if TYPE_CHECKING:
    from faster_whisper.transcribe import Segment

_BATCH_SIZES = {"cpu": 2, "cuda": 8}  # windows; on a CPU, larger batches only take more memory
FILLER_PROMPT = "Um, well, I was, uh, I was there, and, um, you know, uh, that's it."

# Whisper's own signs of a text that goes round in a loop, and of one that was made up for noise.
_LOOPING_COMPRESSION = 2.4
_NO_SPEECH_PROBABILITY = 0.6
_UNSURE_LOG_PROBABILITY = -1.0
_QUIET_PEAK = 0.25  # a quieter window is raised to this


@dataclass(frozen=True)
class WhisperSettings:
    """Which Whisper transcribes, and how."""

    model: str | Path = "base"
    language: str | None = None  # None detects each recording's
    prompt: str | None = None  # None is FILLER_PROMPT for English, and nothing for other languages
    whisper_device: str = "cpu"

    def __post_init__(self) -> None:
        if self.whisper_device not in _BATCH_SIZES:
            raise ConfigError(f"Give --whisper-device as cpu or cuda, not {self.whisper_device}.")
        if self.language:
            object.__setattr__(
                self, "language", self.language.strip().lower().replace("_", "-").split("-")[0]
            )


class Whisper:
    """A checkpoint, which is loaded only once it has something to hear."""

    def __init__(self, settings: WhisperSettings) -> None:
        self.settings = settings
        self.checkpoint = find_checkpoint(settings.model)
        self.batch_size = _BATCH_SIZES[settings.whisper_device]
        self.workers = 1  # how many batches it can hear at once

    @property
    def name(self) -> str:
        """What a manifest's `transcribed_by` says."""
        return f"faster-whisper {self.checkpoint.name}"

    def prompt(self, language: str) -> str:
        """The text that Whisper takes for what was said before, and whose style it follows."""
        if self.settings.prompt is not None:
            return self.settings.prompt
        return FILLER_PROMPT if language == "en" else ""

    def load(self, windows: int) -> None:
        """Make the model ready to hear so many windows, and refuse a language that it does not know."""
        from faster_whisper import WhisperModel

        # Much of a batch's work is serial, so two batches on half of the cores each are quicker than one.
        self.workers = min(math.ceil(windows / self.batch_size), core_count(), 2)
        with self._explaining_failure():
            self._model = WhisperModel(
                str(self.checkpoint.folder),
                device=self.settings.whisper_device,
                compute_type="int8",
                cpu_threads=core_count() // self.workers,
                num_workers=self.workers,
            )
        known = self._model.supported_languages
        if self.settings.language and self.settings.language not in known:
            raise ConfigError(
                f"--language {self.settings.language}: {self.checkpoint.name} knows only these codes: "
                f"{', '.join(sorted(known))}."
            )

    def language_of(self, samples: np.ndarray) -> str:
        """The code of the language that is spoken in a window."""
        if self._model.supported_languages == ["en"]:
            return "en"
        with self._explaining_failure():
            return self._model.detect_language(_audible(samples))[0]

    def words_of(self, windows: Sequence[np.ndarray], language: str) -> list[list[Cue]]:
        """The words of each window, with their times in it."""
        heard = self._segments(windows, language, initial_prompt=self.prompt(language) or None)
        # The batched pipeline has no second try of its own for a text that loops.
        if looping := [index for index, segments in enumerate(heard) if any(map(_loops, segments))]:
            again = self._segments([windows[index] for index in looping], language, no_repeat_ngram_size=4)
            for index, segments in zip(looping, again, strict=True):
                heard[index] = segments
        return [[word for segment in segments for word in _words(segment)] for segments in heard]

    def _segments(
        self, windows: Sequence[np.ndarray], language: str, **options: object
    ) -> list[list["Segment"]]:
        """The windows lie side by side in one array, each at a multiple of 30 seconds."""
        from faster_whisper import BatchedInferencePipeline

        audio = np.zeros((len(windows), WINDOW_SECONDS * SAMPLE_RATE), np.float32)
        places = []
        for index, samples in enumerate(windows):
            audio[index, : len(samples)] = _audible(samples)
            start = index * WINDOW_SECONDS
            places.append({"start": start, "end": start + len(samples) / SAMPLE_RATE})
        heard: list[list[Segment]] = [[] for _ in windows]
        with self._explaining_failure():
            segments, _ = BatchedInferencePipeline(self._model).transcribe(
                audio.ravel(),
                language,
                clip_timestamps=places,
                batch_size=self.batch_size,
                word_timestamps=True,
                **options,
            )
            for segment in segments:
                if math.isnan(segment.avg_logprob):  # it would write rows of "!"
                    raise ValueError("its outputs are not numbers. Unset OMP_THREAD_LIMIT, if that is set.")
                heard[_place(segment)].append(segment)
        return heard

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the tokenizer raises no narrower class
            raise DataError(
                f"faster-whisper cannot run {self.checkpoint.folder} on '{self.settings.whisper_device}': "
                f"{error}\nIf the model is damaged or incomplete, download or convert it again."
            ) from error


def _audible(samples: np.ndarray) -> np.ndarray:
    peak = float(np.abs(samples).max(initial=0))
    return samples * (_QUIET_PEAK / peak) if 0 < peak < _QUIET_PEAK else samples


def _place(segment: "Segment") -> int:
    """The index of its window in the batch. `seek` is that window's start, in hundredths of a second."""
    return round(segment.seek / 100 / WINDOW_SECONDS)


def _loops(segment: "Segment") -> bool:
    return segment.compression_ratio > _LOOPING_COMPRESSION


def _words(segment: "Segment") -> list[Cue]:
    if segment.no_speech_prob > _NO_SPEECH_PROBABILITY and segment.avg_logprob < _UNSURE_LOG_PROBABILITY:
        return []
    offset = _place(segment) * WINDOW_SECONDS
    words = [Cue(round(x.start - offset, 2), round(x.end - offset, 2), x.word) for x in segment.words or ()]
    return whole_words(words)
