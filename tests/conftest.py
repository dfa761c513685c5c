"""Four simulated devices, a private cache, and the fixtures for what may be absent."""

import importlib
import os
from pathlib import Path

import pytest

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def optional_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return absent(f"{name} is not installed: it comes with the peers extra")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["JAXDECEPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("JAXDECEPT_DATA")
    if not folder or not Path(folder).is_dir():
        absent("JAXDECEPT_DATA does not name the folder of real corpora")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return optional_module("torch")


@pytest.fixture(scope="session")
def opensmile():
    return optional_module("opensmile")


@pytest.fixture(scope="session")
def python_speech_features():
    return optional_module("python_speech_features")
