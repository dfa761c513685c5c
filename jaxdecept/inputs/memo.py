"""Features that many classifiers share, as the trials of a search do."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")

_kept: ContextVar[dict[Hashable, Any]] = ContextVar("kept")


@contextmanager
def keeping_features() -> Iterator[None]:
    """In this block, files are taken not to change, and `once` keeps its results in memory."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def once(key: Hashable, compute: Callable[[], Value]) -> Value:
    if (kept := _kept.get(None)) is None:
        return compute()
    if key not in kept:
        kept[key] = compute()
    return kept[key]
