"""Four simulated devices, a private cache, and the fixtures for what may be absent."""

import csv
import importlib
import os
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core runs tests, so more threads would only spin
pytest.register_assert_rewrite("jaxdecept.testing")


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def optional_module(name, extra="peers"):
    try:
        return importlib.import_module(name)
    except ImportError:
        return absent(f"{name} is not installed: it comes with the {extra} extra")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    from jaxdecept.cli.runtime import configure_jax

    os.environ["JAXDECEPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    configure_jax()  # tests that train the same model then compile it once


@pytest.fixture
def compilations():
    """The names of the programs that are compiled, or fetched from the compile cache, during a test."""
    from jaxdecept.testing import compiled_programs

    with compiled_programs() as names:
        yield names


@pytest.fixture(scope="session", autouse=True)
def quick_compiling():
    """The tests that run the command in a new process get the real defaults."""
    from jaxdecept.cli.runtime import rarely_collecting_garbage
    from tests.quick import compile_quickly

    with pytest.MonkeyPatch.context() as patch, rarely_collecting_garbage():
        compile_quickly(patch.setattr)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("JAXDECEPT_DATA")
    if not folder or not Path(folder).is_dir():
        absent("JAXDECEPT_DATA does not name the folder of real corpora")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def nltk_data(real_data):
    import nltk

    nltk.data.path.append(str(real_data / "nltk_data"))


@pytest.fixture(scope="session")
def torch():
    return optional_module("torch")


@pytest.fixture(scope="session")
def opensmile():
    return optional_module("opensmile")


@pytest.fixture(scope="session")
def python_speech_features():
    return optional_module("python_speech_features")


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory, torch):
    """OpenAI's whisper-tiny, converted for faster-whisper."""
    optional_module("faster_whisper", extra="speech")
    from ctranslate2.converters import TransformersConverter

    folder = tmp_path_factory.mktemp("whisper") / "whisper-tiny"
    try:
        TransformersConverter("openai/whisper-tiny", copy_files=["tokenizer.json"]).convert(str(folder))
    except OSError as error:
        absent(f"openai/whisper-tiny cannot be downloaded: {error}")
    return folder


@pytest.fixture(scope="session")
def small_manifest(tmp_path_factory):
    """Eighty short synthetic rows by ten speakers."""
    from jaxdecept.data import synthetic_corpus

    seconds = np.random.default_rng(0).uniform(0.05, 0.3, 80)
    path = synthetic_corpus(tmp_path_factory.mktemp("small"), rows=80, seed=1, durations=seconds)
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):  # clips so short would have one word each
        marks = ["x" * (1 + number // 2), "z" * (1 + number % 7)]  # the first belongs to one speaker
        row["text"] = " ".join([row["text"]] * (1 + number % 9) + marks)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="session")
def small_corpus(small_manifest):
    import jaxdecept

    return jaxdecept.read_corpus(small_manifest)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, small_corpus):
    """A random two-layer BERT checkpoint without dropout that knows the small corpus's words."""
    from jaxdecept.bench.random_encoder import write_random_encoder

    words = sorted(set(" ".join(small_corpus.texts).split()))
    sizes = {"layers": 2, "width": 16, "heads": 2, "positions": 32}
    return write_random_encoder(tmp_path_factory.mktemp("encoder"), words, dropout=0.0, **sizes)


@pytest.fixture(scope="session")
def tiny_modernbert(tmp_path_factory, small_corpus):
    """Likewise a three-layer ModernBERT, with its masked-LM head."""
    from jaxdecept.bench.random_encoder import write_random_encoder

    words = sorted(set(" ".join(small_corpus.texts).split()))
    sizes = {"layers": 3, "width": 16, "heads": 2, "positions": 8192}
    folder = tmp_path_factory.mktemp("modernbert")
    return write_random_encoder(folder, words, model_type="modernbert", dropout=0.0, masked_lm=True, **sizes)
