"""Compute the acoustic features of a corpus and write them to a file."""

import argparse
from pathlib import Path

from jaxdecept.cli import options, outputs
from jaxdecept.cli.runtime import configure_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=options.DATA_HELP)
    parser.add_argument(
        "--kind",
        default="is09",
        help="a set such as is09 (the default), is13, egemapsv02 or mfcc",
    )
    parser.add_argument("--out", required=True, type=Path, help="a .csv, .parquet, .npz or .npy file")
    parser.add_argument(
        "--backend", choices=["jax", "reference"], help="default: jax for the kinds that it computes"
    )
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the feature cache")
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept import features
    from jaxdecept.features.export import check_format, write_features
    from jaxdecept.runs.scoring import usable_rows

    kind = args.kind.lower()
    outputs.check_features(args)
    check_format(args.out, kind)
    names = features.feature_names(kind)
    corpus, _ = usable_rows(options.read_data(args), ["audio"], skip_bad_audio=args.skip_bad_audio)
    configure_jax()
    values = features.extract(
        corpus.recordings("this command"), kind, backend=args.backend, cache=not args.no_cache, progress=True
    )
    write_features(args.out, corpus.ids, names, values)
    print(f"Wrote {len(names)} {kind} features of {len(corpus)} rows to {args.out}")
