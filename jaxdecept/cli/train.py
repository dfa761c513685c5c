"""Train a classifier, score it on held-out rows and save the run."""

import argparse
import logging
from pathlib import Path

from jaxdecept.cli import options
from jaxdecept.cli.runtime import configure_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a TOML file, or a preset such as hybrid, bert or paper/dnn")
    parser.add_argument(
        "--data", default="demo", help=f"{options.DATA_HELP} (default: demo, which is synthetic)"
    )
    parser.add_argument(
        "--out", required=True, type=Path, help="the run's folder; the same command resumes it"
    )
    parser.add_argument(
        "--set", type=options.setting, action="append", default=[], metavar="KEY=VALUE",
        help="override a setting, as in train.epochs=5",
    )  # fmt: skip
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")
    options.add_data_options(parser)
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the other hosts, on TPUs or under Slurm"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--processes", type=int, help="how many processes take part")
    hosts.add_argument("--process-id", type=int, help="this process's number, from 0")


def run(args: argparse.Namespace) -> None:
    from jaxdecept import devices
    from jaxdecept.classifiers.config import read_config
    from jaxdecept.experiments.run import train
    from jaxdecept.experiments.run_folder import RunFolder
    from jaxdecept.reports.terminal import format_scores, format_throughput

    config = read_config(args.config, dict(args.set))
    corpus = options.read_data(args)
    configure_jax()
    hosts = args.coordinator, args.processes, args.process_id
    if args.distributed or any(value is not None for value in hosts):
        devices.join_hosts(*hosts)
    if not devices.is_first_host():
        logging.getLogger("jaxdecept").setLevel(logging.ERROR)
    train(config, corpus, args.out, overwrite=args.overwrite, skip_bad_audio=args.skip_bad_audio)
    if devices.is_first_host():
        results = RunFolder(args.out).read_metrics()
        print(format_scores(results), format_throughput(results), f"The run is in {args.out}", sep="\n")
