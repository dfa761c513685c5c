import csv
import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import read_clips
from jaxdecept.data.segmenting.key_presses import CONFLICT, NO_PRESS, label_units
from jaxdecept.data.segmenting.textgrid import Interval, write_textgrid
from jaxdecept.errors import DataError


def call(*words):
    return main(list(map(str, words)))


def planted(seed, count=40, rate=16000, noise=1e-3):
    """Synthetic voiced bursts between pauses from 50 ms up, each with a 25 ms gap that is no pause."""
    random = np.random.default_rng(seed)
    pauses = np.where(np.arange(count) % 3, random.uniform(0.05, 0.6, count), 0.05)
    spans = np.column_stack([pauses, random.uniform(0.15, 0.8, count)]).cumsum().reshape(-1, 2)
    time = np.arange(int((spans[-1, 1] + 0.3) * rate)) / rate
    samples = noise * random.standard_normal(len(time))
    for start, end in spans:
        inside = np.arange(*np.searchsorted(time, [start, end]))
        inside = inside[np.abs(time[inside] - (start + end) / 2) > 0.0125]
        phase = 2 * np.pi * random.uniform(80, 250) * time[inside]
        samples[inside] += random.uniform(0.05, 0.25) * sum(np.sin(k * phase) / k for k in range(1, 8))
    return samples, spans


def times(corpus):
    return np.array([(clip.start, clip.end) for clip in corpus.clips])


@pytest.fixture
def interview(tmp_path):
    """A recording, its words, and presses: none in unit 1, both keys in unit 2, and F in the odd units."""
    samples, spans = planted(0)
    soundfile.write(tmp_path / "ann.wav", samples, 16000)
    words = []
    for unit, (start, end) in enumerate(spans.round(3).tolist()):
        middle = round((start + end) / 2, 3)
        words += [Interval(start, middle - 0.01, "silent"), Interval(middle - 0.01, middle, "sp")]
        words.append(Interval(middle, end, ["yes", "never"][unit % 2]))
    write_textgrid(tmp_path / "ann.TextGrid", "words", words, len(samples) / 16000)
    presses = [f"{end + 0.02:.3f};{'TF'[unit % 2]}" for unit, (_, end) in enumerate(spans) if unit]
    (tmp_path / "ann.csv").write_text(
        "\n".join(["Time;Key", *presses, f"{spans[1, 0] + 0.05:.3f};t"]).replace(".", ",")
    )
    return spans


@pytest.mark.parametrize(("rate", "noise", "offset"), [(16000, 0, 0), (44100, 1e-3, 0.1), (8000, 6e-3, 0)])
def test_planted_pauses_are_found_within_20_ms(tmp_path, rate, noise, offset):
    samples, spans = planted(rate, rate=rate, noise=noise)
    soundfile.write(tmp_path / "a.flac", samples + offset, rate)
    facts = jaxdecept.segment(tmp_path / "a.flac", tmp_path / "out/units.csv", silence_db=30)
    np.testing.assert_allclose(times(jaxdecept.read_corpus(tmp_path / "out/units.csv")), spans, atol=0.02)
    assert facts["statistics"]["seconds"]["mean"] == pytest.approx(np.diff(spans).mean(), abs=0.01)


def test_padding_is_not_taken_for_the_noise(tmp_path):
    samples, spans = planted(0, noise=8e-3)
    soundfile.write(tmp_path / "a.wav", np.pad(samples, (0, 80_000)), 16000)
    assert jaxdecept.segment(tmp_path / "a.wav", tmp_path / "units.csv", silence_db=30)["units"] == len(spans)


def test_a_named_key_must_occur_beside_one_other_and_labels_are_no_transcript(interview, tmp_path):
    audio, keys, out = tmp_path / "ann.wav", tmp_path / "keys.csv", tmp_path / "units.csv"
    for presses, message in ("1,J\n2,K\n3,space\n4,K", "row 4"), ("1,J\n2,", "row 3"), ("1,K", "No key"):
        keys.write_text(f"time,key\n{presses}")
        with pytest.raises(DataError, match=message):
            jaxdecept.segment(audio, out, keypresses=keys, deceptive="j")
    keys.write_text("time,key\n0.5,J\n1,J\n3,K")
    write_textgrid(
        grid := tmp_path / "v.TextGrid", "veracity", [Interval(1, 2, "Lie"), Interval(3, 4, "T")], 5
    )
    assert jaxdecept.segment(audio, out, textgrid=grid, keypresses=keys, deceptive="j")["early_presses"] == 1
    corpus = jaxdecept.read_corpus(out)
    assert (corpus.labels.tolist(), corpus.texts) == ([1, 0], None)


def test_keys_are_listed_for_each_class_and_read_in_a_named_encoding(interview, tmp_path):
    keys = tmp_path / "keys.csv"
    keys.write_bytes("time,key\n1.5,ложь\n3.5,правда\n5.5,верно".encode("cp1251"))
    write_textgrid(
        grid := tmp_path / "w.TextGrid", "w", [Interval(at, at + 1, "дома") for at in (1, 3, 5)], 7
    )
    grid.write_bytes(grid.read_text("utf-8").encode("cp1251"))
    files = "--textgrid", grid, "--keypresses", keys, "--out", tmp_path / "units.csv"
    options = "--deceptive", "ложь", "--truthful", "правда,верно", "--encoding", "cp1251"
    assert call("segment", tmp_path / "ann.wav", *files, *options) == 0
    corpus = jaxdecept.read_corpus(tmp_path / "units.csv")
    assert (corpus.labels.tolist(), corpus.texts) == ([1, 0, 0], ("дома",) * 3)


def tiers(tmp_path, **texts):
    """Segments a recording whose tiers have one text for each second."""
    soundfile.write(tmp_path / "a.wav", np.zeros(8000 * 12), 8000)
    (name, first), *more = (
        (name, [Interval(at, at + 1, text) for at, text in enumerate(each.split("|"))])
        for name, each in texts.items()
    )
    write_textgrid(tmp_path / "a.TextGrid", name, first, 12, dict(more))

    def segment(grid="a.TextGrid", out="units.csv", **settings):
        jaxdecept.segment(tmp_path / "a.wav", tmp_path / out, textgrid=tmp_path / grid, **settings)
        return jaxdecept.read_corpus(tmp_path / out)

    return segment


@pytest.mark.parametrize(
    ("name", "lie", "truth", "deceptive"),
    [("veracity", "LIE", "TRUTH", None), ("lie", "true", "false", None), ("v", "Lüge", "wahr", "lüge")],
)
def test_a_tier_of_labels_divides_and_labels_the_units(tmp_path, name, lie, truth, deceptive):
    segment = tiers(tmp_path, words="well|I|did|we|left||why", **{name: f"|{lie}|{lie}|{truth}|{truth}"})
    corpus = segment(tier=name, words="words", deceptive=deceptive)
    assert times(corpus).tolist() == [[1, 3], [3, 5]]
    assert (corpus.texts, corpus.labels.tolist()) == (("I did", "we left"), [1, 0])
    segment("units.units.TextGrid", "again.csv", tier="labels", words="units")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "units.csv").read_text()


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("lie|truth|truht", {"tier": "v"}, r"'truht' \(1\)"),
        ("true|false", {"tier": "v"}, "--deceptive"),
        ("lie|truth", {"words": "v"}, "Give it as --tier"),
    ],
)
def test_unclear_tiers_of_labels_are_refused(tmp_path, labels, settings, message):
    with pytest.raises(DataError, match=message):
        tiers(tmp_path, v=labels)(**settings)


def test_the_marks_of_aligners_are_no_words(tmp_path):
    corpus = tiers(tmp_path, words="sp|I|{SL}|WAS|{NS}|at {BR} home (I think)|[laughter]|<unk>|no|<SIL>")()
    assert corpus.texts == ("I", "WAS", "at home (I think)", "no")
    assert times(corpus).tolist() == [[1, 2], [3, 4], [5, 6], [7, 9]]


def test_the_chosen_channel_is_segmented_and_is_what_a_model_hears(tmp_path):
    (left, _), (right, spans) = planted(1), planted(2, count=5)
    soundfile.write(tmp_path / "a.wav", np.column_stack([left[: len(right)], right]), 16000, "FLOAT")
    jaxdecept.segment(tmp_path / "a.wav", tmp_path / "units.csv", channel=2, silence_db=30)
    corpus = jaxdecept.read_corpus(tmp_path / "units.csv")
    np.testing.assert_allclose(times(corpus), spans, atol=0.02)
    clip = corpus.clips[1]
    heard = dict(read_clips([clip, other := jaxdecept.Clip(clip.path, clip.start, clip.end, 1)]))
    for samples, channel in zip((heard[0], heard[1]), (right, left), strict=True):
        np.testing.assert_allclose(
            samples, channel[round(clip.start * 16000) : round(clip.end * 16000)], atol=1e-6
        )
    assert len(set(jaxdecept.Corpus(clips=[clip, other]).fingerprints("audio"))) == 2
    with pytest.raises(DataError, match="no channel 3"):
        jaxdecept.segment(tmp_path / "a.wav", tmp_path / "other.csv", channel=3)


def test_the_papers_rule_for_key_presses():
    starts = np.array([1.0, 2, 3, 4, 5])
    presses = {0.5: 1, 1.0: 0, 1.99: 0, 3.1: 0, 3.9: 1, 4.0: 1, 99: 0}
    found = label_units(starts, np.array(list(presses)), np.array(list(presses.values())))
    assert found.tolist() == [0, NO_PRESS, CONFLICT, 1, 0]


def test_two_commands_make_a_hybrid_which_then_scores_each_unit(interview, tmp_path, capsys):
    audio, grid, units = tmp_path / "ann.wav", tmp_path / "ann.TextGrid", tmp_path / "units.csv"
    marks = "--textgrid", grid, "--tier", "words", "--keypresses", tmp_path / "ann.csv"
    assert call("segment", audio, *marks, "--out", units) == 0
    assert "Dropped 1 with no key press and 1 whose presses disagree" in capsys.readouterr().out
    assert call("train", "hybrid", "--data", units, "--out", tmp_path / "run", "--set", "train.epochs=2") == 0
    assert (tmp_path / "run/report.html").exists()
    corpus = jaxdecept.read_corpus(units)
    np.testing.assert_allclose(times(corpus), interview[2:], atol=1e-3)
    assert corpus.texts == ("silent yes", "silent never") * 19
    assert corpus.labels.tolist() == [0, 1] * 19
    assert "words,2,2,2.0,2.0,0.0" in (tmp_path / "units.summary.csv").read_text()

    capsys.readouterr()
    assert call("predict", tmp_path / "run", "--audio", audio, "--segment", "--textgrid", grid) == 0
    lines = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    np.testing.assert_allclose([(float(x["start"]), float(x["end"])) for x in lines], interview, atol=1e-3)
    expected = jaxdecept.load(tmp_path / "run").predict_proba(corpus)
    np.testing.assert_allclose([float(x["p_deceptive"]) for x in lines[2:]], expected, atol=1e-5)
    assert call("predict", tmp_path / "run", "--audio", audio, "--segment", "--silence-db", 30) == 1
    assert "--textgrid" in capsys.readouterr().err


def test_words_join_units_from_the_audio_and_the_written_textgrid_gives_them_again(interview, tmp_path):
    audio, first, second = tmp_path / "ann.wav", tmp_path / "first.csv", tmp_path / "second.csv"
    jaxdecept.segment(audio, first, textgrid=tmp_path / "ann.TextGrid", words="words", silence_db=30)
    assert jaxdecept.read_corpus(first).texts == ("silent yes", "silent never") * 20
    jaxdecept.segment(audio, second, textgrid=tmp_path / "first.units.TextGrid")
    assert first.read_text() == second.read_text()
    with pytest.raises(DataError, match="may hold corrections"):
        jaxdecept.segment(audio, first)
    with pytest.raises(DataError, match="replace the input"):
        jaxdecept.segment(audio, first, textgrid=tmp_path / "first.units.TextGrid", overwrite=True)


def test_a_folder_names_its_speakers_and_needs_a_file_for_each_recording(interview, tmp_path):
    (tmp_path / "bob").mkdir()
    (tmp_path / "._ann.wav").write_text("clutter")
    (tmp_path / "bob/1.WAV").write_bytes((tmp_path / "ann.wav").read_bytes())
    with pytest.raises(DataError, match="0 for 'bob/1'"):
        jaxdecept.segment(tmp_path, tmp_path / "out/units.csv", keypresses=tmp_path)
    (tmp_path / "bob/1.tsv").write_text("time\tkey\n1.0\tlie\n")
    facts = jaxdecept.segment(tmp_path, tmp_path / "out/units.csv", keypresses=tmp_path, silence_db=30)
    assert jaxdecept.read_corpus(tmp_path / "out/units.csv").speakers == ("ann",) * 38 + ("bob",)
    assert (facts["units"], facts["labels"]["no_press"]) == (80, 40)
    assert (tmp_path / "out/units.units/bob/1.TextGrid").exists()


@pytest.mark.parametrize(
    ("presses", "message"),
    [
        ("time,key\n1500,T", "row 2.*outside the recording"),
        ("time,key\n1,T\n2,space", "row 3.*'space'"),
        ("time,key\nsoon,T", "row 2.*not a time"),
        ("seconds,key\n1,T", "column 'time'"),
        ("time,key\n", "None of the 40 units"),
    ],
)
def test_unclear_key_presses_are_refused_and_nothing_is_written(interview, tmp_path, presses, message):
    (tmp_path / "keys.csv").write_text(presses)
    with pytest.raises(DataError, match=message):
        jaxdecept.segment(
            tmp_path / "ann.wav", tmp_path / "out/units.csv", keypresses=tmp_path / "keys.csv", silence_db=30
        )
    assert not (tmp_path / "out").exists()


def test_silence_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 16000)
    with pytest.raises(DataError, match="No speech"):
        jaxdecept.segment(tmp_path / "a.wav", tmp_path / "units.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_61_minutes_segment_in_under_1_gb(tmp_path):
    samples, spans = planted(3, rate=44100)
    repeats = int(61 * 60 * 44100 / len(samples)) + 1
    samples = (samples * 32767).astype(np.int16)
    with soundfile.SoundFile(tmp_path / "long.wav", "w", 44100, 1) as file:
        for _ in range(repeats):
            file.write(samples)
    script = "import sys, jaxdecept; print(jaxdecept.segment(*sys.argv[1:], silence_db=30)['units']); "
    script += "print(open('/proc/self/status').read())"
    words = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "long.wav", tmp_path / "a.csv"], text=True
    ).split()
    (tmp_path / "long.wav").unlink()
    assert int(words[0]) == repeats * len(spans)
    assert int(words[words.index("VmHWM:") + 1]) < 500_000  # kB
