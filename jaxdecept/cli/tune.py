"""Search for the settings that score best on validation. The same command resumes or joins the search."""

import argparse

import jaxdecept
from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax, quiet
from jaxdecept.reports.wording import METRICS, percent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument("--trials", type=int, help="how many, over all workers (default: tune.trials, 50)")
    parser.add_argument(
        "--storage", metavar="URL", help="a database for the study (default: SQLite in --out)"
    )
    options.add_training_options(parser)


def run(args: argparse.Namespace) -> None:
    trials = {} if args.trials is None else {"tune.trials": args.trials}
    config = jaxdecept.read_config(args.config, dict(args.set) | trials)
    corpus = options.read_data(args)
    configure_jax()
    with quiet("jaxdecept.engine", "jaxdecept.classifiers"):
        best = jaxdecept.tune(config, corpus, args.out, storage=args.storage, **options.training_flags(args))
    ((metric, score),) = best["validation"].items()
    print(
        f"The best of {best['trials']} trials on {best['data']} "
        f"has validation {METRICS[metric]} {percent(score)}:"
    )
    for key, value in best["settings"].items():
        print(f"  {key} = {value}")
    print(
        "The search chose that score, so it flatters. "
        f"For a held-out score, run jaxdecept train {args.out / 'best.toml'} on the same data."
    )
