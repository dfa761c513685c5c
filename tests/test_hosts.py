"""Joining a job of several hosts."""

import signal
import socket
import subprocess
import sys

import pytest

from jaxdecept.cli import hosts


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "2"}, []),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "8"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, []),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, None),
        ({"JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_a_process_that_has_its_host_to_itself_takes_all_of_its_devices(monkeypatch, environment, expected):
    monkeypatch.setattr(hosts.os, "environ", environment)
    assert hosts.local_device_ids() == expected


JOINING = """
import argparse, os, signal, sys, time
import jax
from jaxdecept.cli import hosts

os.environ.update(SLURM_JOB_ID="1", SLURM_STEP_NODELIST="localhost", SLURM_STEP_NUM_NODES="1")
os.environ.update(SLURM_NTASKS="1", SLURM_PROCID="0", SLURM_LOCALID="0")
hosts.join(argparse.Namespace(coordinator=sys.argv[1], processes=1, process_id=0))
print(jax.config.values["jax_cuda_visible_devices"], flush=True)
signal.raise_signal(signal.SIGTERM)
time.sleep(5)
"""


def test_under_slurm_a_joined_process_sees_all_gpus_and_still_ends_on_sigterm():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    process = subprocess.run([sys.executable, "-c", JOINING, address], stdout=subprocess.PIPE, text=True)
    assert (process.stdout.strip(), process.returncode) == ("all", -signal.SIGTERM)
