"""Time the product, on built-in synthetic workloads or on a run and its data."""

import argparse
import json
import tempfile
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import ConfigError
from jaxdecept.settings import suggest

_SLOW = "bert", "10x"  # these take minutes on a CPU, so they run only by name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=Path, help="the folder of a finished run")
    parser.add_argument("--data", help=f"what the run predicts: {options.DATA_HELP}")
    parser.add_argument(
        "--rows", nargs="+", metavar="NAME", help="workloads to time, such as is09 train-bert"
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each")
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept import devices
    from jaxdecept.bench import jobs, timing, workloads
    from jaxdecept.runs.scoring import usable_rows

    if (args.run is None) != (args.data is None):
        raise ConfigError("Give both a run and --data, or neither.")
    configure_jax()
    with tempfile.TemporaryDirectory() as scratch:
        if args.run:
            model = jaxdecept.load(args.run)
            corpus, _ = usable_rows(
                options.read_data(args), model.columns, skip_bad_audio=args.skip_bad_audio
            )
            known, source = jobs.for_run(model, corpus), corpus.source
        else:
            known, source = jobs.built_in(workloads.Workloads(Path(scratch))), "synthetic workloads"
        names = args.rows or [name for name in known if not name.endswith(_SLOW)]
        if unknown := [name for name in names if name not in known]:
            raise ConfigError(f"Unknown row '{unknown[0]}'. {suggest(unknown[0], known)}")
        if not args.json:
            print(f"Timing {source} on {devices.describe()}")
        for name in names:
            job = known[name]()
            times = timing.measure(job.work)
            rate = job.count / times.median
            facts = {"row": name, "data": source, "unit": job.unit, "per_second": rate, **vars(times)}
            line = (
                f"{name:<24} {rate:>10,.1f} {job.unit}/s ±{times.spread:.0%}, first call {times.first:.2f} s"
            )
            print(json.dumps(facts) if args.json else line, flush=True)
