"""The ties of the first rules for splitting. A search stores no split, so one begun under them needs them."""

import numpy as np

from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Groups, Ties, bare

_LONG_WORDS = 20


class FirstTies(Ties):
    """Speakers and equal long texts, and nothing else."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__(corpus)
        texts = corpus.texts or [""] * len(corpus)
        self._texts = [bare(text) if len(text.split()) >= _LONG_WORDS else "" for text in texts]

    def copies_of(self, held_out: np.ndarray) -> np.ndarray:
        if self.corpus.splits:
            return np.zeros_like(held_out)
        texts = {text for text, held in zip(self._texts, held_out, strict=True) if text and held}
        return ~held_out & [text in texts for text in self._texts]

    def groups(self, rows: np.ndarray, by: str, *, parts: int, smallest_share: float) -> Groups:
        speakers = self.corpus.speakers if by == "speaker" else None
        group = dealing.join_rows(len(self.corpus), self._texts, speakers or ())
        return Groups(np.unique(group[rows], return_inverse=True)[1], "speakers" if speakers else "rows")

    def refuse_unknown_speakers(self) -> None:
        """These rules looked for none."""
