"""Process-wide settings. Only the command line sets these."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from jaxdecept.files import cache_dir


def configure_jax(several_hosts: bool = False) -> None:
    """Keep compiled programs between commands, unless the user has set up JAX's cache."""
    import jax

    if several_hosts:
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
def quiet(*names: str, level: int = logging.WARNING) -> Iterator[None]:
    """Show nothing of these loggers below `level`."""
    for name in names:
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).setLevel(logging.NOTSET)
