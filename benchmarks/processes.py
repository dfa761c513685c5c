"""Running a command from start to exit, with its time and the peak memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_ROOT = Path(__file__).parents[1]
_SECONDS_BETWEEN_SAMPLES = 0.5


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    output: str
    error: str = ""  # the last line of a failure
    was_stopped: bool = False


def run_python(
    arguments: Sequence[object], environment: Mapping[str, str] | None = None, limit: float | None = None
) -> Finished:
    """Run Python in the repository's root. After `limit` seconds it is stopped, with its children."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=log, cwd=_ROOT, env={**os.environ, **(environment or {})}
        )
        watcher = _Watcher(psutil.Process(process.pid), None if limit is None else started + limit)
        watcher.start()
        status = process.wait()
        seconds = time.perf_counter() - started
        watcher.ended.set()
        watcher.join()
        output.seek(0)
        log.seek(0)
        printed, logged = output.read(), log.read().strip()
    error = ""
    if watcher.has_stopped_it:
        error = f"stopped after {seconds:.0f} s"
    elif status:
        print(logged, file=sys.stderr)
        error = logged.splitlines()[-1] if logged else f"exit status {status}"
    return Finished(seconds, watcher.peak_bytes / 2**20, printed, error, watcher.has_stopped_it)


class _Watcher(threading.Thread):
    """Samples the memory of a process and its children, and kills them at the deadline."""

    def __init__(self, process: psutil.Process, deadline: float | None) -> None:
        super().__init__(daemon=True)
        self.process = process
        self.deadline = deadline
        self.ended = threading.Event()
        self.peak_bytes = 0
        self.has_stopped_it = False

    def run(self) -> None:
        while not self.ended.wait(_SECONDS_BETWEEN_SAMPLES):
            with suppress(psutil.Error):  # one of them has just ended
                tree = [self.process, *self.process.children(recursive=True)]
                if self.deadline is not None and time.perf_counter() > self.deadline:
                    self.has_stopped_it = True
                    for process in tree:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                self.peak_bytes = max(self.peak_bytes, _memory(tree))


def _memory(tree: list[psutil.Process]) -> int:
    """Pages that several processes share count once. Finding them is slow, so one process is spared it."""
    if len(tree) == 1 or not psutil.LINUX:
        return sum(process.memory_info().rss for process in tree)
    return sum(process.memory_full_info().pss for process in tree)
