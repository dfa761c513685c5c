"""Errors that a user can mend. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class JaxdeceptError(Exception):
    """The message names the cause and the mend."""


class DataError(JaxdeceptError, ValueError):
    """A corpus, an audio file or another input cannot be used."""


class ConfigError(JaxdeceptError, ValueError):
    """A setting is unknown or out of range."""


class RunError(JaxdeceptError):
    """A run folder cannot be opened, written or resumed."""


class TrainingError(JaxdeceptError):
    """Training cannot go on."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JaxdeceptError(
            f"This needs the {module} package. In the jaxdecept checkout, run: pip install '.[{extra}]'"
        ) from error
