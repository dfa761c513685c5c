"""Joining the other hosts of a job."""

import argparse
import os

from jaxdecept.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the other hosts, on TPUs or under Slurm"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--processes", type=int, help="how many processes take part")
    hosts.add_argument("--process-id", type=int, help="this process's number, from 0")


def are_several(args: argparse.Namespace) -> bool:
    return args.distributed or any(x is not None for x in (args.coordinator, args.processes, args.process_id))


def join(args: argparse.Namespace) -> None:
    """Start `jax.distributed`, which fills in what is not given where it knows the cluster."""
    import jax

    # That service would take SIGTERM for itself, and the process would carry on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(args.coordinator, args.processes, args.process_id, local_device_ids())
    except ValueError as error:
        raise ConfigError(
            f"The other hosts cannot be joined: {error} Give --coordinator, --processes and --process-id."
        ) from error


def local_device_ids() -> list[int] | None:
    """Under Slurm or Open MPI, JAX gives each process one GPU unless it has a list. An empty one is all."""
    environment = os.environ
    shares_a_host = int(environment.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1)) > 1
    if "SLURM_STEP_NUM_NODES" in environment:
        shares_a_host |= int(environment.get("SLURM_NTASKS", 1)) > int(environment["SLURM_STEP_NUM_NODES"])
    if shares_a_host or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    return []
