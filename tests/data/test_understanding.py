"""Which column plays which part, what the labels mean, and how a run remembers both."""

import dataclasses
import json

import pytest

from jaxdecept.cli import main
from jaxdecept.data import Corpus, Reading, read_corpus, speaker_key, write_table
from jaxdecept.errors import DataError


@pytest.fixture
def read(tmp_path):
    def read(table, **options):
        rows = len(next(iter(table.values())))
        write_table(tmp_path / "m.csv", {"text": ["a text"] * rows} | table)
        return read_corpus(tmp_path / "m.csv", **options)

    return read


@pytest.mark.parametrize(
    "name",
    ["speaker_id", "Speaker ID", "SpeakerID", "Participant #", "subject", "author", "spk", "subj.no", "PID"],
)
def test_the_speaker_is_found_under_other_names(read, name):
    corpus = read({name: ["Ann Lee", "p 2", "ann lee"]})
    assert corpus.speakers == ("Ann Lee", "p 2", "Ann Lee")
    assert (corpus.reading.columns["speaker"], corpus.metadata) == (name, {})


@pytest.mark.parametrize(
    "table",
    [
        {"subject": ["Re: lunch", "Your account is locked"]},
        {"subject": ["lunch", "hello"], "to": "ab"},
        {"subject": ["health-care,taxes", "jobs"]},
        {"speaker_gender": "fm"},
        {"participant_age": "12"},
    ],
)
def test_what_is_no_person_is_no_speaker(read, table):
    assert read(table).speakers is None


def test_two_columns_of_speakers_are_refused_until_one_is_chosen(read):
    table = {"author": "aabb", "participant": "xyxy"}
    with pytest.raises(DataError, match=r"'author', 'participant'.*--column"):
        read(table)
    assert read(table, columns={"speaker": "participant"}).speakers == tuple("xyxy")
    assert read(table, columns={"speaker": ""}).speakers is None


def test_our_own_name_wins_unless_it_would_split_a_person(read):
    assert read({"speaker": "aabb", "subject": "xyxy"}).speakers == tuple("aabb")
    assert read({"speaker": "aabb", "speaker_id": "1122"}).speakers == tuple("aabb")
    with pytest.raises(DataError, match="--column"):
        read({"speaker": "aabb", "participant": "xyxy"})


def test_spellings_of_a_speaker_are_one_speaker():
    corpus = Corpus(speakers=["Ann", " ann", "01", 1, 1.0, "10", "1.5", " ", "0", "00"])
    assert corpus.speakers == ("Ann", "Ann", "01", "01", "01", "10", "1.5", "", "0", "0")
    assert speaker_key("ZOË") == speaker_key("Zoe\u0308") != speaker_key("Zoe")


def test_half_an_emoji_is_replaced():
    corpus = Corpus(texts=["so \ud83d", "\ud83d\ude00"], metadata={"note": ["\udc80", ""]})
    assert (corpus.texts, corpus.metadata["note"]) == (("so \ufffd", "😀"), ("\ufffd", ""))


@pytest.mark.parametrize(
    "times",
    [
        {"start_time": [1, 80], "end_time": [2, 81.5]},
        {"Start (s)": [1, 80], "Stop (s)": [2, 81.5]},
        {"start": [1, 80], "duration": [1, 1.5]},
        {"offset": [1, 80], "duration": [1, 1.5]},
        {"onset": [1, 80], "offset": [2, 81.5], "duration": [1, 1.5]},
        {"begin_ms": [1000, 80000], "end_ms": [2000, 81500]},
        {"utt_start": [1, 80], "utt_end": [2, 81.5]},
        {"from": [1, 80], "to": [2, 81.5]},
        {"clipStartMs": [1000, 80000], "clipEndMs": [2000, 81500]},
        {"Begin Time - ss.msec": [1, 80], "End Time - ss.msec": [2, 81.5]},
        {"start": ["0:01", "00:01:20,000"], "end": ["2s", "1:21.5"]},
        {"start": ["0 days 00:00:01", "0 days 00:01:20"], "end": ["0:00:02", "0 days 00:01:21.500000"]},
    ],
)
@pytest.mark.parametrize("audio", ["audio", "audio_filepath"])
def test_times_under_other_names_and_in_other_forms(read, audio, times):
    corpus = read({audio: ["a.wav", "a.wav"]} | times)
    assert [(clip.start, clip.end) for clip in corpus.clips] == [(1, 2), (80, 81.5)]


@pytest.mark.parametrize(
    ("files", "times", "mend"),
    [
        ("aa", {"debut": [1, 80], "fin": [2, 81.5]}, {"start": "debut", "end": "fin"}),
        ("aa", {"start": [1, 80], "length": [1, 1.5]}, {"start": "start", "duration": "length"}),
        ("ab", {"clip_start": [1, 80], "clip_end": [2, 81.5]}, {"start": "clip_start", "end": "clip_end"}),
        (
            "aa",
            {"start_frame": [1, 80], "end_frame": [2, 81.5]},
            {"start": "start_frame", "end": "end_frame"},
        ),
    ],
)
def test_what_may_be_times_is_asked_about(read, files, times, mend):
    table = {"audio": [f"{name}.wav" for name in files]} | times
    with pytest.raises(DataError, match=" ".join(f'--column "{ours}={mend[ours]}"' for ours in mend)):
        read(table)
    assert [(clip.start, clip.end) for clip in read(table, columns=mend).clips] == [(1, 2), (80, 81.5)]
    assert [clip.end for clip in read(table, columns={"end": ""}).clips] == [None, None]


@pytest.mark.parametrize(
    "table",
    [
        {"audio": ["a.wav", "b.wav"], "age": [20, 30], "height": [170, 180]},
        {"audio": ["a.wav", "a.wav"], "audio_channel": [1, 2], "age": [20, 30], "height": [170, 180]},
        {"audio": ["a.wav", "b.wav"], "start_char": [0, 5], "end_char": [4, 9]},
        {"audio": ["a.wav", "a.wav"], "rater": [1, 2], "rating": [5, 1]},
    ],
)
def test_other_numbers_are_no_times(read, table):
    assert {(clip.start, clip.end) for clip in read(table).clips} == {(None, None)}


def test_what_is_no_segment_or_no_recording_stays_metadata(read):
    corpus = read({"file": ["a.wav"], "duration": [3.5], "start_time": ["2021-03-04 10:00"]})
    assert (corpus.clips[0].end, list(corpus.metadata)) == (None, ["duration", "start_time"])
    assert read({"file": ["a.txt"], "start_time": ["soon"]}).clips is None
    with pytest.raises(DataError, match="several columns that may be the start"):
        read({"audio": ["a.wav"], "begin": [1], "onset": [2]})
    with pytest.raises(DataError, match="not a time"):
        read({"audio": ["a.wav"], "start": ["00:01:23:12"]})


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ("fake real real fkae", {"deceptive": "fake"}, r"row 5: .*'real' \(2\).*'fkae' \(1\).*--truthful"),
        ("fake real odd", {"deceptive": "fake", "truthful": "real"}, "row 4: .*'odd'"),
        ("fake real", {"deceptive": "fake,satire"}, "no label is 'satire'"),
        ("lie lie", {"deceptive": "lei"}, "no label is 'lei'"),
        ("lie deceptive", {"deceptive": "lie"}, "row 3: .*'deceptive'"),
        ("lie NA", {"deceptive": "lie"}, "row 3: the label 'NA' is missing"),
        ("a b", {"deceptive": "a", "truthful": "a,b"}, "in both"),
    ],
)
def test_no_label_becomes_truthful_by_default(read, labels, options, cause):
    with pytest.raises(DataError, match=cause):
        read({"label": labels.split()}, **options)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ("fake real genuine", {"deceptive": "Fake", "truthful": "real, genuine"}, [1, 0, 0]),
        ("fake real", {"truthful": "real"}, [1, 0]),
        ("omission none", {"truthful": "none"}, [1, 0]),
        ("1 1", {"deceptive": "0"}, [0, 0]),
    ],
)
def test_named_labels(read, labels, options, expected):
    assert read({"label": labels.split()}, **options).labels.tolist() == expected


@pytest.mark.parametrize(
    "name", ["truth", "Veracity", "is_genuine", "not_lie", "factual", "innocent", "Wahrheit"]
)
def test_one_is_not_deceptive_under_a_name_about_truth(read, name):
    with pytest.raises(DataError, match="--deceptive"):
        read({name: "10"}, columns={"label": name})
    assert read({name: "10"}, columns={"label": name}, truthful="1").labels.tolist() == [0, 1]


def test_an_earlier_reading_is_used_where_it_fits(read):
    first = read({"story": "ab", "y": "01"}, columns={"text": "story", "label": "y"}, deceptive="0")
    assert first.reading == Reading(
        {"text": "story", "label": "y"}, {"0": 1, "1": 0}, {"0": 1, "1": 1}, "utf-8"
    )
    like = Reading(**json.loads(json.dumps(dataclasses.asdict(first.take([0]).reading))))
    again = read({"story": "cd", "y": "10"}, like=like)
    assert (again.texts, again.labels.tolist()) == (("c", "d"), [0, 1])
    assert read({"y": "10"}, like=like, deceptive="1").labels.tolist() == [1, 0]
    assert read({"is_lie": "10"}, like=like).labels.tolist() == [1, 0]
    assert read({"y": ["lie", "truth"]}, like=like).labels.tolist() == [1, 0]


def test_a_run_reads_new_data_as_it_read_its_own(tmp_path, capsys):
    for name, first in ("old.csv", 0), ("new.csv", 40):
        stories = [
            f"{('honestly never', 'went home')[row % 2]} item{row}" for row in range(first, first + 40)
        ]
        write_table(tmp_path / name, {"story": stories, "label": [0, 1] * 20})
    options = ["--column", "text=story", "--deceptive", "0", "--out", str(tmp_path / "run")]
    assert main(["train", "ngram", "--data", str(tmp_path / "old.csv"), *options]) == 0
    assert "'0' is deceptive (20)" in capsys.readouterr().err
    assert main(["evaluate", str(tmp_path / "run"), str(tmp_path / "new.csv"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test"]["accuracy"] == 1


def test_inspect_shows_what_was_understood(tmp_path, capsys):
    (tmp_path / "m.csv").write_bytes("Story,spk,label\nя,a,x\nты,b,y\nмы,A,y\n".encode("cp1251"))
    options = ["--column", "text=story", "--truthful", "y", "--encoding", "cp1251"]
    assert main(["inspect", str(tmp_path / "m.csv"), *options]) == 0
    shown = capsys.readouterr().out
    for fact in "cp1251", "text: 'Story'", "speaker: 'spk'", "'y' is truthful (2)", "kept apart 2 speakers":
        assert fact in shown


def test_an_option_given_twice_is_refused(tmp_path, capsys):
    for option in "--data", "--deceptive", "--features":
        with pytest.raises(SystemExit, match="2"):
            main(["train", "ngram", "--out", str(tmp_path), option, "a", option, "b"])
        assert f"{option} is given twice" in capsys.readouterr().err
    assert main(["inspect", "m.csv", "--column", "text=a", "--column", "Text=b"]) == 1
    assert "both 'a' and 'b'" in capsys.readouterr().err
