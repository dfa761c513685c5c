"""Cross-validate a classifier, and score its pooled out-of-fold predictions."""

import argparse

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.terminal import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "--folds",
        help="a number of speaker-grouped folds, official, or leave-one-speaker-out "
        "(default: the data's fold column, or else 5)",
    )
    parser.add_argument("--seeds", type=int, help="repeat it all with this many seeds")
    options.add_by(parser)
    options.add_training_options(parser)


def run(args: argparse.Namespace) -> None:
    given = {"folds": args.folds, "seeds": args.seeds}
    chosen = dict(
        options.setting(f"crossval.{key}={value}") for key, value in given.items() if value is not None
    )
    config = jaxdecept.read_config(args.config, dict(args.set) | chosen)
    corpus = options.read_data(args)
    configure_jax()
    results = jaxdecept.crossval(config, corpus, args.out, by=args.by, **options.training_flags(args))
    print(format_scores(results), f"The report is {args.out / 'report.html'}", sep="\n")
