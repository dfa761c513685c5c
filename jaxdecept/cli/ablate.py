"""Mask each part of speech in turn, and as many words at random, and show what accuracy is left."""

import argparse
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.reports.terminal import format_analysis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="run", help="a run, a folder of runs or a cross-validation"
    )
    parser.add_argument(
        "--tags", nargs="+", help="Penn Treebank tags (default: all; the paper's: CC CD DT NN VB)"
    )
    options.add_masking_options(parser)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    flags = options.masking_flags(args)
    if args.tags:
        flags["tags"] = " ".join(args.tags).replace(",", " ").split()
    configure_jax()
    print(format_analysis(jaxdecept.ablate(args.runs, corpus, args.out, **flags), args.out))
