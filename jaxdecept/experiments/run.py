"""Training a classifier into a run folder, and loading it again."""

import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from jaxdecept.classifiers.config import Config, ConfigSource, read_config
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.devices import first_hosts_choice, is_first_host, wait_for_hosts
from jaxdecept.errors import DataError, RunError
from jaxdecept.experiments import identity
from jaxdecept.experiments.run_folder import Row, RunFolder
from jaxdecept.experiments.scoring import score_heads, usable_rows, write_predictions

log = logging.getLogger(__name__)


def train(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> NeuralClassifier:
    """Train, score the test part and save it all in the folder `out`.

    `config` is a preset's name, a TOML file, a table or a `Config`; `overrides` has dotted keys.
    The same call again resumes an unfinished run and loads a finished one. Other data or settings
    are refused. With `overwrite`, a new run replaces the old one once it has finished.
    """
    config = read_config(config, overrides)
    model, folder = NeuralClassifier(config), RunFolder(out)
    corpus.require(*model.columns, "label", purpose="training this model")
    corpus, skipped = usable_rows(corpus, model.columns, skip_bad_audio=skip_bad_audio)
    split = split_corpus(corpus, config.split, config.seed)
    rows = identity.describe_rows(corpus, split, model.columns)
    with folder.claimed() if is_first_host() else nullcontext():
        if folder.has_training and not overwrite:
            _require_same(folder, config, rows)
            if folder.is_finished:
                log.info("%s is already finished. Add --overwrite to train it again.", folder.path)
                return load(out)
        replacing = first_hosts_choice(folder.has_training and not _can_resume(folder, config, rows))
        work = folder.replacement() if replacing else folder
        if is_first_host() and not _can_resume(work, config, rows):
            work.start(config, rows, corpus.source)
            write_table(work.splits, {"id": corpus.ids, "split": [row.split for row in rows]})
        wait_for_hosts()
        _fit_and_score(model, corpus, split, work, {"data": corpus.source, "skipped": skipped})
        if replacing and is_first_host():
            folder.take_over(work)
        wait_for_hosts()
    return model


def load(run: str | Path) -> NeuralClassifier:
    """The classifier of a finished run. No code in the folder is run, and no network is used."""
    folder = RunFolder(run)
    model = NeuralClassifier(folder.read_config())
    if not folder.is_finished:
        raise RunError(f"{folder.path} has not finished training. Run the same train command to resume it.")
    with folder.reading():
        model.restore(folder.model)
    return model


def _changes(folder: RunFolder, config: Config, rows: list[Row]) -> list[str]:
    changes = identity.config_changes(folder.read_config(), config)
    return changes or identity.data_changes(folder.read_rows(), rows)


def _can_resume(folder: RunFolder, config: Config, rows: list[Row]) -> bool:
    with suppress(RunError):
        return folder.has_training and not folder.is_finished and not _changes(folder, config, rows)
    return False


def _require_same(folder: RunFolder, config: Config, rows: list[Row]) -> None:
    if changes := _changes(folder, config, rows):
        state = "a finished" if folder.is_finished else "an unfinished"
        raise RunError(
            f"{folder.path} holds {state} run with other data or settings: {'; '.join(changes)}. "
            "Undo that, give --out another folder, or add --overwrite to replace the run."
        )


def _fit_and_score(
    model: Classifier, corpus: Corpus, split: Split, folder: RunFolder, facts: dict[str, Any]
) -> None:
    for note in split.notes:
        log.warning("%s", note)
    sizes = {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)}
    log.info("%s: %s", corpus.source, ", ".join(f"{count} {name} rows" for name, count in sizes.items()))
    train, validation, test = map(corpus.take, (split.train, split.validation, split.test))
    try:
        if "audio" in model.columns:
            test.check_audio(decode=True)  # now, and not after the training
        training = model.fit(train, validation, scratch=folder.checkpoints)
    except DataError:
        if "audio" in model.columns:
            corpus.check_audio(decode=True)  # names the damaged files of all parts at once, with their rows
        raise
    started = time.perf_counter()
    heads = model.predict_heads(test)
    facts = facts | {"rows": sizes, "notes": split.notes, "test_seconds": time.perf_counter() - started}
    if is_first_host():
        model.save(folder.model)
        write_predictions(folder.predictions, test, heads["main"])
        folder.finish(score_heads(test, heads) | facts | {"training": training})
