"""Train a classifier, score it on held-out rows and save the run."""

import argparse
import logging

from jaxdecept.cli import hosts, options
from jaxdecept.cli.runtime import configure_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help=options.CONFIG_HELP)
    options.add_training_options(parser, demo=True)
    parser.add_argument("--seeds", type=int, help="train this many runs, into --out/seed-0 and so on")
    parser.add_argument(
        "--from", dest="start_from", metavar="RUN", help="start from this run's weights and vocabulary"
    )
    hosts.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdecept import devices
    from jaxdecept.config.reading import read_config
    from jaxdecept.reports.terminal import format_scores, format_training
    from jaxdecept.runs.run_folder import RunFolder
    from jaxdecept.runs.training import train, train_seeds

    config = read_config(args.config, dict(args.set))
    corpus = options.read_data(args)
    configure_jax(several_hosts=hosts.are_several(args))
    if hosts.are_several(args):
        hosts.join(args)
    if not devices.is_first_host():
        logging.getLogger("jaxdecept").setLevel(logging.ERROR)
    runs = [args.out]
    flags = options.training_flags(args) | {"start_from": args.start_from}
    if args.seeds is None:
        train(config, corpus, args.out, **flags)
    else:
        runs = train_seeds(config, corpus, args.out, args.seeds, **flags)
    if not devices.is_first_host():
        return
    for folder in runs:
        results = RunFolder(folder).read_metrics()
        print(format_scores(results), format_training(results), f"The run is in {folder}", sep="\n")
