"""Score a run on a labelled corpus, leaving out the rows that it learnt from."""

import argparse
import json
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.terminal import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the folder of a finished run")
    parser.add_argument("data", help=options.DATA_HELP)
    parser.add_argument("--include-seen", action="store_true", help="score training and validation rows too")
    parser.add_argument("--json", action="store_true", help="print JSON in the form of metrics.json")
    options.add_by(parser)
    options.add_settings(parser)
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    configure_jax()
    results = jaxdecept.evaluate(
        args.run,
        corpus,
        by=args.by,
        overrides=dict(args.set),
        include_seen=args.include_seen,
        skip_bad_audio=args.skip_bad_audio,
    )
    print(json.dumps(results, indent=2) if args.json else format_scores(results))
