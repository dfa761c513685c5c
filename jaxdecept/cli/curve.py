"""Plot the scores of one or more classifiers against the amount of training data."""

import argparse

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.wording import percent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    parser.add_argument(
        "--percents", nargs="+", type=int, default=range(10, 101, 10), help="default: 10 20 ... 100"
    )
    options.add_training_options(parser)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    flags = options.training_flags(args)
    configure_jax()
    for point in jaxdecept.curve(
        args.configs, corpus, args.out, percents=args.percents, overrides=dict(args.set), **flags
    ):
        print(
            f"{point['model']} on {point['percent']}% ({point['train_rows']} rows): "
            f"F1 {percent(point['f1'])}, UAR {percent(point['uar'])}"
        )
    print(f"The scores on {corpus.source} are in {args.out / 'curve.csv'} and {args.out / 'curve.png'}")
