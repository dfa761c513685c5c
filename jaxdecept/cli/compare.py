"""Show runs side by side, with paired tests; or train and show the eight models of Mendels et al."""

import argparse
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import ConfigError
from jaxdecept.reports.comparison import format_comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="*", type=Path, metavar="DIR", help="finished runs or cross-validations"
    )
    parser.add_argument("--format", choices=["text", "markdown", "latex"], default="text")
    parser.add_argument(
        "--table-4", action="store_true", help="first train the paper's eight models into --out"
    )
    options.add_training_options(parser, required=False)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.experiments.comparison import train_table_4

    if bool(args.data and args.out) != args.table_4 or not (args.runs or args.table_4):
        raise ConfigError("Give the folders of runs, or --table-4 with --data and --out.")
    trained: list[Path] = []
    if args.table_4:
        corpus = options.read_data(args)
        configure_jax()
        trained = train_table_4(corpus, args.out, overrides=dict(args.set), **options.training_flags(args))
    print(format_comparison(jaxdecept.compare(trained + args.runs), args.format))
