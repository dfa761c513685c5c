"""The `jaxdecept` command. Each command's file imports the library only when it runs."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxdecept.cli.runtime import (
    mending_compiled_programs,
    quiet,
    rarely_collecting_garbage,
    stopping_on_sigterm,
)
from jaxdecept.errors import JaxdeceptError
from jaxdecept.files import local_path

_COMMANDS = (
    *("train", "predict", "evaluate", "inspect", "features", "segment", "transcribe", "tfds"),
    *("crossval", "tune", "curve", "compare", "ablate", "swing", "gan", "bench"),
)


@rarely_collecting_garbage()
def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack the corpus's letters.
    parser = argparse.ArgumentParser("jaxdecept", description="Deception classifiers for speech and text.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    args = parser.parse_args(argv)

    log = logging.getLogger("jaxdecept")
    handler = logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        for name, value in vars(args).items():
            if isinstance(value, Path):
                setattr(args, name, local_path(value))
        # Through absl, Orbax logs a traceback for each error that it also raises.
        with stopping_on_sigterm(), quiet("absl", level=logging.CRITICAL), mending_compiled_programs():
            args.command(args)
            sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 1
    except (JaxdeceptError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("Interrupted. The same command carries on from what was saved.", file=sys.stderr)
        return 128 + (signal.SIGTERM if signal.SIGTERM in stop.args else signal.SIGINT)
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
