"""Opening the Optuna study of a search, which several workers may share."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy

from jaxdecept import files
from jaxdecept.config.reading import Config
from jaxdecept.errors import RunError
from jaxdecept.experiments.search.gaussian_sampler import RANDOM_TRIALS
from jaxdecept.files import write_text
from jaxdecept.runs import identity, rules
from jaxdecept.runs.run_folder import Row

BEST_CONFIG = "best.toml"
TRIALS = "trials.csv"
_MARKER = "search.json"
_RECORD = "jaxdecept"  # the study's user attribute
_SECONDS_TO_WAIT_FOR_LOCK = 120


@contextmanager
def opened_study(
    out: Path, config: Config, rows: list[Row], split_rules: int, url: str | None, *, overwrite: bool
) -> Iterator[optuna.Study]:
    """The study in `out`, or the one at `url` that has its name. Other data or settings are refused."""
    marker = out / _MARKER
    name = _study_name(out, url)
    pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
    if config.tune.prune:
        pruner = optuna.pruners.MedianPruner(RANDOM_TRIALS, n_warmup_steps=max(config.train.epochs // 5, 1))
    with _explained(out):
        with rules.claimed(out, marker, "search", wait=True):
            if not marker.exists():
                write_text(marker, "{}")
            place = _place(out, url)
            known = _read_place(out)
            _next_step(out, lambda: identity.table_changes(known, place), overwrite=overwrite)
            is_own = known == place or not url  # a study that the folder has not used is never deleted
            storage = _storage(out, url)
            if overwrite and is_own:
                with suppress(KeyError):
                    optuna.delete_study(study_name=name, storage=storage)
            study = optuna.create_study(
                storage=storage, study_name=name, direction="maximize", load_if_exists=True, pruner=pruner
            )
            changes = _changes(study, out, config, rows)
            if changes and not is_own:
                raise RunError(f"{place['storage']} has another study '{name}'. Give --out another name.")
            _next_step(out, lambda: changes, overwrite=False)
            if _RECORD not in study.user_attrs:
                record = {"format": rules.FORMAT, "config": config.to_table(), "split_rules": split_rules}
                study.set_user_attr(_RECORD, record | {"data": files.fingerprint(rows)})
            if overwrite:
                (out / BEST_CONFIG).unlink(missing_ok=True)
                (out / TRIALS).unlink(missing_ok=True)
            write_text(marker, json.dumps(place))
        yield study


def stored_record(out: Path, url: str | None) -> dict[str, Any] | None:
    """The `config`, `data` fingerprint and any `split_rules` of the study that `out` has used, if any."""
    with _explained(out):
        if not (out / _MARKER).is_file() or _read_place(out) != _place(out, url):
            return None
        with rules.claimed(out, out / _MARKER, "search", wait=True), suppress(KeyError):
            study = optuna.load_study(study_name=_study_name(out, url), storage=_storage(out, url))
            return study.user_attrs.get(_RECORD)
    return None


def _next_step(out: Path, changes: Callable[[], list[str]], *, overwrite: bool) -> None:
    """A search is whole after each trial, and can always be carried on."""
    rules.next_step(out, "a search", changes, begun=True, finished=True, overwrite=overwrite)


def _study_name(out: Path, url: str | None) -> str:
    return out.resolve().name if url else "search"


def _place(out: Path, url: str | None) -> dict[str, str | None]:
    return {"study": _study_name(out, url), "storage": url and str(sqlalchemy.make_url(url))}  # no password


def _read_place(out: Path) -> dict[str, str | None]:
    with rules.reading(out, "search"):
        return json.loads((out / _MARKER).read_bytes())


def _storage(out: Path, url: str | None) -> optuna.storages.RDBStorage:
    own = sqlalchemy.URL.create("sqlite", database=str(out.resolve() / "study.sqlite"))
    url = url or own.render_as_string()
    options = {"connect_args": {"timeout": _SECONDS_TO_WAIT_FOR_LOCK}} if url.startswith("sqlite") else {}
    return optuna.storages.RDBStorage(url, options)


def _changes(study: optuna.Study, out: Path, config: Config, rows: list[Row]) -> list[str]:
    """How this search differs from the study's."""
    record = study.user_attrs.get(_RECORD)
    if record is None:
        return ["its study is another program's"] if study.trials else []
    rules.require_known_format(record["format"], out)
    changes = identity.config_changes(record["config"], config)
    if not changes and record["data"] != files.fingerprint(rows):
        return ["the rows have changed"]
    return changes


@contextmanager
def _explained(out: Path) -> Iterator[None]:
    """Quieten Optuna, whose lines repeat ours, and report a storage's failure without a traceback."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.ERROR)
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError, ImportError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise RunError(
            f"The study of {out} cannot be used ({cause}). Check the disk or --storage, "
            "and run the same command to carry on."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)
