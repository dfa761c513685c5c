from .audio import SAMPLE_RATE as SAMPLE_RATE
from .audio import Clip as Clip
from .audio import clip_durations as clip_durations
from .audio import clip_fingerprints as clip_fingerprints
from .audio import read_clips as read_clips
from .audio import to_samples as to_samples
