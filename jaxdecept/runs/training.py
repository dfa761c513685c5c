"""Training a classifier into a run folder, and loading it again."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.factory import make_classifier
from jaxdecept.config.reading import Config, ConfigSource, read_config
from jaxdecept.data import Corpus, Split, split_corpus, write_table
from jaxdecept.devices import is_first_host
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.runs import identity
from jaxdecept.runs.baselines import trivial_scores
from jaxdecept.runs.resuming import workplace
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.scoring import score_heads, usable_rows, write_predictions

log = logging.getLogger(__name__)

_FREE_AFTER_TRAINING = "features.backend", "train.precision", "train.parallel"


def train(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    skip_bad_audio: bool = False,
) -> Classifier:
    """Train, score the test part and save it all in the folder `out`.

    `config` is a preset's name, a TOML file, a table or a `Config`; `overrides` has dotted keys.
    The same call again resumes an unfinished run and loads a finished one. Other data or settings
    are refused. With `overwrite`, a new run replaces the old one once it has finished.
    """
    config = read_config(config, overrides)
    corpus, skipped = usable_rows(
        corpus, [*make_classifier(config).columns, "label"], skip_bad_audio=skip_bad_audio
    )
    split = split_corpus(corpus, config.split, config.seed)
    return train_on_split(config, corpus, split, out, overwrite=overwrite, skipped=skipped) or load(out)


def train_seeds(
    config: ConfigSource,
    corpus: Corpus,
    out: str | Path,
    seeds: int,
    *,
    overrides: Mapping[str, Any] | None = None,
    **flags: bool,
) -> list[Path]:
    """Train a run in `out`/seed-N for so many seeds, from the config's own on. `flags` are `train`'s."""
    config, out = read_config(config, overrides), Path(out).expanduser()
    if seeds < 1:
        raise ConfigError("Give --seeds a number above 0.")
    RunFolder(out).require_no_run()
    runs = {seed: out / f"seed-{seed}" for seed in range(config.seed, config.seed + seeds)}
    for seed, run in runs.items():
        log.info("Seed %d", seed)
        train(config, corpus, run, overrides={"seed": seed}, **flags)
    return list(runs.values())


def train_on_split(
    config: Config,
    corpus: Corpus,
    split: Split,
    out: str | Path,
    *,
    overwrite: bool = False,
    skipped: Mapping[str, str] | None = None,
    with_report: bool = True,
) -> Classifier | None:
    """The new classifier, or None if `out` already held this run, finished."""
    if config.split.train_on_validation:
        split = Split(
            np.union1d(split.train, split.validation), split.validation[:0], split.test, split.notes
        )
    model = make_classifier(config)
    rows = identity.describe_rows(corpus, split.names(len(corpus)), model.columns)
    with workplace(RunFolder(out), config, rows, corpus.source, overwrite=overwrite) as folder:
        if folder is None:
            return None
        if is_first_host():
            write_table(folder.splits, {"id": corpus.ids, "split": [row.split for row in rows]})
        heads, facts = _fit_and_predict(model, corpus, split, folder)
        if is_first_host():
            test = corpus.take(split.test)
            results = score_heads(test, heads) | {"data": corpus.source, "skipped": skipped or {}} | facts
            if with_report:
                results["baselines"] = trivial_scores(corpus, [split], with_audio="audio" in model.columns)
                folder.write_report(config.model.kind, results, test, heads["main"])
            model.save(folder.model)
            write_predictions(folder.predictions, test.ids, heads["main"])
            folder.finish(results, heads)
    return model


def load(run: str | Path, overrides: Mapping[str, Any] | None = None) -> Classifier:
    """The classifier of a finished run. No code in the folder is run, and no network is used.

    `overrides` may change how it computes, but not what it is.
    """
    if fixed := [key for key in overrides or () if key not in _FREE_AFTER_TRAINING]:
        raise ConfigError(
            f"'{fixed[0]}' is fixed by training. Only these can change: {', '.join(_FREE_AFTER_TRAINING)}."
        )
    folder = RunFolder(run)
    model = make_classifier(read_config(folder.read_config(), overrides))
    folder.require_model()
    with folder.reading():
        model.restore(folder.model)
    return model


def _fit_and_predict(
    model: Classifier, corpus: Corpus, split: Split, folder: RunFolder
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The test part's predictions, and what metrics.json says of how they came about."""
    notes = list(split.notes)
    if corpus.features and "audio" in model.columns:
        notes.append(
            f"The acoustic features are the {len(corpus.features.names)} columns of a table made elsewhere."
        )
    for note in notes:
        log.warning("%s", note)
    train, validation, test = map(corpus.take, (split.train, split.validation, split.test))
    sizes = {"train": len(train), "validation": len(validation), "test": len(test)}
    log.info("%s: %s", corpus.source, ", ".join(f"{count} {name} rows" for name, count in sizes.items()))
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
    seconds = time.perf_counter() - started
    return heads, {"rows": sizes, "notes": notes, "test_seconds": seconds, "training": training}
