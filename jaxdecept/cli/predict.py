"""Give the probability of deception for each row of a corpus, or for one text or recording."""

import argparse
from pathlib import Path

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.errors import DataError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the folder of a finished run")
    parser.add_argument("data", nargs="?", help=options.DATA_HELP)
    parser.add_argument("--text", help="one text, in place of a corpus")
    parser.add_argument("--audio", type=Path, help="one recording, in place of a corpus")
    parser.add_argument("--out", type=Path, help="the CSV file to write (default: standard output)")
    options.add_settings(parser)
    options.add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept.experiments.scoring import usable_rows, write_predictions

    given = {"text": args.text, "audio": args.audio}
    if (args.data is None) == all(value is None for value in given.values()):
        raise DataError("Give either a corpus, or one example with --text, --audio or both.")
    if args.out:
        options.check_output(args)
    configure_jax()
    model = jaxdecept.load(args.run, dict(args.set))
    if args.data is not None:
        corpus = options.read_data(args)
    elif missing := [f"--{column}" for column in model.columns if given[column] is None]:
        raise DataError(f"This model reads {' and '.join(model.columns)}. Add {' and '.join(missing)}.")
    else:
        texts = None if args.text is None else (args.text,)
        clips = None if args.audio is None else (jaxdecept.Clip(args.audio),)
        corpus = jaxdecept.Corpus(texts=texts, clips=clips, source="the command line")
    corpus, _ = usable_rows(corpus, model.columns, skip_bad_audio=args.skip_bad_audio)
    write_predictions(args.out, corpus.ids, model.predict_proba(corpus))
