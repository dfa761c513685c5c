"""Hide each part of speech, group of acoustic features and branch, and show what accuracy is left."""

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
    only = parser.add_argument_group("what to hide (default: all that the model has)")
    only.add_argument(
        "--tags", nargs="+", default=[], help="Penn Treebank tags; the paper's are CC CD DT NN VB"
    )
    only.add_argument(
        "--groups", nargs="+", default=[], help="of pitch, energy, spectrum, voice-quality, timing and other"
    )
    only.add_argument("--branches", action="store_true", help="each branch, or each member of a fusion")
    options.add_masking_options(parser)


def run(args: argparse.Namespace) -> None:
    corpus = options.read_data(args)
    flags = options.masking_flags(args) | {"branches": args.branches}
    flags["tags"] = " ".join(args.tags).replace(",", " ").split()
    flags["groups"] = [name for name in ",".join(args.groups).split(",") if name]
    configure_jax()
    print(format_analysis(jaxdecept.ablate(args.runs, corpus, args.out, **flags), args.out))
