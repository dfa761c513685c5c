"""The pieces of work that are timed, each through the calls that the commands make."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jaxdecept import features
from jaxdecept.batch import Examples
from jaxdecept.bench.job import Job
from jaxdecept.bench.workloads import ENCODERS, UntrainedModel, Workloads
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import Corpus
from jaxdecept.devices import on_accelerator
from jaxdecept.engine.loop import Trainer
from jaxdecept.inputs.text import Pieces

# Rows to predict and to train on, for a CPU. An accelerator gets more, to keep it busy.
_ROWS = {
    "dnn": (8192, 2048),
    "blstm-words": (8192, 2048),
    "blstm-mfcc": (1024, 256),
    "hybrid": (4096, 1024),
    "bert": (24, 16),
}
_ACCELERATOR_FACTOR = 16


def extraction(corpus: Corpus, kind: str, backend: str = "jax") -> Job:
    work = partial(features.extract, corpus.clips or (), kind, backend=backend, cache=False)
    return Job(work, len(corpus), corpus=corpus)


def files_to_predictions(model: Classifier, corpus: Corpus) -> Job:
    return Job(partial(model.predict_proba, corpus), len(corpus), model=model, corpus=corpus)


def one_at_a_time(model: Classifier, corpus: Corpus) -> Job:
    singles = [corpus.take([row]) for row in range(len(corpus))]
    return Job(
        lambda: np.hstack([model.predict_proba(one) for one in singles]), len(corpus), "rows", model, corpus
    )


def features_to_predictions(model: NeuralClassifier, examples: Examples) -> Job:
    return Job(
        lambda: model.predict_examples(examples)[:, 0], *_size(model, examples), model, examples=examples
    )


def training(model: UntrainedModel, examples: Examples) -> Job:
    """An epoch's steps, without validation or checkpoints."""
    trainer = Trainer([model.untrained], model.devices)
    (course,) = trainer.courses
    batches = np.stack([step.rows.ravel() for step in course.epoch_steps(0)])

    def epoch() -> None:
        trainer.train_epoch()
        trainer.close_epoch()
        if course.error:
            raise course.error

    untrained = features_to_predictions(model, examples)
    return replace(untrained, work=epoch, batches=batches, outputs=untrained.work)


def _size(model: NeuralClassifier, examples: Examples) -> tuple[int, str]:
    reads_pieces = any(isinstance(stream, Pieces) for stream in model.streams.values())
    return (int(examples.lengths.sum()), "tokens") if reads_pieces else (len(examples), "rows")


def built_in(workloads: Workloads) -> dict[str, Callable[[], Job]]:
    """Each job on its synthetic workload, by name, to be made when it is wanted."""

    def speech(rows: int = 1000, seconds: float | None = None) -> Corpus:
        return workloads.speech(workloads.rows(rows), seconds)

    def on_files(job: Callable[[NeuralClassifier, Corpus], Job], kind: str, corpus: Corpus) -> Job:
        return job(workloads.model(kind, corpus), corpus)

    def on_texts(job: Callable[[NeuralClassifier, Corpus], Job], kind: str, rows: int) -> Job:
        return on_files(job, kind, workloads.texts(kind, rows_for(rows)))

    def on_features(job: Callable[[UntrainedModel, Examples], Job], kind: str, rows: int) -> Job:
        return job(*workloads.model_and_features(kind, rows_for(rows)))

    def analysis(name: str, rows: int) -> Job:
        from jaxdecept.bench import analysis_jobs  # it imports NLTK and Orbax, which no other row needs

        return on_texts(getattr(analysis_jobs, name), "bert", rows)

    def rows_for(usual: int) -> int:
        return workloads.rows(usual * (_ACCELERATOR_FACTOR if on_accelerator() else 1))

    jobs: dict[str, Callable[[], Job]] = {
        "is09": lambda: extraction(speech(), "is09"),
        "is09-long": lambda: extraction(speech(64, 28), "is09"),
        "is13": lambda: extraction(speech(), "is13"),
        "is13-long": lambda: extraction(speech(16, 28), "is13"),
        "egemapsv02": lambda: extraction(speech(), "egemapsv02"),
        "egemapsv02-long": lambda: extraction(speech(16, 28), "egemapsv02"),
        "mfcc": lambda: extraction(speech(), "mfcc"),
        "wav-hybrid": lambda: on_files(files_to_predictions, "hybrid", speech()),
        "wav-hybrid-long": lambda: on_files(files_to_predictions, "hybrid", speech(64, 28)),
        "wav-hybrid-10x": lambda: on_files(files_to_predictions, "hybrid", speech(10_000)),
        "latency-hybrid": lambda: on_files(one_at_a_time, "hybrid", speech(50)),
        "text-blstm-words": partial(on_texts, files_to_predictions, "blstm-words", _ROWS["blstm-words"][0]),
        "text-bert": partial(on_texts, files_to_predictions, "bert", _ROWS["bert"][0]),
        "ablate-bert": partial(analysis, "ablation", 8),
        "swing-bert": partial(analysis, "swing", 3),
        "gan-bert": partial(analysis, "gan_sampling", 8),
    }
    for kind, (predicted, trained) in _ROWS.items():
        jobs[f"predict-{kind}"] = partial(on_features, features_to_predictions, kind, predicted)
        jobs[f"train-{kind}"] = partial(on_features, training, kind, trained)
    for kind in [kind for kind in ENCODERS if kind != "bert"]:
        jobs[f"predict-{kind}"] = partial(on_features, features_to_predictions, kind, _ROWS["bert"][0])
    return jobs


def for_run(model: Classifier, corpus: Corpus) -> dict[str, Callable[[], Job]]:
    """Prediction with a user's own model and data; for a network, its two stages as well."""
    jobs: dict[str, Callable[[], Job]] = {
        "files to predictions": lambda: files_to_predictions(model, corpus),
        "one row at a time": lambda: one_at_a_time(model, corpus.take(range(min(len(corpus), 20)))),
    }
    if isinstance(model, NeuralClassifier):
        jobs["files to features"] = lambda: Job(partial(model.encode, corpus), len(corpus))
        jobs["features to predictions"] = lambda: features_to_predictions(model, model.encode(corpus))
    return jobs
