"""Features of single clips, kept between jobs."""

import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from jaxdecept.data.audio import Clip
from jaxdecept.data.decoding import uncompressed_size
from jaxdecept.data.store import Store
from jaxdecept.errors import DataError
from jaxdecept.features.acoustic.blocks import Item
from jaxdecept.files import cache_dir

_SECONDS_BETWEEN_COMMITS = 1.0


class FeatureCache:
    """Flat arrays of one kind from one back end, by the fingerprints of their clips.

    Args:
        kind: The feature set.
        backend: What computes it.
        fingerprints: One for each clip. A clip with None is neither found nor stored.
        version: Of the feature set. Raise it when any value changes, by the decoder's work too.
        clips: With them, the entries that version 0.1 made of uncompressed files are found as well.
            Those of compressed files never are, since it may have decoded only a part.
        dtype: The type of the values.
    """

    def __init__(
        self,
        kind: str,
        backend: str,
        fingerprints: Sequence[str | None],
        version: int = 1,
        clips: Sequence[Clip] = (),
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._store = Store(cache_dir("features") / f"{kind}-{backend}-v{version}.sqlite")
        self._fingerprints = fingerprints
        self._clips = clips
        self._dtype = np.dtype(dtype).newbyteorder("<")

    def read(self) -> Iterator[Item]:
        """The clips that are there, undamaged."""
        keys = dict.fromkeys(filter(None, self._fingerprints))
        if not keys:
            return
        found = self._store.read(keys)
        unchecked = self._store.read_unchecked(key for key in keys if key not in found) if self._clips else {}
        for index, key in enumerate(self._fingerprints):
            if key in found:
                yield index, np.frombuffer(found[key], self._dtype).copy()
            elif key in unchecked and _looks_whole(unchecked[key]) and _is_uncompressed(self._clips[index]):
                yield index, _values(unchecked[key])

    def keep(self, items: Iterable[Item]) -> Iterator[Item]:
        """Pass the items on, and store them: every second, and at the end, however that comes."""
        unsaved: dict[str, bytes] = {}
        saved_at = time.monotonic()
        try:
            for index, values in items:
                if key := self._fingerprints[index]:
                    unsaved[key] = values.astype(self._dtype).tobytes()
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_COMMITS:
                    self._store.write(unsaved)
                    unsaved = {}
                    saved_at = time.monotonic()
                yield index, values
        finally:
            self._store.write(unsaved)


def _values(data: bytes) -> np.ndarray:
    return np.frombuffer(data, "<f4").astype(np.float32)


def _looks_whole(data: bytes) -> bool:
    """For an entry without a checksum. Four zeros in a row may be right, but computing again does no harm."""
    if not data or len(data) % 4 or bytes(16) in data:
        return False
    return bool(np.isfinite(_values(data)).all())


def _is_uncompressed(clip: Clip) -> bool:
    try:
        return uncompressed_size(clip.path) is not None
    except (OSError, DataError):
        return False
