"""Which aspect of a voice each acoustic feature describes, by its name in openSMILE or in a user's table."""

import re
from collections.abc import Sequence

import numpy as np

from jaxdecept.features.sets import feature_group

GROUPS = ("pitch", "energy", "spectrum", "voice-quality", "timing", "other")

# The first that a name matches is its group: "F1amplitudeLogRelF0" is not about pitch.
_PATTERNS = (
    ("timing", r"segment|persec|turn_|duration|pause|speech_?rate"),
    ("voice-quality", r"jitter|shimmer|hnr|voiceprob|voicing|h1-"),
    ("energy", r"energy|loudness|intensity|l1norm|soundlevel"),
    ("spectrum", r"spec|fftmag|mfcc|melfreq|lspfreq|zcr|formant|^f[1-3][a-z]|alpharatio|hammarberg|^slope"),
    ("pitch", r"f0|pitch"),
)


def groups_of_features(names: Sequence[str]) -> np.ndarray:
    """[F] one of `GROUPS` for each feature.

    >>> groups_of_features(["F0_sma_de_range", "F1amplitudeLogRelF0_sma3nz_amean", "age"]).tolist()
    ['pitch', 'spectrum', 'other']
    """

    def group_of(contour: str) -> str:
        return next((group for group, pattern in _PATTERNS if re.search(pattern, contour, re.I)), "other")

    contours = list(map(feature_group, names))
    known = {contour: group_of(contour) for contour in set(contours)}
    return np.array([known[contour] for contour in contours])
