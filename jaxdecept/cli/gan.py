"""Train a BERT GAN for each class, starting from a bert run, and analyse its samples."""

import argparse

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.terminal import format_analysis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the folder of a finished bert run")
    options.add_training_options(parser, example="gan.steps=100", can_skip=False)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    configure_jax()
    results = jaxdecept.gan(args.run, corpus, args.out, overrides=dict(args.set), overwrite=args.overwrite)
    print(format_analysis(results, args.out))
