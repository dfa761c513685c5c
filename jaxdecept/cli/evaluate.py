"""Score a run on a labelled corpus, or several runs on several, without the rows that each learnt from."""

import argparse
import json
from pathlib import Path
from typing import Any

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import ConfigError
from jaxdecept.reports.terminal import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN DATA [options]\n       %(prog)s RUN... --data DATA... [--out DIR] [options]"
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a finished run")
    more = parser.add_argument(
        "more", nargs="+", default=[], metavar="DATA", help=f"{options.DATA_HELP}; with --data, further runs"
    )
    more.required = False  # nargs="*" would refuse an option between RUN and DATA
    parser.add_argument(
        "--data", dest="corpora", nargs="+", action="extend", metavar="DATA",
        help="the corpora of a matrix, in which each run is scored on each",
    )  # fmt: skip
    parser.add_argument("--out", type=Path, metavar="DIR", help="a folder for the matrix's table and figure")
    parser.add_argument("--include-seen", action="store_true", help="score training and validation rows too")
    parser.add_argument("--json", action="store_true", help="print JSON in the form of metrics.json")
    options.add_by(parser)
    options.add_settings(parser)
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    flags = {
        "by": args.by,
        "overrides": dict(args.set),
        "include_seen": args.include_seen,
        "skip_bad_audio": args.skip_bad_audio,
    }
    if args.corpora:
        _matrix(args, flags)
        return
    if len(args.more) != 1 or args.out:
        raise ConfigError(
            "Give one run and one corpus, as in: evaluate RUN DATA. "
            "For a matrix, name the corpora after --data: evaluate RUN... --data DATA... --out DIR"
        )
    args.data = args.more[0]
    corpus = options.read_data(args)
    configure_jax()
    results = jaxdecept.evaluate(args.run, corpus, **flags)
    print(json.dumps(results, indent=2) if args.json else format_scores(results))


def _matrix(args: argparse.Namespace, flags: dict[str, Any]) -> None:
    from jaxdecept.experiments.cross_corpus import FIGURE, TABLE
    from jaxdecept.reports.matrix import format_matrix

    configure_jax()
    runs = [args.run, *args.more]
    matrix = jaxdecept.evaluate_matrix(runs, args.corpora, args.out, **flags, **options.data_settings(args))
    where = "Add --out DIR for a CSV file and a figure."
    if args.out:
        where = f"The table is {args.out / TABLE}, and the figure {args.out / FIGURE}"
    print(json.dumps(matrix, indent=2) if args.json else f"{format_matrix(matrix)}\n{where}")
