"""What only a pass through a whole recording tells: its true length, and a digest of each channel's sound.

A compressed file is decoded for this once, and the answer is cached by the file's content.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from jaxdecept.cores import core_count
from jaxdecept.data import decoding
from jaxdecept.data.store import Store
from jaxdecept.data.waveform import Waveform
from jaxdecept.files import cache_dir

_VERSION = 1  # raise it when decoding gives other samples
_MAX_THREADS = 8
_FILES_PER_COMMIT = 256

Failure = OSError | ValueError


class Scan(NamedTuple):
    length: int  # samples at 16 kHz
    sounds: list[str]  # a digest of each channel's samples, at 16 bits and the file's own rate
    silent: list[bool]  # whether each channel is all zeros


def decoding_threads() -> int:
    """How many files to decode at once."""
    return min(core_count(), _MAX_THREADS)


def file_digest(path: Path | Waveform, prefix: bytes = b"") -> bytes:
    """A digest of `prefix` and the file's bytes."""
    if isinstance(path, Waveform):
        return xxhash.xxh3_128_digest(prefix + path.digest)
    digest = xxhash.xxh3_128(prefix)
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.digest()


def scan_files(paths: Sequence[Path | Waveform]) -> list[Scan | Failure]:
    """Each file's scan, or the error that reading it raised."""
    scans: dict[int, Scan | Failure] = {}
    keys: dict[int, str] = {}
    for index, path in enumerate(paths):
        try:
            plain = decoding.read_plain_wav(path)
            if plain is not None:
                scans[index] = _scan_plain(plain)
            elif isinstance(path, Waveform):
                scans[index] = _scan(path)
            else:
                keys[index] = file_digest(path).hex()
        except (OSError, ValueError) as error:
            scans[index] = error
    if keys:
        by_key = _through_cache({key: paths[index] for index, key in keys.items()})
        scans.update({index: by_key[key] for index, key in keys.items()})
    return [scans[index] for index in range(len(paths))]


def _through_cache(paths: dict[str, Path | Waveform]) -> dict[str, Scan | Failure]:
    store = Store(cache_dir("recordings") / f"scans-v{_VERSION}.sqlite")
    scans: dict[str, Scan | Failure] = {}
    for key, data in store.read(paths).items():
        scans[key] = Scan(*json.loads(data))
    missing = [key for key in paths if key not in scans]
    with ThreadPoolExecutor(decoding_threads()) as pool:
        for at in range(0, len(missing), _FILES_PER_COMMIT):
            keys = missing[at : at + _FILES_PER_COMMIT]
            new = dict(zip(keys, pool.map(_scan, [paths[key] for key in keys]), strict=True))
            store.write({key: json.dumps(x).encode() for key, x in new.items() if isinstance(x, Scan)})
            scans.update(new)
    return scans


def _scan_plain(samples: np.ndarray) -> Scan:
    # A mono file is told by its one channel whether that is silent or not.
    return Scan(len(samples), [xxhash.xxh3_64_hexdigest(samples.data)], [False])


def _scan(path: Path | Waveform) -> Scan | Failure:
    try:
        with decoding.open_recording(path) as recording:
            digests = [xxhash.xxh3_64() for _ in range(recording.channels)]
            silent = [True for _ in digests]
            seconds = 0.0
            for block in recording.blocks:
                seconds += len(block.samples) / block.rate
                for index, digest in enumerate(digests):
                    samples = _as_16_bits(decoding.pick(block, index + 1))
                    digest.update(samples.data)
                    silent[index] = silent[index] and not samples.any()
    except (OSError, ValueError) as error:
        return error
    return Scan(round(seconds * decoding.SAMPLE_RATE), [digest.hexdigest() for digest in digests], silent)


def _as_16_bits(samples: np.ndarray) -> np.ndarray:
    """Rounded as FFmpeg rounds, so that its WAV of a compressed file is the same sound."""
    if samples.dtype != np.int16:
        decoding.check_finite(samples)
        samples = np.rint(decoding.scaled(samples).clip(-1, 1 - 2**-15) * 2**15)
    return np.ascontiguousarray(samples, "<i2")
