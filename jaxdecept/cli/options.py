"""Options that several commands share."""

import argparse
import tomllib
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxdecept

if TYPE_CHECKING:
    from jaxdecept.data import Reading

DATA_HELP = "a manifest, a corpus as published, a folder per class, ott, demo or tfds:NAME"
CONFIG_HELP = "a TOML file, or a preset such as hybrid, bert, ngram or paper/dnn"


class _Once(argparse.Action):
    """An option with one value. Given twice it is refused, since argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("given_once", {})
        if given.setdefault(self.dest, values) != values:
            mend = "Give it once; to read several tables together, join them into one."
            if self.dest in ("deceptive", "truthful"):
                mend = f"Give it once, as in {option_string} {given[self.dest]},{values}"
            elif self.dest == "by":
                mend = f"Give it once, as in {option_string} {given[self.dest]}+{values}"
            parser.error(f"{option_string} is given twice, as '{given[self.dest]}' and '{values}'. {mend}")
        setattr(namespace, self.dest, values)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"'{text}' must have the form NAME=VALUE")
    return key.strip(), value.strip()


def setting(text: str) -> tuple[str, Any]:
    """A dotted key and its value in TOML, where a string needs no quotes."""
    key, value = _pair(text)
    if value in ("True", "False"):
        value = value.lower()
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    for option, metavar, meaning in (
        ("--deceptive", "VALUE,...", "the labels that mean deceptive"),
        ("--truthful", "VALUE,...", "the labels that mean truthful"),
        ("--encoding", "NAME", "the encoding of files that are not in Unicode, such as cp1251"),
    ):
        parser.add_argument(option, action=_Once, metavar=metavar, help=meaning)


def add_data_options(parser: argparse.ArgumentParser, *, can_skip: bool = True) -> None:
    parser.add_argument(
        "--column", type=_pair, action="append", default=[], metavar="OURS=YOURS",
        help="read a column under another name, as in text=review",
    )  # fmt: skip
    add_reading_options(parser)
    parser.add_argument(
        "--features", action=_Once, metavar="FILE", help="acoustic features made elsewhere, in place of audio"
    )
    parser.add_argument("--speakers", action=_Once, metavar="FILE", help="a table of id and speaker")
    if can_skip:
        parser.add_argument(
            "--skip-bad-audio", action="store_true", help="leave out rows with unusable audio"
        )


def add_settings(parser: argparse.ArgumentParser, example: str = "features.backend=reference") -> None:
    parser.add_argument(
        "--set", type=setting, action="append", default=[], metavar="KEY=VALUE",
        help=f"override a setting, as in {example}",
    )  # fmt: skip


def add_by(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", action=_Once, metavar="COLUMN",
        help="pool the rows into one score for each value, as in speaker, recording or speaker+question",
    )  # fmt: skip


def add_training_options(
    parser: argparse.ArgumentParser,
    *,
    required: bool = True,
    demo: bool = False,
    example: str = "train.epochs=5",
    can_skip: bool = True,
) -> None:
    if demo:
        parser.add_argument(
            "--data", action=_Once, default="demo", help=f"{DATA_HELP} (default: demo, which is synthetic)"
        )
    else:
        parser.add_argument("--data", action=_Once, required=required, help=DATA_HELP)
    parser.add_argument("--out", required=required, type=Path, help="the folder; the same command resumes it")
    add_settings(parser, example)
    parser.add_argument("--overwrite", action="store_true", help="replace the results that are in --out")
    add_data_options(parser, can_skip=can_skip)


def training_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {"overwrite": args.overwrite, "skip_bad_audio": args.skip_bad_audio}


def add_masking_options(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    add_training_options(parser, required=required, example="train.precision=bfloat16")
    parser.add_argument("--include-seen", action="store_true", help="use training and validation rows too")
    parser.add_argument(
        "--hide", choices=["delete", "mask"], default="delete",
        help="how text is hidden (default: delete; the paper masks)",
    )  # fmt: skip


def masking_flags(args: argparse.Namespace) -> dict[str, Any]:
    flags = {"overrides": dict(args.set), "include_seen": args.include_seen, "hide": args.hide}
    return training_flags(args) | flags


def read_data(args: argparse.Namespace) -> "jaxdecept.Corpus":
    """The command's corpus. If the command names a run, it is read as that run's own table was."""
    return jaxdecept.read_corpus(args.data, like=_reading_of_run(args), **data_settings(args))


def data_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `read_corpus` that the command was given."""
    from jaxdecept.data.reading import column_mapping

    settings = {
        name: getattr(args, name) for name in ("deceptive", "truthful", "encoding", "features", "speakers")
    }
    settings["columns"] = column_mapping(args.column)
    return {name: value for name, value in settings.items() if value}


def _reading_of_run(args: argparse.Namespace) -> "Reading | None":
    run = getattr(args, "run", None) or getattr(args, "start_from", None)
    runs = [run] if run else getattr(args, "runs", [])
    if not runs or getattr(args, "table_4", False):  # That trains runs of its own.
        return None
    from jaxdecept.runs.run_folder import RunFolder

    # A cross-validation, or a folder of seeds, holds its runs one or two folders down.
    top = Path(runs[0]).expanduser()
    folders = chain([top], sorted(top.glob("*/")), sorted(top.glob("*/*/")))
    readings = (RunFolder(folder).read_reading() for folder in folders)
    return next(filter(None, readings), None)


def add_unit_options(parser: argparse.ArgumentParser) -> None:
    units = parser.add_argument_group("inter-pausal units")
    units.add_argument("--textgrid", type=Path, help="a Praat TextGrid; for a folder of recordings, a folder")
    units.add_argument("--tier", help="the tier whose intervals mark speech, by name or number")
    units.add_argument(
        "--words",
        metavar="TIER",
        help="the tier of words in the TextGrid, or the tiers in an ELAN transcript",
    )
    units.add_argument("--channel", type=int, help="1 is the left or first one (default: all, mixed)")
    units.add_argument("--pause", type=float, metavar="SECONDS", help="the shortest pause (default: 0.05)")
    units.add_argument(
        "--silence-db", type=float, metavar="DB",
        help="find pauses by loudness, so far below loud speech, such as 30 (default: a trained detector)",
    )  # fmt: skip
    words = parser.add_argument_group("words")
    words.add_argument(
        "--transcript", type=Path, metavar="FILE",
        help="Whisper's or WhisperX's JSON, SRT, WebVTT or ELAN; for a folder of recordings, a folder",
    )  # fmt: skip
    for option, meaning in ("--keep-speaker", "keep only"), ("--drop-speaker", "leave out"):
        words.add_argument(
            option,
            action="append",
            metavar="NAME",
            help=f"{meaning} this speaker of the transcript; repeatable",
        )
    words.add_argument(
        "--transcribe", action="store_true", default=None, help="get the words from faster-whisper"
    )
    add_whisper_options(parser)


def add_whisper_options(parser: argparse.ArgumentParser) -> None:
    whisper = parser.add_argument_group("faster-whisper")
    whisper.add_argument(
        "--model", metavar="NAME_OR_FOLDER", help="such as base (the default), small or large-v3, or a folder"
    )
    whisper.add_argument(
        "--language", metavar="CODE", help="such as en (default: detected in each recording)"
    )
    whisper.add_argument(
        "--prompt",
        metavar="TEXT",
        help="a text whose style it follows (default: for English, one with fillers)",
    )
    whisper.add_argument("--whisper-device", choices=["cpu", "cuda"], help="where it runs (default: cpu)")


def unit_settings(args: argparse.Namespace) -> dict[str, Any]:
    names = "tier", "words", "channel", "pause", "silence_db", "keep_speaker", "drop_speaker", "transcribe"
    return _given(args, names) | whisper_settings(args)


def whisper_settings(args: argparse.Namespace) -> dict[str, Any]:
    return _given(args, ("model", "language", "prompt", "whisper_device"))


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
