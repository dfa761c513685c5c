"""What `--out FILE` may replace: only what the same command wrote, and never an input."""

import argparse
from collections.abc import Callable
from pathlib import Path

from jaxdecept.errors import DataError
from jaxdecept.files import check_outputs

_INPUTS = ("data", "audio", "features", "speakers", "textgrid", "transcript")


def check_predictions(args: argparse.Namespace) -> None:
    """Refuse, before the work, an `--out` that `predict` must not write."""
    _check(args, _holds_predictions, "predict")


def check_features(args: argparse.Namespace) -> None:
    """Refuse, before the work, an `--out` that `features` must not write."""
    from jaxdecept.features.export import is_features_file

    _check(args, is_features_file, "features")


def _check(args: argparse.Namespace, is_ours: Callable[[Path], bool], command: str) -> None:
    """The recordings of a manifest and the files of a run need no listing, since none is ours."""
    out: Path = args.out
    check_outputs([out], [getattr(args, name, None) for name in _INPUTS])
    if not out.exists():
        return
    is_empty = out.is_file() and not out.is_symlink() and out.stat().st_size == 0  # as mktemp leaves it
    if is_empty and not ("run" in args and out.resolve().is_relative_to(args.run.resolve())):
        return
    if not (out.is_file() and is_ours(out)):
        raise DataError(
            f"--out would replace {out}, which is not as `jaxdecept {command}` wrote it. "
            "Give another name, or remove that file."
        )


def _holds_predictions(path: Path) -> bool:
    from jaxdecept.runs.predictions import is_predictions_file
    from jaxdecept.runs.run_folder import RunFolder

    run = RunFolder(path.parent)
    if run.is_finished and any(map(path.samefile, run.prediction_files)):
        return False  # `train` or `crossval` wrote these, with the same header
    return is_predictions_file(path)
