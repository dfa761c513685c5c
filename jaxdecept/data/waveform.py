"""A recording that is held in memory, and stands wherever a file can."""

import io
import numbers
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from jaxdecept.errors import DataError

_MEND = 'Give a path, or {"array": samples, "sampling_rate": rate}.'
_LOSSLESS_STARTS = b"RIFF", b"fLaC"


class Waveform:
    """Samples as `to_samples` takes them. They are not copied, so they must not change afterwards."""

    def __init__(self, samples: ArrayLike, rate: float) -> None:
        self.samples = np.ascontiguousarray(samples)
        self.rate = rate

    @classmethod
    def of(cls, cell: Mapping[str, Any]) -> Self:
        """From a cell of a table: `array` and `sampling_rate`, or the `bytes` of a WAV or FLAC file.

        Raises:
            DataError: The cell is neither. Its message continues a sentence about the row.
        """
        if cell.get("array") is None and cell.get("bytes"):
            return cls(*_decoded(cell["bytes"]))
        rate = cell.get("sampling_rate")
        if cell.get("array") is None or not isinstance(rate, numbers.Real):
            raise DataError(f"the audio lacks its 'array' or its 'sampling_rate'. {_MEND}")
        try:
            return cls(cell["array"], float(rate))
        except ValueError as error:
            raise DataError(f"the audio's array has rows of unequal length. {_MEND}") from error

    @cached_property
    def digest(self) -> bytes:
        digest = xxhash.xxh3_128(f"{self.samples.dtype.str} {self.samples.shape} {self.rate}".encode())
        if self.samples.dtype.kind in "fiu":  # any other is refused when it is read
            digest.update(self.samples.data)
        return digest.digest()

    @property
    def name(self) -> Path:
        """What stands for a file's path. Rows that hold equal samples are of one recording."""
        return Path(f"waveform {self.digest.hex()}")


def _decoded(file: bytes) -> tuple[np.ndarray, float]:
    """libsndfile believes the length in the header of a lossy file, so it gets none of those."""
    import soundfile

    if not file.startswith(_LOSSLESS_STARTS):
        raise DataError(f"the audio is an embedded file that is neither WAV nor FLAC. {_MEND}")
    try:
        with soundfile.SoundFile(io.BytesIO(file)) as sound:
            return sound.read(dtype="int16" if sound.subtype == "PCM_16" else "float32"), sound.samplerate
    except soundfile.SoundFileError as error:
        raise DataError(f"the audio is an embedded file that is damaged. {_MEND}") from error
