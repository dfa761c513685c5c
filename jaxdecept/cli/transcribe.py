"""Fill the texts of a corpus from its audio with faster-whisper, and write a manifest."""

import argparse
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.files import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=options.DATA_HELP)
    parser.add_argument("--out", required=True, type=Path, help="the manifest to write, as CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier manifest")
    options.add_data_options(parser)
    options.add_whisper_options(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.runs.scoring import usable_rows

    check_outputs([args.out], [args.data, args.speakers])
    corpus, _ = usable_rows(options.read_data(args), ["audio"], skip_bad_audio=args.skip_bad_audio)
    filled = jaxdecept.transcribe(
        corpus, args.out, overwrite=args.overwrite, **options.whisper_settings(args)
    )
    print(f"Wrote {len(filled)} rows to {args.out}, with texts by {' and '.join(filled.transcribers)}.")
