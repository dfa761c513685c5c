"""The first rules for splitting, under which stored work that was begun with them carries on."""

from collections.abc import Sequence

import numpy as np

from jaxdecept.data.corpus import Corpus
from jaxdecept.data.splitting import dealing
from jaxdecept.data.splitting.groups import Groups, Ties, bare

_LONG_WORDS = 20


class FirstTies(Ties):
    """Speakers, as they were spelt then, and equal long texts. `for_folds` is for a cross-validation."""

    rules = 1

    def __init__(
        self, corpus: Corpus, speakers: Sequence[str] | None, *, listen: bool, for_folds: bool = False
    ) -> None:
        super().__init__(corpus, listen=listen)
        self.speakers = speakers
        self._for_folds = for_folds
        texts = corpus.texts or [""] * len(corpus)
        self._texts = [bare(text) if len(text.split()) >= _LONG_WORDS else "" for text in texts]

    def copies_of(self, held_out: np.ndarray) -> np.ndarray:
        if self.corpus.splits and not self._for_folds:
            return np.zeros_like(held_out)
        texts = {text for text, held in zip(self._texts, held_out, strict=True) if text and held}
        return ~held_out & [text in texts for text in self._texts]

    def groups(self, rows: np.ndarray, by: str, *, parts: int, smallest_share: float) -> Groups:
        keys = [self._texts, self.speakers] if by == "speaker" and self.speakers else [self._texts]
        unit = "speakers" if len(keys) > 1 else "rows"
        if self._for_folds:
            return Groups(dealing.join_rows(len(rows), *([key[row] for row in rows] for key in keys)), unit)
        group = dealing.join_rows(len(self.corpus), *keys)
        return Groups(np.unique(group[rows], return_inverse=True)[1], unit)

    def refuse_unknown_speakers(self) -> None:
        """These rules looked for none."""
