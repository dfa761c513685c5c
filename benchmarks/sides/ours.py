"""jaxdecept. It goes first, and leaves its inputs and weights for the peers."""

import dataclasses
import json
import sys
from functools import partial
from typing import Any

import numpy as np

import jaxdecept
from benchmarks.case import Case, Way
from benchmarks.sides.cold_start import last_probability
from jaxdecept.batch import Sequences, flat
from jaxdecept.bench import jobs
from jaxdecept.bench.job import Job
from jaxdecept.bench.workloads import Workloads


def on_all_devices(case: Case) -> dict[str, Way]:
    job = _job(case)
    _export(case, job, job.model.config if job.model else None)
    return {"": Way(job.work, job.outputs)}


def on_one_device(case: Case) -> dict[str, Way]:
    return {"": Way(_job(case, devices=1).work)}


def cold_start(case: Case) -> dict[str, Way]:
    job = _job(case)
    assert job.model and job.corpus
    run, one = case.folder / "run", job.corpus.take([0])
    overrides = {"train.epochs": 1, "split.validation": 0, "split.by": "random"}
    model = jaxdecept.train(job.model.config, job.corpus, run, overrides=overrides, overwrite=True)
    _export(case, jobs.files_to_predictions(model, one), job.model.config)
    command = [sys.executable, "-m", "jaxdecept", "predict", str(run)]
    return {
        "": Way(
            partial(
                last_probability, [*command, "--text", *case.facts["texts"], "--audio", *case.facts["paths"]]
            )
        )
    }


def _job(case: Case, devices: int | None = None) -> Job:
    return jobs.built_in(Workloads(case.folder.parent, case.scale, case.tiny, devices))[case.job]()


def _export(case: Case, job: Job, config: jaxdecept.Config | None) -> None:
    facts: dict[str, Any] = {"count": job.count, "unit": job.unit, "flops": None, "variants": job.variants}
    arrays: dict[str, Any] = {"batches": job.batches}
    if job.corpus:
        facts |= {"texts": job.corpus.texts, "paths": [str(clip.path) for clip in job.corpus.clips or ()]}
    if config:
        job.model.store(case.folder / "model")
        facts["config"] = dataclasses.asdict(config)
    if job.model and (examples := job.examples):
        arrays |= {"labels": examples.labels, "lengths": examples.lengths}
        for values in examples.inputs.values():
            if isinstance(values, Sequences):
                arrays["values"] = values.values[1:]
            else:
                arrays["acoustic"] = values
        facts["flops"] = _forward_flops(flat(job.model.variables), examples.lengths) * (
            3 if case.is_training else 1
        )
    (case.folder / "facts.json").write_text(json.dumps(facts))
    kept: dict[str, Any] = {name: x for name, x in arrays.items() if x is not None}
    np.savez(case.folder / "arrays.npz", **kept)


def _forward_flops(weights: dict[str, Any], lengths: np.ndarray) -> float:
    """The matrix products that the model's definition asks for, over real rows and steps alone."""
    flops = 0.0
    for path, x in weights.items():
        if path.endswith(("kernel", "recurrent")):
            once_per_row = "/mlp/" in path or "head/" in path
            flops += 2.0 * x.size * (len(lengths) if once_per_row else int(lengths.sum()))
        if path.endswith("qkv/kernel"):
            flops += 4.0 * len(x) * int(np.square(lengths).sum())
    return flops
