"""Whether work in a folder starts, resumes, replaces other work or is refused."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from jaxdecept.config.reading import Config
from jaxdecept.devices import first_hosts_choice, is_first_host, wait_for_hosts
from jaxdecept.errors import RunError
from jaxdecept.runs import identity, rules
from jaxdecept.runs.run_folder import Row, RunFolder

log = logging.getLogger(__name__)


@contextmanager
def workplace(
    folder: RunFolder, config: Config, rows: list[Row], source: str, *, overwrite: bool
) -> Iterator[RunFolder | None]:
    """Yield the folder in which to work, or None if this very work is finished there."""
    with folder.claimed() if is_first_host() else nullcontext():
        if folder.has_training and not overwrite:
            _require_same(folder, config, rows)
            if folder.is_finished:
                log.info("%s is already finished. Add --overwrite to train it again.", folder.path)
                yield None
                return
        replacing = first_hosts_choice(folder.has_training and not _can_resume(folder, config, rows))
        work = folder.replacement() if replacing else folder
        if is_first_host() and not _can_resume(work, config, rows):
            work.start(config, rows, source)
        wait_for_hosts()
        yield work
        if replacing and is_first_host():
            folder.take_over(work)
        wait_for_hosts()


def _changes(folder: RunFolder, config: Config, rows: list[Row]) -> list[str]:
    changes = identity.config_changes(folder.read_config(), config)
    return changes or identity.data_changes(folder.read_rows(), rows)


def _can_resume(folder: RunFolder, config: Config, rows: list[Row]) -> bool:
    with suppress(RunError):
        return folder.has_training and not folder.is_finished and not _changes(folder, config, rows)
    return False


def _require_same(folder: RunFolder, config: Config, rows: list[Row]) -> None:
    if changes := _changes(folder, config, rows):
        raise rules.other_work(
            folder.path, "a finished run" if folder.is_finished else "an unfinished run", changes
        )
