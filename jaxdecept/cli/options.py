"""Options that several commands share."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import jaxdecept
from jaxdecept.errors import DataError

DATA_HELP = "a manifest, the Ott corpus as published, or the name ott or demo"
CONFIG_HELP = "a TOML file, or a preset such as hybrid, bert, ngram or paper/dnn"


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"'{text}' must have the form NAME=VALUE")
    return key.strip(), value.strip()


def setting(text: str) -> tuple[str, Any]:
    """A dotted key and its value in TOML, where a string needs no quotes."""
    key, value = _pair(text)
    try:
        return key, tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")[
            "value"
        ]
    except tomllib.TOMLDecodeError:
        return key, value


def add_data_options(parser: argparse.ArgumentParser, *, can_skip: bool = True) -> None:
    parser.add_argument(
        "--column", type=_pair, action="append", default=[], metavar="OURS=YOURS",
        help="read a column under another name, as in text=review",
    )  # fmt: skip
    parser.add_argument("--deceptive", metavar="VALUE", help="the label that means deceptive")
    if can_skip:
        parser.add_argument(
            "--skip-bad-audio", action="store_true", help="leave out rows with unusable audio"
        )


def add_settings(parser: argparse.ArgumentParser, example: str = "features.backend=reference") -> None:
    parser.add_argument(
        "--set", type=setting, action="append", default=[], metavar="KEY=VALUE",
        help=f"override a setting, as in {example}",
    )  # fmt: skip


def add_training_options(
    parser: argparse.ArgumentParser, *, required: bool = True, demo: bool = False
) -> None:
    parser.add_argument(
        "--data", required=required and not demo, default="demo" if demo else None,
        help=DATA_HELP + " (default: demo, which is synthetic)" * demo,
    )  # fmt: skip
    parser.add_argument("--out", required=required, type=Path, help="the folder; the same command resumes it")
    add_settings(parser, "train.epochs=5")
    parser.add_argument("--overwrite", action="store_true", help="replace the results that are in --out")
    add_data_options(parser)


def training_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {"overwrite": args.overwrite, "skip_bad_audio": args.skip_bad_audio}


def read_data(args: argparse.Namespace) -> "jaxdecept.Corpus":
    return jaxdecept.read_corpus(args.data, columns=dict(args.column), deceptive=args.deceptive)


def check_output(args: argparse.Namespace) -> None:
    """Refuse, before the work, an output file that cannot be written or would replace the input."""
    if args.out.is_dir():
        raise DataError(f"{args.out} is a folder. Give --out the name of a file.")
    if args.out.resolve() == Path(args.data or getattr(args, "audio", None) or "").resolve():
        raise DataError(f"--out would replace the input {args.out}. Give it another name.")
