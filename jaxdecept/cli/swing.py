"""Find the sentences or words without which a model gives the other answer."""

import argparse
from pathlib import Path
from typing import Literal

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.predict import read_example
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import DataError
from jaxdecept.reports.analysis_wording import effects
from jaxdecept.reports.terminal import format_analysis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the folder of a finished run that reads text")
    parser.add_argument("--text", help="one text, in place of --data; it needs no --out")
    parser.add_argument("--audio", type=Path, help="the recording of --text, for a model that also listens")
    parser.add_argument("--channel", type=int, help="of --audio; 1 is the left one (default: all, mixed)")
    parser.add_argument(
        "--unit", choices=["sentence", "word"],
        help="what is hidden (default: sentence, or word for a --text of one sentence)",
    )  # fmt: skip
    options.add_masking_options(parser, required=False)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.analysis import tagging
    from jaxdecept.analysis.analysed_runs import columns_of, require_text

    if (args.data is None) == (args.text is None):
        raise DataError("Give either a corpus with --data, or one text with --text.")
    unit: Literal["sentence", "word"] = args.unit or "sentence"
    if args.text is not None:
        require_text(args.run)
        corpus = read_example(args, columns_of(args.run))
        if args.unit is None and len(tagging.sentences(args.text)) < 2:
            unit = "word"
    elif args.out is None or args.audio or args.channel:
        raise DataError("--data needs a folder as --out, and takes its recordings from its audio column.")
    else:
        corpus = options.read_data(args)
    configure_jax()
    results = jaxdecept.swing(args.run, corpus, args.out, unit=unit, **options.masking_flags(args))
    if args.text is not None:
        print("\n".join(effects(results)))
    print(format_analysis(results, args.out) if args.out else "\n".join(results["summary"]))
