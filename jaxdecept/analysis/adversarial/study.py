"""A GAN for each class from a BERT run."""

import dataclasses
import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdecept import files, metrics
from jaxdecept.analysis import tagging
from jaxdecept.analysis.adversarial.adversaries import Adversaries, Pair
from jaxdecept.analysis.adversarial.findings import Line, findings, pieces_of
from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.analysis.adversarial.settings import PAPER_RECIPE, GanSettings
from jaxdecept.analysis.folder import Findings, cached_analysis, stored_question
from jaxdecept.batch import Weights, flat
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.inputs.text import Pieces
from jaxdecept.nn.pretrained.bert_weights import load_bert
from jaxdecept.runs import rules
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.training import load

log = logging.getLogger(__name__)


def gan(
    run: str | Path,
    corpus: CorpusSource,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a GAN on the run's training rows of each class, write a report, and give the results.

    `overrides` has keys such as "gan.steps", and those of `load`. The same call resumes.

    `corpus` is the run's own data, `out` a folder, and `overwrite` lets it replace other results there.
    Raises `ConfigError` if `run` is no bert run, and `DataError` if the data lacks its training rows.
    """
    given = dict(overrides or {})
    own = {key.removeprefix("gan."): given.pop(key) for key in list(given) if key.startswith("gan.")}
    if "seed" in given:
        own["seed"] = given.pop("seed")
    # Release 90a95f0 had only the paper's recipe. The commands that made its folders still open them.
    stored = None if overwrite else stored_question("gan", out)
    predates_recipes = stored is not None and ("recipe" not in stored["gan"] or "predates_recipes" in stored)
    if predates_recipes and "recipe" not in own:
        log.info("%s was begun with the paper's recipe, and keeps it. A new folder gets today's.", out)
        own["recipe"] = "paper"
    settings = GanSettings.of(own)
    judge = load(run, given)
    stream = judge.streams.get("branch") if isinstance(judge, NeuralClassifier) else None
    if not (isinstance(judge, NeuralClassifier) and isinstance(stream, Pieces)):
        raise ConfigError(
            f"A GAN starts from a bert run, and {run} is {RunFolder(run).read_config().model.kind}."
        )
    generator, pretrained = pretrained_generator(judge, stream, settings)
    corpus = read_corpus(corpus, like=RunFolder(run).read_reading())
    texts = _training_pieces(RunFolder(run), corpus, stream, settings.length)
    tagging.check_data()
    if settings.vocabulary == "corpus":
        generator = generator.limited_to(np.concatenate([*texts[0], *texts[1]]))
    adversaries = Adversaries(generator, judge.module, judge.devices, settings)
    first = Pair(generator.own_weights(pretrained), flat(jax.device_get(judge.variables)))

    def train_class(label: int, scratch: Path) -> tuple[list[Line], list[Line]]:
        """The samples from before and after training, and each step's measures."""
        name = CLASSES[label]
        log.info("The %s GAN, on crops of %d training rows", name, len(texts[label]))
        checkpoints = Checkpoints(scratch / name, seconds=settings.checkpoint_seconds)
        last, progress = adversaries.train(first, label, texts[label], checkpoints)
        files.write_arrays(scratch, generator.whole_weights(last.generator, pretrained), f"{name}-generator")
        lines = _judged(judge, stream, name, "before", *adversaries.sample(first, label))
        lines += _judged(judge, stream, name, "after", *adversaries.sample(last, label))
        return lines, progress.history

    def find(scratch: Path) -> Findings:
        samples = []
        history = []
        for label, name in enumerate(CLASSES):
            record = scratch / f"{name}.json"
            if not record.exists():
                files.write_text(record, json.dumps(train_class(label, scratch)))
                shutil.rmtree(scratch / name, ignore_errors=True)
            with rules.reading(scratch.parent, "analysis"):
                drawn, steps = json.loads(record.read_bytes())
            samples += drawn
            history += [{"label": name, "step": step} | line for step, line in enumerate(steps, start=1)]
        found = findings(samples, history, corpus.source, stream.pieces, [*texts[0], *texts[1]])
        return dataclasses.replace(found, files=list(scratch.glob("[!.]*.safetensors")))

    question = {
        "run": RunFolder(run).fingerprint(),
        "rows": files.fingerprint([[ids.tolist() for ids in rows] for rows in texts]),
        "gan": dataclasses.asdict(settings),
        **given,
    }
    if predates_recipes:
        question["predates_recipes"] = True
    assumed = {f"gan.{key}": value for key, value in PAPER_RECIPE.items()}
    return cached_analysis("gan", out, question, find, overwrite=overwrite, assumed=assumed)


def pretrained_generator(
    judge: NeuralClassifier, stream: Pieces, settings: GanSettings
) -> tuple[Generator, Weights]:
    """The pretrained encoder that the run began with, and its weights."""
    encoder, variables = load_bert(stream.encoder, dtype=judge.compute.dtype)
    encoder = encoder.clone(allow_fused_attention=judge.compute.fused_attention)
    if "mlm_head" not in variables["params"]:
        raise ConfigError(
            f"The encoder '{stream.encoder}' has no masked-LM head, so it cannot generate text. "
            "Train the run on one that has, such as google-bert/bert-base-uncased."
        )
    if encoder.config != stream.config:
        raise ConfigError(
            f"The encoder '{stream.encoder}' has changed shape since the run was trained on it."
        )
    if settings.length > (most := encoder.config.max_length - 3):
        raise ConfigError(f"gan.length is past the limit of '{stream.encoder}'. Set it to {most} or less.")
    generator = Generator.over(encoder, stream.pieces, length=settings.length, top_k=settings.top_k)
    return generator, flat(jax.device_get(variables))


def _training_pieces(run: RunFolder, corpus: Corpus, stream: Pieces, length: int) -> list[list[np.ndarray]]:
    """For each class, the ids of the run's training rows that are long enough for a crop."""
    corpus.require("text", "label", purpose="a GAN")
    trained = {(row.id, row.text) for row in run.read_rows() if row.split == "train"}
    rows = corpus.take([key in trained for key in zip(corpus.ids, corpus.fingerprints("text"), strict=True)])
    if not len(rows):
        raise DataError(
            f"{corpus.source} has none of the training rows of {run.path}. Give the run's own data."
        )
    classes: list[list[np.ndarray]] = [[], []]
    for ids, label in zip(pieces_of(rows.texts or (), stream.pieces), np.asarray(rows.labels), strict=True):
        if len(ids) >= length:
            classes[label].append(ids)
    for name, own in zip(CLASSES, classes, strict=True):
        if not own:
            raise DataError(
                f"No {name} training row of {corpus.source} has {length} word pieces. Lower gan.length."
            )
    return classes


def _judged(
    judge: NeuralClassifier, stream: Pieces, label: str, stage: str, ids: np.ndarray, p_real: np.ndarray
) -> list[Line]:
    """A line for every sample that was drawn. The judge reads them as text, and chooses none."""
    texts = list(map(stream.pieces.decode, ids.tolist()))
    judged = judge.predict_proba(Corpus(texts=texts))
    return [
        {"label": label, "text": text, "source": "synthetic", "stage": stage}
        | {"p_real": real, "fooled": int(real > 0.5), "judge_p_deceptive": p, "judged": CLASSES[guess]}
        for text, real, p, guess in zip(
            texts, p_real.tolist(), judged.tolist(), metrics.decide(judged), strict=True
        )
    ]
