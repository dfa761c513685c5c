import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from jaxdecept.data import Clip, Corpus, describe, read_corpus
from jaxdecept.errors import DataError


def test_a_corpus_is_easy_to_build_and_to_take_from():
    corpus = Corpus(
        texts=[" a \n", "b", "c"], labels=[1, 0, 1.0], speakers=[7, 8, 9], metadata={"sex": "FMF"}
    )
    part = corpus.take([2, 0])
    assert (part.ids, part.texts, part.speakers) == (("3", "1"), ("c", "a"), ("9", "7"))
    assert (part.labels.tolist(), part.metadata, part.clips) == ([1, 1], {"sex": ("F", "F")}, None)
    assert part.where(0) == "the corpus, row 3"
    assert corpus.take(corpus.labels == 0).texts == ("b",)
    assert len(corpus.take([])) == 0


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"texts": ["a"], "labels": [0, 1]}, "1 texts, 2 labels"),
        ({"labels": [0, 2]}, "row 2: the label is 2"),
        ({"labels": [np.nan]}, "row 1: the label is nan"),
        ({"ids": ["a", "b", "a"]}, "row 3: the id 'a' is a duplicate of row 1"),
        ({"texts": ["a", None]}, "row 2: the text is None"),
        ({"texts": ["a" * 1_000_001]}, "1,000,000 characters"),
        ({"texts": "one text"}, "in a list"),
        ({"splits": ["train", "other"]}, "row 2: the split is 'other'"),
    ],
)
def test_bad_columns_are_refused(columns, cause):
    with pytest.raises(DataError, match=cause):
        Corpus(**columns)


def test_a_missing_column_is_named_with_its_mend():
    corpus = Corpus(texts=["a"], source="m.csv")
    corpus.require("text", purpose="the word BLSTM")
    with pytest.raises(
        DataError, match=r"m\.csv has no 'audio' column, which the DNN needs.*--column audio="
    ):
        corpus.require("text", "audio", purpose="the DNN")


def test_fingerprints_are_of_content_alone(tmp_path):
    for name, content in zip("abc", "xxy", strict=True):
        (tmp_path / name).write_text(content)
    clips = [tmp_path / "a", tmp_path / "b", tmp_path / "c", tmp_path / "a", Clip(tmp_path / "a", 0, 1)]
    corpus = Corpus(texts=["t", "t ", "t", "u", "t"], clips=clips, labels=[0, 1, 0, 0, 0])
    for column, first_alike in ("audio", [0, 0, 2, 0, 4]), ("text", [0, 0, 0, 3, 0]):
        prints = corpus.fingerprints(column)
        assert [prints.index(each) for each in prints] == first_alike
    assert Corpus(texts=["t"]).fingerprints("audio") == [None]


def test_every_row_with_bad_audio_is_named(tmp_path):
    soundfile.write(tmp_path / "good.wav", np.zeros(16000), 16000)
    (tmp_path / "junk.mp3").write_text("junk")
    (tmp_path / "m.csv").write_text("audio,start\ngood.wav,\ngone.wav,\njunk.mp3,\ngood.wav,5\ngone.wav,1\n")
    corpus = read_corpus(tmp_path / "m.csv")
    assert list(corpus.audio_problems()) == [1, 2, 3, 4]
    lines = r"(?s)m\.csv.*row 3, 6: \S*gone.wav.*not exist.*row 4: \S*junk.mp3.*decoded.*row 5: .*ends at 1 s"
    with pytest.raises(DataError, match=lines):
        corpus.check_audio()
    corpus.take([0]).check_audio()


def test_describe_counts_and_finds_problems(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.zeros(32000), 16000)
    corpus = Corpus(
        texts=["word " * 20, "Word " * 20, "", "no"],
        clips=[Clip(path, 0, 1), Clip(path, 0, 1), Clip(path, 0, 1500), tmp_path / "gone.wav"],
        labels=[1, 1, 1, 1],
        speakers=["ann", "bob", "ann", ""],
        splits=["train", "test", "test", "test"],
    )
    summary = json.loads(json.dumps(describe(corpus), allow_nan=False))
    assert [summary[key] for key in ("rows", "deceptive", "truthful", "speakers")] == [4, 4, 0, 2]
    assert (summary["words"]["total"], summary["seconds"]["total"]) == (41, 4)
    assert (summary["splits"], summary["folds"]) == ({"test": 3, "train": 1}, None)
    expected = ["gone.wav", "cut there: row 3", "Duplicate clips", "Empty texts: row 3", "more: rows 1, 2"]
    expected += ["No speaker", "one class only", "1: ann", "Recordings overlap"]
    for words, problem in zip(expected, summary["problems"], strict=True):
        assert words in problem


def test_describe_needs_no_labels():
    summary = describe(Corpus(texts=["no", "no"]))
    assert (summary["deceptive"], summary["seconds"], summary["problems"]) == (None, None, [])


def test_nothing_heavy_is_imported():
    code = "import sys; from jaxdecept.data import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "pandas", "sklearn", "pyarrow", "av", "soundfile", "chardet"} & set(loaded)
