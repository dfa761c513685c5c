"""Train a classifier, score it on held-out rows and save the run."""

import argparse
import logging

from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help=options.CONFIG_HELP)
    options.add_training_options(parser, demo=True)
    parser.add_argument("--seeds", type=int, help="train this many runs, into --out/seed-0 and so on")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the other hosts, on TPUs or under Slurm"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--processes", type=int, help="how many processes take part")
    hosts.add_argument("--process-id", type=int, help="this process's number, from 0")


def run(args: argparse.Namespace) -> None:
    from jaxdecept import devices
    from jaxdecept.config.reading import read_config
    from jaxdecept.reports.terminal import format_scores, format_training
    from jaxdecept.runs.run_folder import RunFolder
    from jaxdecept.runs.training import train, train_seeds

    config = read_config(args.config, dict(args.set))
    corpus = options.read_data(args)
    configure_jax()
    hosts = args.coordinator, args.processes, args.process_id
    if args.distributed or any(value is not None for value in hosts):
        devices.join_hosts(*hosts)
    if not devices.is_first_host():
        logging.getLogger("jaxdecept").setLevel(logging.ERROR)
    runs = [args.out]
    flags = options.training_flags(args)
    if args.seeds is None:
        train(config, corpus, args.out, **flags)
    else:
        runs = train_seeds(config, corpus, args.out, args.seeds, **flags)
    if not devices.is_first_host():
        return
    for folder in runs:
        results = RunFolder(folder).read_metrics()
        print(format_scores(results), format_training(results), f"The run is in {folder}", sep="\n")
