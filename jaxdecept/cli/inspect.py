"""Show a corpus's rows, labels, speakers, lengths and problems."""

import argparse
import json

from jaxdecept.cli import options
from jaxdecept.reports.terminal import format_description


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=options.DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_data_options(parser, can_skip=False)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.data import describe

    facts = describe(options.read_data(args))
    print(json.dumps(facts, indent=2) if args.json else format_description(facts))
