"""A corpus made ready for a job, with all that its runs share worked out once."""

import dataclasses
import logging
from collections.abc import Collection, Sequence

from jaxdecept.data import CorpusSource
from jaxdecept.data.splitting.first_rules import FirstTies
from jaxdecept.data.splitting.groups import Ties, kept_apart
from jaxdecept.data.summary import reading_lines
from jaxdecept.runs import identity
from jaxdecept.runs.run_folder import Row, RunFolder
from jaxdecept.runs.scoring import usable_rows

log = logging.getLogger(__name__)


class JobData:
    """The usable rows of a labelled corpus, for models that read `columns`.

    Attributes:
        corpus: The rows to use.
        skipped: Why each of the others was left out, by id.
        ties: What stays together in a split.
    """

    def __init__(
        self, corpus: CorpusSource, columns: Collection[str], *, skip_bad_audio: bool = False
    ) -> None:
        self.corpus, self.skipped = usable_rows(corpus, [*columns, "label"], skip_bad_audio=skip_bad_audio)
        self.columns = columns
        self._todays_ties = Ties(self.corpus, listen="audio" in columns)
        self.ties = self._todays_ties
        self._rows = identity.describe_rows(self.corpus, [""] * len(self.corpus), columns)

    def rows(self, parts: Sequence[str], columns: Collection[str] | None = None) -> list[Row]:
        """What a run with these parts remembers. `columns` are its model's, if not all the job's."""
        has_audio = columns is None or "audio" in columns
        speakers: Sequence[str | None] = self.ties.speakers or [None] * len(parts)
        return [
            Row(row.id, row.text, row.words, row.audio if has_audio else None, row.label, speaker, part)
            for row, speaker, part in zip(self._rows, speakers, parts, strict=True)
        ]

    def keep_rules_of(self, folder: RunFolder, *, for_folds: bool = False) -> None:
        """Split as the work in `folder` did, if that was begun under the first rules."""
        self.ties = self._todays_ties
        if not folder.has_training or folder.split_rules() != FirstTies.rules:
            return
        stored = [row.speaker for row in folder.read_rows()]
        if len(stored) != len(self.corpus):
            return
        speakers = None if None in stored else [speaker or "" for speaker in stored]
        # Spellings of one speaker may have been joined since. Any other change is one of the data.
        now = self.corpus.speakers or [None] * len(stored)
        if speakers is None or len(set(zip(speakers, now, strict=True))) == len(set(speakers)):
            self.use_first_rules(speakers if self.corpus.speakers else None, for_folds=for_folds)
            log.warning("%s keeps the split of an earlier jaxdecept. --overwrite splits anew.", folder.path)

    def use_first_rules(self, speakers: Sequence[str] | None, *, for_folds: bool = False) -> None:
        self.ties = FirstTies(self.corpus, speakers, listen="audio" in self.columns, for_folds=for_folds)

    def announce(self, by: str, *, for_folds: bool = False) -> None:
        """Log how the data was read, and what `split.by` keeps apart."""
        corpus = self.corpus
        for line in reading_lines(corpus):
            log.info("%s", line)
        if for_folds and corpus.splits:
            corpus = dataclasses.replace(corpus, splits=None)
        if self.ties.rules == Ties.rules and (phrases := kept_apart(corpus, by)):
            log.info("Kept apart: %s.", ", ".join(phrases))
