"""Options that several commands share."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import jaxdecept
from jaxdecept.files import check_outputs

DATA_HELP = "a manifest, a corpus as published, a folder per class, ott, demo or tfds:NAME"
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
    parser.add_argument(
        "--features", metavar="FILE", help="acoustic features made elsewhere, in place of audio"
    )
    parser.add_argument("--speakers", metavar="FILE", help="a table of id and speaker")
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
    parser: argparse.ArgumentParser,
    *,
    required: bool = True,
    demo: bool = False,
    example: str = "train.epochs=5",
    can_skip: bool = True,
) -> None:
    parser.add_argument(
        "--data", required=required and not demo, default="demo" if demo else None,
        help=DATA_HELP + " (default: demo, which is synthetic)" * demo,
    )  # fmt: skip
    parser.add_argument("--out", required=required, type=Path, help="the folder; the same command resumes it")
    add_settings(parser, example)
    parser.add_argument("--overwrite", action="store_true", help="replace the results that are in --out")
    add_data_options(parser, can_skip=can_skip)


def training_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {"overwrite": args.overwrite, "skip_bad_audio": args.skip_bad_audio}


def add_masking_options(parser: argparse.ArgumentParser) -> None:
    add_training_options(parser, example="train.precision=bfloat16")
    parser.add_argument("--include-seen", action="store_true", help="use training and validation rows too")


def masking_flags(args: argparse.Namespace) -> dict[str, Any]:
    return training_flags(args) | {"overrides": dict(args.set), "include_seen": args.include_seen}


def read_data(args: argparse.Namespace) -> "jaxdecept.Corpus":
    return jaxdecept.read_corpus(
        args.data,
        columns=dict(args.column),
        deceptive=args.deceptive,
        features=args.features,
        speakers=args.speakers,
    )


def add_unit_options(parser: argparse.ArgumentParser) -> None:
    units = parser.add_argument_group("inter-pausal units")
    units.add_argument("--textgrid", type=Path, help="a Praat TextGrid; for a folder of recordings, a folder")
    units.add_argument("--tier", help="the tier whose intervals mark speech, by name or number")
    units.add_argument(
        "--words", metavar="TIER", help="the tier of words; without --tier, pauses come from the audio"
    )
    units.add_argument("--channel", type=int, help="1 is the left or first one (default: all, mixed)")
    units.add_argument("--pause", type=float, metavar="SECONDS", help="the shortest pause (default: 0.05)")
    units.add_argument("--silence-db", type=float, help="how far below loud speech a pause is (default: 30)")


def unit_settings(args: argparse.Namespace) -> dict[str, Any]:
    names = "tier", "words", "channel", "pause", "silence_db"
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def check_output(args: argparse.Namespace) -> None:
    inputs = "data", "audio", "features", "speakers", "textgrid"
    check_outputs([args.out], [getattr(args, name, None) for name in inputs])
