"""Opening a run's folder for work, and finishing it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdecept.config.reading import Config
from jaxdecept.devices import first_hosts_choice, is_first_host, wait_for_hosts
from jaxdecept.runs import identity, rules
from jaxdecept.runs.job_data import JobData
from jaxdecept.runs.run_folder import Row, RunFolder


@dataclass(frozen=True)
class OpenRun:
    """A run under way. Any number may be open at once, and any thread may finish one."""

    config: Config  # a resumed run's own, in which a setting added since has its default
    data: JobData
    folder: RunFolder  # where the work goes
    replaces: RunFolder | None

    def finish(self, results: dict[str, Any], heads: dict[str, np.ndarray]) -> None:
        """Mark the run as finished, and put it in the place of any that it replaces. For the first host."""
        self.folder.write_origin(self.data.corpus.reading, self.data.ties.signatures)
        self.folder.finish(results, heads)
        if self.replaces:
            self.replaces.take_over(self.folder)


@contextmanager
def open_run(
    folder: RunFolder,
    config: Config,
    data: JobData,
    rows: list[Row],
    *,
    overwrite: bool,
    given: Mapping[str, str] | None = None,
) -> Iterator[OpenRun | None]:
    """Hold `folder`, and yield the run to work on, or None if this very work is finished there.

    `given` has the fingerprints of what a script adds to the config.

    Raises:
        RunError: The folder holds other work, or another process has it.
    """

    def next_step(folder: RunFolder, *, overwrite: bool) -> rules.Step:
        return rules.next_step(
            folder.path,
            "a finished run" if folder.is_finished else "an unfinished run",
            lambda: _changes(folder, config, rows, given or {}),
            begun=folder.has_training,
            finished=folder.is_finished,
            overwrite=overwrite,
        )

    with folder.claimed() if is_first_host() else nullcontext():
        step = next_step(folder, overwrite=overwrite)
        if step is rules.Step.FINISHED:
            rules.mention_finished(folder.path)
            yield None
            return
        replacing = first_hosts_choice(step is rules.Step.REPLACE)
        work = folder.replacement() if replacing else folder
        if is_first_host() and next_step(work, overwrite=True) is not rules.Step.RESUME:
            work.start(config, rows, data.corpus.source, data.ties.rules, given or {})
        wait_for_hosts()
        if step is rules.Step.RESUME:
            config = identity.stored_config(folder.read_settings(), config)
        yield OpenRun(config, data, work, folder if replacing else None)
        wait_for_hosts()


def _changes(folder: RunFolder, config: Config, rows: list[Row], given: Mapping[str, str]) -> list[str]:
    changes = identity.config_changes(folder.read_settings(), config)
    before = folder.read_given()
    changes += [
        f"the {name} is another" for name in {**before, **given} if before.get(name) != given.get(name)
    ]
    return changes or identity.data_changes(folder.read_rows(), rows)
