"""Cut recordings into inter-pausal units, with their words and key-press labels, and write a manifest."""

import argparse
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.reports.terminal import format_units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", type=Path, help="a recording, or a folder of them")
    parser.add_argument("--out", required=True, type=Path, help="the manifest to write, as CSV")
    parser.add_argument("--keypresses", type=Path, help="a table of time and key; for a folder, a folder")
    parser.add_argument(
        "--speaker", help="the speaker of all units (default: in a folder, each file's or subfolder's name)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the manifest and its TextGrids")
    options.add_reading_options(parser)
    options.add_unit_options(parser)


def run(args: argparse.Namespace) -> None:
    names = (
        "textgrid",
        "transcript",
        "keypresses",
        "deceptive",
        "truthful",
        "encoding",
        "speaker",
        "overwrite",
    )
    given = {name: getattr(args, name) for name in names}
    print(format_units(jaxdecept.segment(args.audio, args.out, **given, **options.unit_settings(args))))
