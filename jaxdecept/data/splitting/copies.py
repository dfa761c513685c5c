"""When one row is a copy of another. Splits, `evaluate` and the analyses all ask here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxdecept.data.same_sound import same_sounds
from jaxdecept.data.splitting import text_copies


@dataclass(frozen=True, eq=False)
class Signatures:
    """What identifies the content of N rows, without holding it. An unknown entry is zero, or ""."""

    texts: np.ndarray  # [N, 66], from `sketch_texts`
    sounds: Sequence[str]  # from `identify_sounds`
    recordings: Sequence[str]  # equal for the segments of one recording

    def __add__(self, other: "Signatures") -> "Signatures":
        return Signatures(
            np.vstack([self.texts, other.texts]),
            [*self.sounds, *other.sounds],
            [*self.recordings, *other.recordings],
        )

    def as_arrays(self) -> dict[str, np.ndarray]:
        """For storing. A recording that was not read is known only by its path, which is left out."""
        long = np.flatnonzero(self.texts.any(1))
        recordings = self.recordings if any(self.sounds) else self.sounds
        heard = json.dumps([list(self.sounds), list(recordings)]).encode()
        return {"long_rows": long, "sketches": self.texts[long], "heard": np.frombuffer(heard, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Signatures":
        sounds, recordings = json.loads(arrays["heard"].tobytes())
        texts = np.zeros((len(sounds), arrays["sketches"].shape[1]), np.uint32)
        texts[arrays["long_rows"]] = arrays["sketches"]
        return cls(texts, sounds, recordings)

    @cached_property
    def families(self) -> np.ndarray:
        """[N] a number that long texts share with their exact and near copies; -1 for other rows."""
        return text_copies.families(self.texts)

    def copies_of(self, known: np.ndarray) -> np.ndarray:
        """[N] whether a row outside the mask `known` shares its text or any of its sound with one inside."""
        is_copy = np.isin(self.families, self.families[known]) & (self.families >= 0)
        if any(self.sounds):
            sounds = np.array(self.sounds, object)
            asked = ~known & (sounds != "")
            is_copy[asked] |= np.array(same_sounds(sounds[known & (sounds != "")], sounds[asked]), bool)
        return is_copy & ~known
