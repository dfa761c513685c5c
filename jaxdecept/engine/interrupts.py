"""Holding back Ctrl-C and SIGTERM until the work under way has been saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Yield the signals that arrive, and deliver the first as the block ends. A second one is not held."""
    arrived: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    wanted = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    handlers = {n: h for n in wanted if (h := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        arrived.append(number)
        release()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield arrived
    finally:
        release()
        if arrived:
            signal.raise_signal(arrived[0])
