"""Whose speech to keep, among the speakers that a transcript names."""

from collections.abc import Sequence
from pathlib import Path

from jaxdecept.data.corpus import speaker_key
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.errors import DataError


def choose_speakers(
    cues: Sequence[Cue], path: Path, *, keep: Sequence[str], drop: Sequence[str], only: str | None
) -> set[str] | None:
    """The speakers to keep, as the cues spell them, or None for all speech.

    `only` is the name that all units will get. Where several speakers remain, it chooses one of them.

    Raises:
        DataError: The transcript has none of the names, or nobody is left.
    """
    names = list(dict.fromkeys(cue.speaker for cue in cues if cue.speaker))
    listing = f"Its speakers are: {', '.join(map(repr, names))}." if names else "It names no speakers."

    def among(wanted: Sequence[str]) -> set[str]:
        return {name for name in names if speaker_key(name) in map(speaker_key, wanted)}

    if keep and not among(keep):
        raise DataError(f"--keep-speaker: nobody in {path} is {' or '.join(map(repr, keep))}. {listing}")
    if drop and not among(drop) and len(names) != 1:
        raise DataError(f"--drop-speaker: nobody in {path} is {' or '.join(map(repr, drop))}. {listing}")
    kept = among(keep or names) - among(drop)
    if drop and not kept:
        raise DataError(f"--drop-speaker leaves nobody in {path}. {listing}")
    if only and len(kept) > 1:
        if not kept & among([only]):
            raise DataError(
                f"--speaker would call several people in {path} '{only}'. {listing} "
                "Choose one with --keep-speaker."
            )
        return among([only])
    return kept if keep or drop else None
