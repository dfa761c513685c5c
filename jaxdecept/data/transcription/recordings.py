"""The timed words of whole recordings: in batches across recordings, and cached window by window."""

import json
import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from jaxdecept.data.audio import Clip, clip_durations, clip_fingerprints
from jaxdecept.data.segmenting.detector import detect
from jaxdecept.data.segmenting.words import nearest_spans
from jaxdecept.data.store import Store
from jaxdecept.data.transcription.whisper import Whisper
from jaxdecept.data.transcription.windows import Window, plan_windows, read_windows
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.files import cache_dir, fingerprint

log = logging.getLogger(__name__)

_VERSION = 1  # raise it when the same window and settings would give other words


def transcribe_recordings(
    recordings: Sequence[Clip], whisper: Whisper, wanted: Sequence[np.ndarray] | None = None
) -> list[list[Cue]]:
    """The words of each whole recording, in order. Only what the detector takes for speech is heard.

    `wanted` has spans [N, 2] for each recording. Windows that touch none of them are left out.
    """
    seconds = clip_durations(recordings)
    speech = []
    windows: list[Window] = []
    owners: list[int] = []
    for index in tqdm(
        range(len(recordings)), "finding speech", unit="file", leave=False, delay=1, disable=None
    ):
        speech.append(detect(recordings[index]).stretches)
        for window in plan_windows(recordings[index], speech[index], seconds[index]):
            if wanted is None or _touches(window, wanted[index]):
                windows.append(window)
                owners.append(index)
    words: list[list[Cue]] = [[] for _ in recordings]
    for owner, window, heard in zip(owners, windows, _Job(windows, whisper).words(), strict=True):
        words[owner] += window.in_recording(heard)
    return list(map(_within_speech, words, speech))


def _touches(window: Window, spans: np.ndarray) -> bool:
    return bool(np.any((spans[:, 0] < window.pieces[-1, 1]) & (spans[:, 1] > window.pieces[0, 0])))


def _within_speech(words: list[Cue], stretches: np.ndarray) -> list[Cue]:
    """Whisper's words take in the pauses beside them. Each is cut to the stretch that it overlaps most."""
    cut = []
    for word, place in zip(words, nearest_spans(stretches, words), strict=True):
        start, end = np.clip([word.start, word.end], *stretches[place]).tolist()
        cut.append(Cue(start, end, word.text))
    return cut


class _Job:
    """What is known of some windows. Each batch is saved as it ends, so a stopped job carries on."""

    def __init__(self, windows: Sequence[Window], whisper: Whisper) -> None:
        self._windows = windows
        self._whisper = whisper
        self._store = Store(cache_dir("transcripts") / f"whisper-v{_VERSION}.sqlite")
        # Each window's recording, as this model hears it. Under that key stands its language.
        contents = clip_fingerprints([window.recording for window in windows])
        self._sources = [fingerprint([whisper.checkpoint.digest, content]) for content in contents]
        self._languages = {key: data.decode() for key, data in self._store.read(set(self._sources)).items()}
        if whisper.settings.language:
            self._languages = dict.fromkeys(self._sources, whisper.settings.language)

    def words(self) -> list[list[Cue]]:
        """The words of each window, with their times in it."""
        keys = {index: self._key(index) for index, key in enumerate(self._sources) if key in self._languages}
        saved = self._store.read(keys.values())
        heard = {index: saved[key] for index, key in keys.items() if key in saved}
        if missing := [index for index in range(len(self._windows)) if index not in heard]:
            heard.update(self._transcribe(missing))
        self._mention_languages()
        return [[Cue(*word) for word in json.loads(heard[index])] for index in range(len(heard))]

    def _key(self, index: int) -> str:
        language = self._languages[self._sources[index]]
        pieces = self._windows[index].pieces.tolist()
        return fingerprint([self._sources[index], pieces, language, self._whisper.prompt(language)])

    def _transcribe(self, missing: list[int]) -> Iterator[tuple[int, bytes]]:
        self._whisper.load(len(missing))
        total = len(self._windows)
        done = total - len(missing)
        minutes = sum(self._windows[index].seconds for index in missing) / 60
        resumed = f" {done} of {total} windows are in the cache already." if done else ""
        log.info("Transcribing %.1f minutes of speech with %s.%s", minutes, self._whisper.name, resumed)
        with tqdm(None, "transcribing", total, initial=done, unit="window", leave=False, disable=None) as bar:
            for heard in self._side_by_side(missing):
                self._store.write({self._key(index): data for index, data in heard.items()})
                bar.update(len(heard))
                yield from heard.items()

    def _side_by_side(self, missing: list[int]) -> Iterator[dict[int, bytes]]:
        """Each batch's words by window. A few batches wait beside those that run, so no worker is idle."""
        pool = ThreadPoolExecutor(self._whisper.workers)
        begun: deque[Future[dict[int, bytes]]] = deque()
        try:
            for language, batch in self._batches(missing):
                begun.append(pool.submit(self._hear, batch, language))
                if len(begun) > self._whisper.workers + 1:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _hear(self, batch: dict[int, np.ndarray], language: str) -> dict[int, bytes]:
        words = self._whisper.words_of(list(batch.values()), language)
        return {index: json.dumps(each).encode() for index, each in zip(batch, words, strict=True)}

    def _batches(self, missing: list[int]) -> Iterator[tuple[str, dict[int, np.ndarray]]]:
        """Batches of one language each: the samples of their windows, by index."""
        waiting: dict[str, dict[int, np.ndarray]] = {}
        for place, samples in read_windows([self._windows[index] for index in missing]):
            source = self._sources[missing[place]]
            if source not in self._languages:
                self._languages[source] = self._whisper.language_of(samples)
                self._store.write({source: self._languages[source].encode()})
            language = self._languages[source]
            waiting.setdefault(language, {})[missing[place]] = samples
            if len(waiting[language]) == self._whisper.batch_size:
                yield language, waiting.pop(language)
        yield from waiting.items()

    def _mention_languages(self) -> None:
        counts = Counter(self._languages.values())
        if len(counts) > 1:
            found = ", ".join(f"{language} ({count})" for language, count in counts.most_common())
            log.warning("The recordings seem to be in %s. If all are in one, name it with --language.", found)
