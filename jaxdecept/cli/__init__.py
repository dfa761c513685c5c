"""The `jaxdecept` command. Each command's file imports the library only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence

from jaxdecept.cli import bench, compare, crossval, curve, evaluate, features, inspect, predict, train
from jaxdecept.errors import JaxdeceptError

_COMMANDS = train, predict, evaluate, inspect, features, crossval, curve, compare, bench
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("jaxdecept", description="Deception classifiers for speech and text.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    args = parser.parse_args(argv)

    log, handler = logging.getLogger("jaxdecept"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        args.command(args)
    except (JaxdeceptError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from what was saved.", file=sys.stderr)
        return _INTERRUPTED
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
