"""Time the product, on built-in synthetic workloads or on a run and its data; or check a new device."""

import argparse
import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax, quiet
from jaxdecept.errors import ConfigError, JaxdeceptError
from jaxdecept.settings import suggest

_SLOW = "bert", "10x"  # these take minutes on a CPU, so they run only by name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=Path, help="the folder of a finished run")
    parser.add_argument("--data", help=f"what the run predicts: {options.DATA_HELP}")
    parser.add_argument(
        "--rows", nargs="+", metavar="NAME", help="workloads to time, such as is09 train-bert"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="time nothing, and check that features and models agree with the CPU's",
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each")
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.check and (args.run or args.data):
        raise ConfigError("--check makes its own synthetic data. Leave out the run and --data.")
    if (args.run is None) != (args.data is None):
        raise ConfigError("Give both a run and --data, or neither.")
    configure_jax()
    from jaxdecept.bench import machine

    with tempfile.TemporaryDirectory() as scratch:
        if args.check:
            _check(args, Path(scratch), machine.describe())
        else:
            _time(args, Path(scratch), machine.describe())


def _time(args: argparse.Namespace, scratch: Path, machine: dict[str, Any]) -> None:
    from jaxdecept.bench import jobs, timing, workloads
    from jaxdecept.runs.scoring import usable_rows

    if args.run:
        model = jaxdecept.load(args.run)
        corpus, _ = usable_rows(options.read_data(args), model.columns, skip_bad_audio=args.skip_bad_audio)
        known = jobs.for_run(model, corpus)
        source = corpus.source
    else:
        known = jobs.built_in(workloads.Workloads(scratch))
        source = "synthetic workloads"
    names = args.rows or [name for name in known if not name.endswith(_SLOW)]
    _require_known(names, known)
    if not args.json:
        print(f"Timing {source} on {machine['devices']}, with {machine['processor']}")
    for name in names:
        job = known[name]()
        times = timing.measure(job.work)
        rate = job.count / times.median
        facts = {"row": name, "data": source, "unit": job.unit, "per_second": rate, **vars(times)}
        line = f"{name:<24} {rate:>10,.1f} {job.unit}/s ±{times.spread:.0%}, first call {times.first:.2f} s"
        print(json.dumps(facts | {"machine": machine}) if args.json else line, flush=True)


def _check(args: argparse.Namespace, scratch: Path, machine: dict[str, Any]) -> None:
    from jaxdecept.bench import agreement

    known = agreement.names()
    names = list(dict.fromkeys(args.rows or known))
    _require_known(names, known)
    if not args.json:
        print(f"Checking {machine['devices']} against the CPU, on synthetic data")
        if not machine["accelerator"]:
            print("JAX sees no accelerator, so this compares the CPU with itself.")
    failed = []
    with quiet("jaxdecept.engine", "jaxdecept.classifiers", "jaxdecept.runs"):
        for check in agreement.check(names, scratch):
            line = f"{check.check:<14} {'agrees' if check.agrees else 'FAILS':<7} {check.finding}"
            print(json.dumps(vars(check) | {"machine": machine}) if args.json else line, flush=True)
            if not check.agrees:
                failed.append(check.check)
    if failed:
        raise JaxdeceptError(
            f"These do not agree with the CPU: {', '.join(failed)}. Set JAX_PLATFORMS=cpu to run them there."
        )


def _require_known(names: list[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"Unknown row '{name}'. {suggest(name, known)}")
