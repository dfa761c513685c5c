"""Store a corpus as a TensorFlow Datasets data set, which tfds:NAME then reads."""

import argparse

from jaxdecept.cli import options
from jaxdecept.errors import DataError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=options.DATA_HELP)
    parser.add_argument("--name", required=True, help="the data set's name, in TFDS_DATA_DIR")
    options.add_data_options(parser, can_skip=False)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.data.tfds_builders import ManifestBuilder, prepare

    builder = ManifestBuilder(options.read_data(args), args.name)
    if builder.is_prepared():
        raise DataError(f"{builder.data_dir} exists. Give another --name, or delete that folder.")
    prepare(builder)
    print(f"Wrote {len(builder.corpus)} rows to {builder.data_dir}. Read them as tfds:{args.name}")
