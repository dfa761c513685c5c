import sqlite3
from contextlib import closing

import numpy as np
import pytest
import soundfile

from jaxdecept.data import Clip
from jaxdecept.features.cache import FeatureCache

KEYS = [f"clip {index}" for index in range(40)]
VALUES = np.random.default_rng(0).normal(size=(40, 384)).astype(np.float32)


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path))
    return tmp_path / "features" / "is09-jax-v1.sqlite"


def through_cache():
    """What a job gets, and how many clips it had to compute."""
    cache = FeatureCache("is09", "jax", KEYS)
    found = dict(cache.read())
    missing = [index for index in range(len(KEYS)) if index not in found]
    found.update(cache.keep((index, VALUES[index]) for index in missing))
    np.testing.assert_array_equal([found[index] for index in range(len(KEYS))], VALUES)
    return len(missing)


def test_a_zeroed_entry_is_computed_again(database):
    assert through_cache() == 40
    database.write_bytes(database.read_bytes().replace(VALUES[7, 5].tobytes(), bytes(4)))
    assert [through_cache(), through_cache()] == [1, 0]


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_never_reaches_the_features_and_is_mended(database, seed):
    through_cache()
    data = bytearray(database.read_bytes())
    rng = np.random.default_rng(seed)
    start = [0, 100, 4000, 4096, 8192][seed] if seed < 5 else rng.integers(len(data))
    size = rng.integers(1, 9000)
    data[start : start + size] = [bytes(size), rng.bytes(size), b""][seed % 3]
    database.write_bytes(data)
    through_cache()
    through_cache()
    assert through_cache() == 0


def test_a_file_that_cannot_be_opened_is_done_without(database):
    database.mkdir(parents=True)
    assert [through_cache(), through_cache()] == [40, 40]


def test_another_version_finds_nothing(database):
    through_cache()
    assert list(FeatureCache("is09", "jax", KEYS, version=2).read()) == []


def test_entries_of_the_first_release_count_only_for_uncompressed_files(database, tmp_path):
    clips = [Clip(tmp_path / name) for name in ("a.wav", "b.mp3", "c.wav")]
    for clip in clips:
        soundfile.write(clip.path, np.zeros(800), 16000)
    values = VALUES[:3].copy()
    values[2, 100:200] = 0
    database.parent.mkdir()
    with closing(sqlite3.connect(database)) as old, old:
        old.execute("CREATE TABLE features (clip TEXT NOT NULL PRIMARY KEY, data BLOB)")
        old.executemany("INSERT INTO features VALUES (?, ?)", zip(KEYS, map(bytes, values), strict=False))
    [(index, found)] = FeatureCache("is09", "jax", KEYS[:3], clips=clips).read()
    assert index == 0
    np.testing.assert_array_equal(found, VALUES[0])
