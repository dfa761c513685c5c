"""Give the probability of deception for each row of a corpus, one example, or each unit of a recording."""

import argparse
import io
import sys
from collections.abc import Collection
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options, outputs
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import DataError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the folder of a finished run")
    parser.add_argument("data", nargs="?", help=options.DATA_HELP)
    parser.add_argument("--text", help="one text, in place of a corpus")
    parser.add_argument("--audio", type=Path, help="one recording, in place of a corpus")
    parser.add_argument("--segment", action="store_true", help="score each inter-pausal unit of --audio")
    parser.add_argument("--out", type=Path, help="the CSV file to write (default: standard output)")
    options.add_by(parser)
    options.add_settings(parser)
    options.add_data_options(parser)
    options.add_unit_options(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.data import write_table

    _check_arguments(args)
    configure_jax()
    model = jaxdecept.load(args.run, dict(args.set))
    read = _units if args.segment else read_example
    corpus = read(args, model.columns) if args.data is None else options.read_data(args)
    table = jaxdecept.predict(
        model, corpus, by=args.by, with_times=args.segment, skip_bad_audio=args.skip_bad_audio
    )
    if args.out is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # as in a file, so no id changes
    write_table(args.out, table)


def _check_arguments(args: argparse.Namespace) -> None:
    if (args.data is None) == (args.text is None and args.audio is None):
        raise DataError("Give either a corpus, or one example with --text, --audio or both.")
    if args.segment and (args.audio is None or args.text is not None):
        raise DataError("--segment takes a recording as --audio, and no --text.")
    if not args.segment and (
        args.textgrid or args.transcript or options.unit_settings(args).keys() - {"channel"}
    ):
        raise DataError("These options are about the units of a recording. Add --segment.")
    if args.channel is not None and args.audio is None:
        raise DataError("--channel goes with --audio. In a manifest, add the column audio_channel.")
    if args.data is None and args.features:
        raise DataError(
            "--features goes with a manifest. To score a table of features, give it as the corpus."
        )
    if args.out:
        outputs.check_predictions(args)


def read_example(args: argparse.Namespace, columns: Collection[str]) -> "jaxdecept.Corpus":
    """The one row that --text, --audio and --channel give, for a model that reads these columns."""
    if others := [column for column in columns if column not in ("text", "audio")]:
        raise DataError(
            f"This model reads the column '{others[0]}'. Give it a table in place of one example."
        )
    if missing := [f"--{column}" for column in columns if getattr(args, column) is None]:
        raise DataError(f"This model reads {' and '.join(columns)}. Add {' and '.join(missing)}.")
    texts = None if args.text is None else (args.text,)
    clips = None if args.audio is None else (jaxdecept.Clip(args.audio, channel=args.channel),)
    return jaxdecept.Corpus(texts=texts, clips=clips, source="the command line")


def _units(args: argparse.Namespace, columns: Collection[str]) -> "jaxdecept.Corpus":
    from jaxdecept.data.segmenting.segmentation import UnitSettings, units_as_corpus

    settings = UnitSettings(encoding=args.encoding, **options.unit_settings(args))
    corpus = units_as_corpus(args.audio, args.textgrid, settings, args.transcript)
    if "text" in columns and corpus.texts is None:
        raise DataError(
            "This model reads text. Add --transcribe, --transcript, or --textgrid with a tier of words."
        )
    return corpus
