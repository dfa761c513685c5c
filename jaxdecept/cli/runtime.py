"""Process-wide settings. Only the command line sets these."""

import atexit
import gc
import glob
import logging
import os
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from jaxdecept.files import cache_dir

log = logging.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_UNREADABLE_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


def configure_jax(several_hosts: bool = False) -> None:
    """Keep compiled programs between commands, unless the user has set up JAX's cache.

    Only process 0 writes that cache. With a folder on each of `several_hosts`, it alone would skip compiling
    on the next run, and the others would wait for its share of the GPU's autotuning. So they use no cache,
    unless it is a bucket, which all of them see.
    """
    import jax

    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:
        # Only profilers read a program's source lines, and they take a sixth of the time to compile.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if several_hosts:
        if chosen and "://" not in chosen:
            log.info("Compiled programs are not kept in %s, since the hosts may not share it.", chosen)
            jax.config.update("jax_enable_compilation_cache", False)
    elif chosen is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextmanager
def mending_compiled_programs() -> Iterator[None]:
    """Remove a damaged entry of the compile cache when JAX warns of it, so that JAX writes it anew.

    A kill can leave half an entry, and JAX never replaces one.
    """
    show = warnings.showwarning

    def mend_or_show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        unreadable = _UNREADABLE_PROGRAM.match(str(message))
        if not (unreadable and _remove_programs(unreadable[1])):
            show(message, category, filename, lineno, file, line)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE_PROGRAM.pattern)
        warnings.showwarning = mend_or_show
        yield


def _remove_programs(name: str) -> bool:
    """The warning names a function and no entry, so all of that function's entries go. Whether any did."""
    import jax

    removed = False
    for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(name)}-*-cache"):
        with suppress(OSError):
            entry.unlink()
            removed = True
    return removed


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that what has been computed is stored on the way out."""

    def stop(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def rarely_collecting_garbage() -> Iterator[None]:
    """Importing and tracing make a million objects that stay, which Python would search again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # nor are they searched at exit
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def quiet(*names: str, level: int = logging.WARNING) -> Iterator[None]:
    """Show nothing of these loggers below `level`."""
    for name in names:
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).setLevel(logging.NOTSET)
