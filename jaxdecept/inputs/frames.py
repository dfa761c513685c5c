"""Audio as a sequence of MFCC frames."""

import logging

from jaxdecept.batch import Sequences
from jaxdecept.data import Corpus
from jaxdecept.features.sets import feature_names
from jaxdecept.inputs.base import FeatureSettings, Input, Shared
from jaxdecept.inputs.statistics import extract

log = logging.getLogger(__name__)


class Frames(Input):
    """Gives `Sequences` of MFCC frames [T, 13], under `settings`, the `[features]` table."""

    column = "audio"

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings

    @property
    def acoustic_names(self) -> tuple[str, ...]:
        return feature_names("mfcc")

    def encode(self, corpus: Corpus, shared: Shared) -> Sequences:
        limit = self.settings.max_frames

        def frames() -> Sequences:
            clips = extract(corpus, "mfcc", self.settings, shared)
            if limit and (cut := sum(len(clip) > limit for clip in clips)):
                log.warning("%d of %d rows are cut to features.max_frames = %d", cut, len(clips), limit)
            return Sequences.of([clip[: limit or None] for clip in clips])

        return shared.once(("mfcc", corpus, self.settings.backend, limit), frames)
