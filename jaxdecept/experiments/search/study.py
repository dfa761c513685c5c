"""Opening the Optuna study of a search, which several workers may share."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import sqlalchemy

from jaxdecept import files
from jaxdecept.config.reading import Config, read_config
from jaxdecept.errors import RunError
from jaxdecept.experiments.search.gaussian_sampler import RANDOM_TRIALS
from jaxdecept.files import write_text
from jaxdecept.runs import identity, rules
from jaxdecept.runs.run_folder import Row

BEST_CONFIG, TRIALS = "best.toml", "trials.csv"
_RECORD = "jaxdecept"  # the study's user attribute
_SECONDS_TO_WAIT_FOR_LOCK = 120


@contextmanager
def opened_study(
    out: Path,
    config: Config,
    rows: list[Row],
    sampler: optuna.samplers.BaseSampler,
    url: str | None,
    overwrite: bool,
) -> Iterator[optuna.Study]:
    """The study in `out`, or the one at `url` that has its name. Other data or settings are refused."""
    marker, name = out / "search.json", out.resolve().name if url else "search"
    pruner = optuna.pruners.MedianPruner(RANDOM_TRIALS, n_warmup_steps=max(config.train.epochs // 5, 1))
    with _explained(out):
        with rules.claimed(out, marker, "search", wait=True):
            place = {"study": name, "storage": url and str(sqlalchemy.make_url(url))}  # str hides a password
            is_own = _is_own(marker, place, overwrite=overwrite)
            storage = _storage(out, url)
            if overwrite and (is_own or not url):
                with suppress(KeyError):
                    optuna.delete_study(study_name=name, storage=storage)
            study = optuna.create_study(
                storage=storage, study_name=name, direction="maximize", load_if_exists=True, sampler=sampler,
                pruner=pruner if config.tune.prune else optuna.pruners.NopPruner(),
            )  # fmt: skip
            if changes := _changes(study, out, config, rows):
                if is_own or not url:
                    raise rules.other_work(out, "a search", changes)
                raise RunError(f"{place['storage']} has another study '{name}'. Give --out another name.")
            for file in (BEST_CONFIG, TRIALS) * overwrite:
                (out / file).unlink(missing_ok=True)
            write_text(marker, json.dumps(place))
        yield study


def _is_own(marker: Path, place: dict[str, str | None], *, overwrite: bool) -> bool:
    """Whether the folder has used this study before. Its results of another are not replaced unasked."""
    if not marker.exists():
        write_text(marker, "{}")
    with rules.reading(marker.parent, "search"):
        known = json.loads(marker.read_bytes())
    if known not in ({}, place) and not overwrite:
        raise rules.other_work(marker.parent, "a search", identity.table_changes(known, place))
    return known == place


def _storage(out: Path, url: str | None) -> optuna.storages.RDBStorage:
    own = sqlalchemy.URL.create("sqlite", database=str(out.resolve() / "study.sqlite"))
    url = url or own.render_as_string()
    options = {"connect_args": {"timeout": _SECONDS_TO_WAIT_FOR_LOCK}} if url.startswith("sqlite") else {}
    return optuna.storages.RDBStorage(url, options)


def _changes(study: optuna.Study, out: Path, config: Config, rows: list[Row]) -> list[str]:
    """How this search differs from the study's. A new study is given its description."""
    record, data = study.user_attrs.get(_RECORD), files.fingerprint(rows)
    if record is None:
        if study.trials:
            return ["its study is another program's"]
        study.set_user_attr(_RECORD, {"format": rules.FORMAT, "config": config.to_table(), "data": data})
        return []
    rules.require_known_format(record["format"], out)
    changes = identity.config_changes(read_config(record["config"]), config)
    return changes or ["the rows have changed"] * (record["data"] != data)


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
