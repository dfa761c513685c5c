"""The files that we write, and the caches."""

import argparse
import hashlib
import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept import files
from jaxdecept.cli import main
from jaxdecept.cli.runtime import configure_jax
from jaxdecept.data import write_table
from jaxdecept.errors import DataError
from jaxdecept.features import feature_names
from jaxdecept.features.export import write_features


def call(*words):
    return main(list(map(str, words)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    columns = {
        "id": [f"имя {row}" for row in range(40)],
        "text": [f"{['дома', 'никогда'][row % 2]} {row}" for row in range(40)],
        "label": [["truth", "lie"][row % 2] for row in range(40)],
        "заметка": [f"x{row}" for row in range(40)],
    }
    write_table(folder / "data.csv", columns)
    assert call("train", "ngram", "--data", folder / "data.csv", "--out", folder / "run") == 0
    return folder / "run", folder / "data.csv"


def test_predict_replaces_only_its_own_predictions(trained, tmp_path, capsys):
    run, data = trained
    (tmp_path / "a.wav").write_bytes(b"RIFF\xff")
    (tmp_path / "notes.csv").write_text("id,p_deceptive,prediction,my notes\n")
    (tmp_path / "link.csv").hardlink_to(data)
    for path in [data, *tmp_path.iterdir(), *filter(Path.is_file, run.rglob("*"))]:
        before = path.read_bytes()
        assert call("predict", run, data, "--out", path) == 1
        assert "would replace" in capsys.readouterr().err
        assert path.read_bytes() == before
    (tmp_path / "scores.csv").touch()
    assert call("predict", run, data, "--out", tmp_path / "scores.csv") == 0
    assert call("predict", run, "--text", "дома", "--out", tmp_path / "scores.csv") == 0
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npz", ".npy"])
def test_features_replace_only_features(tmp_path, suffix, capsys):
    out = tmp_path / f"x{suffix}"
    soundfile.write(tmp_path / "a.wav", np.zeros(800), 16000)
    (tmp_path / "m.csv").write_text("audio\na.wav")

    def refusal(data=tmp_path / "m.csv"):
        status = main(["features", str(data), "--out", str(out)])
        return status and capsys.readouterr().err

    assert not refusal()
    assert not refusal()
    assert "the input" in refusal(out)
    if suffix == ".npy":
        np.save(out, np.zeros((1, 384), np.float32))
    else:
        write_features(out, ["a"], feature_names("mfcc"), [np.ones((2, 13), np.float32)])
        assert not refusal()
        write_features(out, ["a"], ["mine"], np.ones((1, 1)))
    assert "not as `jaxdecept features` wrote it" in refusal()
    out.write_bytes(b"\xff anything else")
    assert "not as `jaxdecept features` wrote it" in refusal()
    assert out.read_bytes() == b"\xff anything else"


def test_a_url_is_no_local_folder(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert call("train", "ngram", "--data", trained[1], "--out", "gs://bucket/run") == 1
    assert "gs://bucket/run is a URL" in capsys.readouterr().err
    with pytest.raises(DataError, match="is a URL"):
        jaxdecept.segment("a.wav", "s3://bucket/units.csv")
    assert list(tmp_path.iterdir()) == []
    assert files.local_path("~/a") == tmp_path / "a"
    assert files.local_path("runs/12:30/a") == Path("runs/12:30/a")


def test_a_reader_that_stops_early_gets_no_error_message(trained, monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert call("predict", *trained) == 1
    assert capsys.readouterr().err == ""


def test_output_in_a_narrow_encoding(trained, monkeypatch):
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True)
    )
    assert call("inspect", trained[1]) == 0
    assert "заметка".encode("cp1252", "backslashreplace") in written.getvalue()
    assert call("predict", *trained) == 0
    assert "имя 39".encode() in written.getvalue()


@pytest.mark.skipif(sys.platform == "win32", reason="has no modes")
@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_the_umask_decides_the_mode_of_weights(tmp_path, umask):
    previous = os.umask(umask)
    try:
        files.write_arrays(tmp_path, {"w": np.ones(2)})
    finally:
        os.umask(previous)
    assert stat.S_IMODE((tmp_path / "weights.safetensors").stat().st_mode) == 0o666 & ~umask


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path / "file" / "cache"))
    assert files.cached_folder("demo/one", Path.mkdir).is_dir()
    files.write_text(files.cache_dir("compiled") / "a", "kept")
    assert (files.cache_dir("compiled") / "a").read_text() == "kept"


def test_a_read_only_cache_still_gives_what_it_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path))
    folder = files.cached_folder("demo/two", Path.mkdir)
    files.write_bytes(files.cache_dir("downloads") / "a.zip", b"zip")
    monkeypatch.setattr(files, "can_write", lambda folder: False)  # Modes do not bind root.
    assert files.cached_folder("demo/two", pytest.fail) == folder
    found = files.download("unused/a.zip", sha256=hashlib.sha256(b"zip").hexdigest())
    assert found == tmp_path / "downloads" / "a.zip"


def test_a_truncated_compiled_program_is_written_again(tmp_path):
    script = """if True:
        import jax
        from jaxdecept.cli import runtime
        from jaxdecept.files import cache_dir

        runtime.configure_jax()
        with runtime.mending_compiled_programs():
            for _ in range(3):
                jax.jit(lambda x: x + 1)(1.0)
                [entry] = cache_dir("compiled").glob("*-cache")
                assert entry.stat().st_size > 100
                entry.write_bytes(entry.read_bytes()[:100])
                jax.clear_caches()
    """
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    environment["JAXDECEPT_CACHE"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "compilation cache" not in done.stderr


@pytest.mark.parametrize(
    ("chosen", "changes"),
    [(None, {}), ("gs://bucket/cache", {}), ("local", {"jax_enable_compilation_cache": False})],
)
def test_several_hosts_share_a_compile_cache_or_have_none(monkeypatch, chosen, changes):
    made = {}
    config = argparse.Namespace(values={"jax_compilation_cache_dir": chosen}, update=made.__setitem__)
    monkeypatch.setattr("jax.config", config)
    monkeypatch.setenv("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "10")
    configure_jax(several_hosts=True)
    assert made == changes
