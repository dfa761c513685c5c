"""Find the sentences whose masking turns a right answer wrong."""

import argparse

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.terminal import format_analysis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the folder of a finished run that reads text")
    options.add_masking_options(parser)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    configure_jax()
    print(
        format_analysis(jaxdecept.swing(args.run, corpus, args.out, **options.masking_flags(args)), args.out)
    )
