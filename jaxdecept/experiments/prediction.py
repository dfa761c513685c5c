"""A run's predictions for any corpus, as the table that `jaxdecept predict` writes."""

import logging
from pathlib import Path

from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import CorpusSource, read_corpus
from jaxdecept.data.reading import read_rows
from jaxdecept.runs.predictions import Predictions, group_predictions, row_predictions
from jaxdecept.runs.row_groups import group_rows
from jaxdecept.runs.scoring import usable_rows
from jaxdecept.runs.training import load

log = logging.getLogger(__name__)


def predict(
    run: str | Path | Classifier,
    corpus: CorpusSource,
    *,
    by: str | None = None,
    with_times: bool = False,
    skip_bad_audio: bool = False,
) -> Predictions:
    """The columns `id`, `p_deceptive` and `prediction`, with `label` and `speaker` where the corpus has them.

    `pandas.DataFrame` takes the result as it is.

    Args:
        run: The folder of a finished run, or a model.
        corpus: A file, or anything that `predict_proba` takes.
        by: A column, such as "speaker" or "recording", or several as in "speaker+question". The rows that
            share a value then get one line, with the mean of their probabilities and their count in `rows`.
        with_times: Whether each row's `start` and `end` in its recording are given too. Groups have none.
        skip_bad_audio: Whether rows with unusable audio are left out, rather than refused.

    Raises:
        DataError: The rows cannot be used, or have no column `by`.
        RunError: The folder is no finished run.
    """
    model = run if isinstance(run, Classifier) else load(run)
    if isinstance(corpus, str | Path):
        corpus = read_corpus(corpus, like=model.reading)
    corpus = read_rows(corpus, model.columns, model.reading)
    corpus, _ = usable_rows(corpus, model.columns, skip_bad_audio=skip_bad_audio)
    if by is not None:
        groups = group_rows(corpus, by)
        for note in groups.notes():
            log.warning("%s", note)
        return group_predictions(groups, model.predict_proba(corpus))
    times: Predictions = {}
    if with_times:
        clips = corpus.recordings("giving times")
        times = {"start": [clip.start for clip in clips], "end": [clip.end for clip in clips]}
    return row_predictions(corpus, model.predict_proba(corpus), times)
