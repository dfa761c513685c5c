"""A GAN for each class from a BERT run, and what its samples show."""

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
from jaxdecept.analysis import tag_counts, tagging
from jaxdecept.analysis.adversarial.adversaries import Adversaries, GanSettings, Pair
from jaxdecept.analysis.adversarial.generator import Generator
from jaxdecept.analysis.folder import Findings, cached_analysis
from jaxdecept.batch import flat
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.data import Corpus, CorpusSource, read_corpus
from jaxdecept.data.corpus import MAX_TEXT_CHARACTERS
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.engine.checkpoint import Checkpoints
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.files import write_arrays, write_text
from jaxdecept.inputs.text import Pieces
from jaxdecept.nn.pretrained.bert_weights import load_bert
from jaxdecept.reports import analysis_figures, analysis_wording
from jaxdecept.runs import rules
from jaxdecept.runs.run_folder import RunFolder
from jaxdecept.runs.training import load
from jaxdecept.settings import build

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
    settings = build(
        GanSettings, own | ({"seed": given.pop("seed")} if "seed" in given else {}), prefix="gan."
    )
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
    adversaries = Adversaries(generator, judge.module, judge.devices, settings)
    first = Pair(pretrained, jax.device_get(judge.variables["params"]))

    def find(scratch: Path) -> Findings:
        samples, history = [], []
        for label, name in enumerate(CLASSES):
            if not (record := scratch / f"{name}.json").exists():
                log.info("The %s GAN, on crops of %d training rows", name, len(texts[label]))
                checkpoints = Checkpoints(scratch / name, seconds=settings.checkpoint_seconds)
                last, progress = adversaries.train(first, label, texts[label], checkpoints)
                write_arrays(scratch, flat({"params": last.generator}), f"{name}-generator")
                stages = {"before": first, "after": last}
                drawn = [
                    x
                    for pair in stages.items()
                    for x in _sample_lines(adversaries, judge, stream, label, *pair)
                ]
                write_text(record, json.dumps([drawn, progress.history]))
                shutil.rmtree(scratch / name, ignore_errors=True)
            with rules.reading(scratch.parent, "analysis"):
                drawn, steps = json.loads(record.read_bytes())
            samples += drawn
            history += [{"label": name, "step": step} | line for step, line in enumerate(steps, start=1)]
        return dataclasses.replace(
            _findings(samples, history, corpus.source), files=list(scratch.glob("[!.]*.safetensors"))
        )

    rows = files.fingerprint([[ids.tolist() for ids in own] for own in texts])
    question = {
        "run": RunFolder(run).fingerprint(),
        "rows": rows,
        "gan": dataclasses.asdict(settings),
    } | given
    return cached_analysis("gan", out, question, find, overwrite=overwrite)


def pretrained_generator(
    judge: NeuralClassifier, stream: Pieces, settings: GanSettings
) -> tuple[Generator, Any]:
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
    return generator, jax.device_get(variables["params"])


def _training_pieces(run: RunFolder, corpus: Corpus, stream: Pieces, length: int) -> list[list[np.ndarray]]:
    """For each class, the ids of the run's training rows that are long enough for a crop."""
    corpus.require("text", "label", purpose="a GAN")
    trained = {(row.id, row.text) for row in run.read_rows() if row.split == "train"}
    rows = corpus.take([key in trained for key in zip(corpus.ids, corpus.fingerprints("text"), strict=True)])
    if not len(rows):
        raise DataError(
            f"{corpus.source} has none of the training rows of {run.path}. Give the run's own data."
        )
    encoded = stream.pieces.encode(rows.texts or (), max_length=4 * MAX_TEXT_CHARACTERS, truncate=True)
    classes: list[list[np.ndarray]] = [[], []]
    for (framed,), label in zip(encoded.windows, np.asarray(rows.labels), strict=True):
        if len(framed) - 2 >= length:
            classes[label].append(framed[1:-1])
    for name, own in zip(CLASSES, classes, strict=True):
        if not own:
            raise DataError(
                f"No {name} training row of {corpus.source} has {length} word pieces. Lower gan.length."
            )
    return classes


def _sample_lines(
    adversaries: Adversaries,
    judge: NeuralClassifier,
    stream: Pieces,
    label: int,
    stage: str,
    params: Pair,
) -> list[dict[str, Any]]:
    ids, p_real = adversaries.sample(params, label)
    texts = list(map(stream.pieces.decode, ids.tolist()))
    judged = judge.predict_proba(Corpus(texts=texts))
    return [
        {"label": CLASSES[label], "text": text, "source": "synthetic", "stage": stage}
        | {"p_real": real, "fooled": int(real > 0.5), "judge_p_deceptive": p, "judged": CLASSES[guess]}
        for text, real, p, guess in zip(
            texts, p_real.tolist(), judged.tolist(), metrics.decide(judged), strict=True
        )
    ]


def _findings(samples: list[dict[str, Any]], history: list[dict[str, Any]], source: str) -> Findings:
    groups = []
    for stage, name in dict.fromkeys((line["stage"], line["label"]) for line in samples):
        own = [line for line in samples if (line["stage"], line["label"]) == (stage, name)]
        groups.append(
            {
                "stage": stage,
                "label": name,
                "samples": len(own),
                "fooled": sum(line["fooled"] for line in own),
            }
            | {"judged_as_label": sum(line["judged"] == name for line in own)}
        )
    after = [line for line in samples if line["stage"] == "after"]
    counts, labels = (
        tag_counts.count_tags([x["text"] for x in after]),
        np.array([CLASSES.index(x["label"]) for x in after]),
    )
    results: dict[str, Any] = {"data": source, "samples": groups, "variation": {}}
    tags, figures = [], {"losses": analysis_figures.gan_losses(history)}
    for name, chosen in (
        ("fooling", np.flatnonzero([x["fooled"] for x in after])),
        ("all", np.arange(len(after))),
    ):
        lines = tag_counts.tag_lines(counts[chosen], labels[chosen])
        tags += [{"among": name} | line for line in lines]
        figures |= analysis_figures.tags(lines, f"{name}-tag", f"Synthetic samples after training: {name}")
        results["variation"][name] = tag_counts.variation(counts[chosen], labels[chosen], chosen)
    results["summary"] = analysis_wording.gan(results)
    tables = {"samples": samples, "judge": groups, "tags": tags, "losses": history}
    return Findings(
        results, {name: as_columns(lines) for name, lines in tables.items()}, figures, {"samples": samples}
    )
