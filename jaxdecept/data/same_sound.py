"""Recognising a sound by its samples, whatever file holds them.

Lossless copies are recognised, and so is a channel saved by itself. Resampled and lossy copies are not.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import xxhash

from jaxdecept.data.audio import Clip, scan_clips
from jaxdecept.data.scanning import Scan


class Sounds(NamedTuple):
    """What identifies each of N clips."""

    signatures: list[str]  # for `same_sounds`: where it lies, and digests of the channels that it uses
    recordings: list[str]  # equal for all segments and channels of a recording and of its lossless copies


def identify_sounds(clips: Sequence[Clip]) -> Sounds:
    """Each file is read once.

    Raises:
        DataError: It names all the clips that cannot be read.
    """
    signatures = []
    keys = []
    for clip, scan in zip(clips, scan_clips(clips), strict=True):
        first, last = clip.span()
        audible = _audible(scan)
        sounds = audible if clip.channel is None else scan.sounds[clip.channel - 1]
        signatures.append(f"{first} {min(last, scan.length)} {sounds}")
        keys.append(xxhash.xxh3_64_hexdigest(audible.encode()))
    return Sounds(signatures, keys)


def same_sounds(known: Iterable[str], signatures: Iterable[str]) -> list[bool]:
    """Whether each of `signatures` shares any samples of a recording with one of `known`.

    Segments that only touch share none, and neither do two different channels.
    """
    spans: dict[str, list[tuple[int, int]]] = {}
    for first, last, sounds in map(_parse, known):
        for sound in sounds:
            spans.setdefault(sound, []).append((first, last))
    reached = {}  # the furthest end among the spans up to each one
    for sound, each in spans.items():
        each.sort()
        reached[sound] = list(accumulate((last for _, last in each), max))

    def overlaps(sound: str, first: int, last: int) -> bool:
        starting_before = bisect_left(spans.get(sound, ()), (last, 0))
        return starting_before > 0 and reached[sound][starting_before - 1] > first

    return [
        any(overlaps(sound, first, last) for sound in sounds)
        for first, last, sounds in map(_parse, signatures)
    ]


def _audible(scan: Scan) -> str:
    """The digests of the channels. A silent one is left out, since unrelated recordings share it."""
    if len(scan.sounds) == 1:
        return scan.sounds[0]
    audible = {sound for sound, silent in zip(scan.sounds, scan.silent, strict=True) if not silent}
    return " ".join(sorted(audible or set(scan.sounds)))


def _parse(signature: str) -> tuple[int, int, list[str]]:
    first, last, *sounds = signature.split()
    return int(first), int(last), sounds
