import numpy as np

from jaxdecept.classifiers.calibration import groups_of, held_out_scores
from jaxdecept.classifiers.protocol import Task
from jaxdecept.data import Split


def calibrate(corpus, fit_and_score, *, seed, class_weights):
    rows = np.arange(len(corpus))
    groups = groups_of(Task.alone(corpus, Split(rows, rows[:0], rows[:0])), rows)
    held_out = held_out_scores(corpus.labels, groups, fit_and_score, seed)
    return held_out.calibration(class_weights=class_weights)


def fit(model, corpus):
    """Fit a classifier to all rows of a corpus, with no folder, and give the record of its training."""
    rows = np.arange(len(corpus))
    return model.fit(Task.alone(corpus, Split(rows, rows[:0], rows[:0]))).record
