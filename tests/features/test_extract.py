"""From files to features: order, the cache, bad files, bounded work and the reference back end."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import soundfile

from jaxdecept.data.audio import Clip
from jaxdecept.errors import ConfigError, DataError, JaxdeceptError
from jaxdecept.features import KINDS, extract, extraction, feature_names, feature_set, is09, mfcc
from jaxdecept.features.cache import FeatureCache
from tests.features.programs import compiled_during
from tests.features.sounds import RATE, voice


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """The clips that have been handed to the decoder."""
    seen, read_clips = [], extraction.read_clips
    monkeypatch.setattr(extraction, "read_clips", lambda clips: seen.extend(clips) or read_clips(clips))
    return seen


def write(folder, waveforms):
    clips = [Clip(folder / f"{index}.wav") for index in range(len(waveforms))]
    for clip, waveform in zip(clips, waveforms, strict=True):
        soundfile.write(clip.path, waveform, RATE, "FLOAT")
    return clips


def start_script(folder, name, code):
    (folder / name).write_text(textwrap.dedent(code))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, name], cwd=folder, **pipes)


WAVEFORMS = [voice(length, length) for length in (50000, 208, 9000, 700, 16000)]


@pytest.mark.parametrize(("kind", "of_waveforms"), [("is09", is09), ("mfcc", mfcc)])
def test_rows_are_right_when_fresh_cached_reordered_or_rewritten(tmp_path, decoded, kind, of_waveforms):
    def check(clips, waveforms, expect_decoded):
        decoded.clear()
        for row, expected in zip(extract(clips, kind), of_waveforms(waveforms, RATE), strict=True):
            np.testing.assert_allclose(row, expected, rtol=1e-4, atol=1e-4, strict=True)
        assert decoded == expect_decoded

    clips = write(tmp_path, WAVEFORMS)
    check(clips, WAVEFORMS, clips)
    check(clips[::-1], WAVEFORMS[::-1], [])

    before = clips[0].path.stat()
    write(tmp_path, [WAVEFORMS[0][::-1]])
    os.utime(clips[0].path, ns=(before.st_atime_ns, before.st_mtime_ns))
    part = Clip(clips[4].path, 0.25, 0.5)
    check(
        [clips[1], part, clips[0]],
        [WAVEFORMS[1], WAVEFORMS[4][4000:8000], WAVEFORMS[0][::-1]],
        [part, clips[0]],
    )


def test_kinds_and_back_ends_are_cached_apart(tmp_path, decoded, opensmile):
    clips = write(tmp_path, WAVEFORMS[1:2])
    for kind, backend in [("is09", "jax"), ("mfcc", "jax"), ("is09", "reference")] * 2:
        extract(clips, kind, backend=backend)
    assert decoded == clips * 3


def test_without_the_cache_nothing_is_hashed_or_written(tmp_path, cache_folder, monkeypatch):
    monkeypatch.delattr(extraction, "clip_fingerprints")
    assert extract(write(tmp_path, WAVEFORMS), "is09", cache=False).shape == (5, 384)
    assert not cache_folder.exists()


@pytest.mark.parametrize("backend", ["jax", "reference"])
def test_all_bad_files_are_named_and_good_ones_are_kept(tmp_path, decoded, backend, request):
    if backend == "reference":
        request.getfixturevalue("opensmile")
    good = write(tmp_path, WAVEFORMS)
    (tmp_path / "text.wav").write_text("not audio")
    bad = [Clip(tmp_path / name) for name in ("missing.wav", "text.wav", "gone.wav")]
    with pytest.raises(DataError, match=r"(?s)missing\.wav.*text\.wav.*gone\.wav"):
        extract([bad[0], *good[:3], bad[1], *good[3:], bad[2]], "is09", backend=backend)
    decoded.clear()
    extract(good, "is09", backend=backend)
    assert decoded == []


def test_a_clip_without_a_fingerprint_is_not_cached():
    cache = FeatureCache("is09", "jax", [None, "known"])
    list(cache.keep(enumerate(np.ones((2, 3)))))
    assert [index for index, _ in cache.read()] == [1]


def test_two_processes_share_the_cache_and_a_kill_loses_no_committed_row(tmp_path):
    code = """
        import os, signal
        import numpy as np
        from jaxdecept.features import cache

        cache._SECONDS_BETWEEN_COMMITS = -1
        store = cache.FeatureCache("is09", "jax", [str(index) for index in range(300)])
        for index, _ in store.keep((index, np.full(384, index)) for index in range({}, 300)):
            if index == {}:
                os.kill(os.getpid(), signal.SIGKILL)
    """
    writers = [
        start_script(tmp_path, f"from_{first}.py", code.format(first, first + 99)) for first in (0, 80)
    ]
    assert [writer.communicate()[1] for writer in writers] == ["", ""]
    kept = dict(FeatureCache("is09", "jax", [str(index) for index in range(300)]).read())
    assert list(kept) == list(range(180))
    assert all((values == index).all() for index, values in kept.items())


def test_results_come_before_much_audio_has_been_read():
    second = voice(RATE)
    clips = ((index, second) for index in range(10_000))
    next(feature_set("is09").extractor("jax")(clips))
    assert next(clips)[0] < 1000


def test_clips_of_any_length_up_to_41_seconds_share_few_programs(caplog):
    lengths = [*np.random.default_rng(0).integers(1, 14 * RATE, 80), 40 * RATE]
    waveforms = [np.zeros(length) for length in lengths]
    assert len(compiled_during(lambda: is09(waveforms, RATE), caplog)) <= 3
    assert len(compiled_during(lambda: mfcc(waveforms, RATE, step=123), caplog)) == 1
    assert compiled_during(lambda: is09([waveform[::2] for waveform in waveforms], RATE), caplog) == []


@pytest.mark.parametrize("kind", KINDS)
def test_every_reference_set_is_finite_on_tiny_and_silent_clips(tmp_path, opensmile, kind):
    clips = write(tmp_path, [voice(1), voice(208), np.zeros(208), np.zeros(8000), voice(1000)])
    for row in extract(clips, kind, backend="reference", cache=False):
        assert row.shape[-1] == len(feature_names(kind))
        assert np.isfinite(row).all()


def test_is13_is_opensmiles_and_full_scale_does_not_wrap(tmp_path, opensmile):
    loud = np.clip(9 * voice(4000), -1, 1)
    smile = opensmile.Smile(opensmile.FeatureSet.IS13)
    expected = smile(np.minimum(loud, 32767 / 32768), RATE).reshape(1, 6373)
    np.testing.assert_array_equal(extract(write(tmp_path, [loud]), "is13", backend="reference"), expected)
    assert list(feature_names("is13")) == smile.feature_names


def test_a_script_without_a_main_guard_loads_little_and_uses_workers(tmp_path, opensmile):
    code = """
        import sys
        import numpy as np
        from jaxdecept.features import is09

        waveforms = np.random.default_rng(0).uniform(-1, 1, (5, 160000)) * np.linspace(0.1, 1, 5)[:, None]
        ours = is09(waveforms, 16000)
        print([name for name in ("flax", "pandas", "opensmile") if name in sys.modules])
        print(np.allclose(is09(waveforms, 16000, backend="reference")[:, 0], ours[:, 0], rtol=1e-4))
    """
    output, errors = start_script(tmp_path, "unguarded.py", code).communicate()
    assert output.split() == ["[]", "True"], errors
    assert "fork" not in errors


def test_progress_is_shown_only_when_asked_and_on_a_terminal(tmp_path, capsys, monkeypatch):
    clips = write(tmp_path, WAVEFORMS)
    monkeypatch.setattr("jaxdecept.features.extraction._QUIET_SECONDS", 0)
    extract(clips, "mfcc", progress=True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    extract(clips, "mfcc")
    assert capsys.readouterr().err == ""
    extract(clips, "mfcc", progress=True)
    assert "0/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "backend", "message"),
    [
        ("IS09", "jax", "Did you mean 'is09'"),
        ("is09", "referense", "Did you mean 'reference'"),
        ("is10", "jax", 'backend = "reference"'),
    ],
)
def test_wrong_choices_are_refused_before_any_file_is_read(kind, backend, message):
    with pytest.raises(ConfigError, match=message):
        extract([Clip("missing.wav")], kind, backend=backend)


def test_names_of_an_unknown_kind_are_refused():
    with pytest.raises(ConfigError, match="Did you mean 'mfcc'"):
        feature_names("mfc")


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_speech_features", None)
    with pytest.raises(JaxdeceptError, match=r"\[opensmile\]"):
        mfcc([voice(800)], RATE, backend="reference")
