"""Commands in real processes, forked from a server that has done the slow imports."""

import multiprocessing
import os
import resource
import signal
import sys

from jaxdecept.cli import main
from tests.quick import compile_quickly

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "jaxdecept.experiments.search.tuning",
        "jaxdecept.reports.html",
        "orbax.checkpoint",
    ]
)


class Command:
    """Past `largest_file` bytes, a write fails as it does on a full disk."""

    def __init__(self, *words, largest_file=resource.RLIM_INFINITY, **environment):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        arguments = list(map(str, words)), largest_file, os.environ | environment, writer
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        writer.close()
        self.stderr = os.fdopen(os.dup(reader.fileno()))

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def finish(self):
        """Its exit status, and the rest of its messages."""
        with self.stderr:
            messages = self.stderr.read()
        self._process.join()
        return self._process.exitcode, messages


def _run(words, largest_file, environment, stderr):
    os.dup2(stderr.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # pytest's is a file, which the limit would reach
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # if the tests' shell ignores it
    compile_quickly(setattr)
    sys.exit(main(words))
