import numpy as np

from jaxdecept.classifiers.protocol import Task
from jaxdecept.data import Split


def fit(model, corpus):
    """Fit a classifier to all rows of a corpus, with no folder, and give the record of its training."""
    rows = np.arange(len(corpus))
    return model.fit(Task.alone(corpus, Split(rows, rows[:0], rows[:0]))).record
