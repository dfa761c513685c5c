import io

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import soundfile

import jaxdecept
from jaxdecept import read_corpus
from jaxdecept.data import describe, read_clips, write_table
from jaxdecept.data.same_sound import identify_sounds
from jaxdecept.errors import DataError

FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "datasets": datasets.Dataset.from_dict,
}
ROWS = {
    "Text": ["I was in. ", "Never!", None, "Yes"],
    "is_lie": [False, True, True, False],
    "Participant ID": [1, 2, 1, None],
    "age": [31.5, None, 31.5, 40.0],
}
FIELDS = "ids", "texts", "metadata"


@pytest.fixture(params=FRAMES)
def make(request):
    return FRAMES[request.param]


def samples_of(corpus):
    found = dict(read_clips(corpus.clips))
    return [found[row] for row in range(len(corpus))]


def test_a_frame_is_read_as_its_file_is(make, tmp_path):
    pd.DataFrame(ROWS).to_csv(tmp_path / "m.csv", index=False)
    from_file, corpus = read_corpus(tmp_path / "m.csv"), read_corpus(make(ROWS))
    assert [getattr(corpus, name) for name in FIELDS] == [getattr(from_file, name) for name in FIELDS]
    assert corpus.labels.tolist() == [0, 1, 1, 0]
    assert list(map(jaxdecept.data.speaker_key, corpus.speakers)) == ["1", "2", "1", ""]
    assert corpus.reading.columns == from_file.reading.columns


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", "b"], "label": ["lie", None]}, "row 2: the label is empty"),
        ({"text": ["a", "b"], "label": ["x", "y"]}, "--deceptive"),
        ({"text": ["a", "b"], "id": [7, 7]}, "duplicate of row 1"),
        ({"story": ["a"]}, "no 'text' column"),
        ({"audio": [[0.1, 0.2]]}, "row 1: the audio is not a path.*sampling_rate"),
        ({"audio": [{"array": [0.1]}]}, "row 1: the audio lacks"),
    ],
)
def test_a_frame_has_a_manifests_errors(make, columns, message):
    with pytest.raises(DataError, match=message):
        read_corpus(make(columns))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "no corpus"),
        (pl.LazyFrame({"text": ["a"]}), "LazyFrame is no corpus"),
        ({"text": "one"}, "a value for each row"),
        ({"text": ["a"], "label": [0, 1]}, "differ in length"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": ["a"]})), "'train' is a Dataset"),
        ([], "empty"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        read_corpus(source)


def test_labels_are_read_by_their_meaning():
    names = datasets.ClassLabel(names=["deceptive", "truthful"])
    table = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 1, 1]}).cast_column(
        "label", names
    )
    assert read_corpus(table.select([1, 0])).labels.tolist() == [0, 1]
    assert read_corpus({"text": ["a", "b"], "label": [0, 1]}, deceptive=0).labels.tolist() == [1, 0]


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"text": ["a", "b"], "speaker": ["ann", "bob"]}).set_index("speaker")
    assert read_corpus(frame).speakers == ("ann", "bob")


@pytest.mark.parametrize(("dtype", "rate"), [("int16", 16000), ("float32", 16000), ("float32", 22050)])
def test_a_waveform_is_the_sound_of_its_file(make, tmp_path, dtype, rate):
    paths = [str(tmp_path / f"{seed}.wav") for seed in range(2)]
    for seed, path in enumerate(paths):
        soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, rate // 4), rate)
    cells = [{"array": soundfile.read(path, dtype=dtype)[0], "sampling_rate": rate} for path in paths]
    times = {"start": [0.0, 0.1], "end": [0.25, 0.2]}
    files, memory = (read_corpus(make({"audio": audio} | times)) for audio in (paths, cells))
    for expected, samples in zip(samples_of(files), samples_of(memory), strict=True):
        np.testing.assert_allclose(samples, expected, atol=1e-6)
    assert identify_sounds(memory.clips) == identify_sounds(files.clips)
    assert describe(memory)["seconds"] == describe(files)["seconds"]
    assert len(set(memory.fingerprints("audio"))) == 2


def test_an_embedded_file_is_decoded():
    file, samples = io.BytesIO(), np.arange(-800, 800, dtype=np.int16)
    soundfile.write(file, samples, 16000, format="FLAC")
    corpus = read_corpus(pa.table({"audio": [{"bytes": file.getvalue(), "path": "gone.flac"}]}))
    np.testing.assert_array_equal(samples_of(corpus)[0], samples / 32768)


def test_bad_waveforms_are_named_by_their_rows():
    arrays = np.zeros(800), np.full(800, np.nan), np.full(800, 3000.0), np.zeros((2, 800)), np.zeros(0)
    corpus = read_corpus({"audio": [{"array": array, "sampling_rate": 16000} for array in arrays]})
    problems = corpus.audio_problems(decode=True)
    assert list(problems) == [1, 2, 3, 4]
    for row, words in enumerate(["NaN", "32768", "transpose", "no samples"], start=1):
        assert words in problems[row]


def test_several_text_columns_are_one_text(tmp_path):
    write_table(tmp_path / "m.csv", {"title": ["Hi", ""], "body": ["all", "well"], "label": [0, 1]})
    corpus = read_corpus(tmp_path / "m.csv", columns={"text": "title+body"})
    assert (corpus.texts, corpus.metadata) == (("Hi\nall", "well"), {})
    assert read_corpus({"body": ["b"], "title": ["a"]}, like=corpus.reading).texts == ("a\nb",)
    with pytest.raises(DataError, match="Did you mean 'body'"):
        read_corpus(tmp_path / "m.csv", columns={"text": ["title", "bdy"]})


def test_pooled_corpora_keep_their_speakers_distinct():
    first = {"text": ["a", "b"], "label": [0, 1], "speaker": ["1", "2"], "age": [3, 4]}
    second = {"text": ["c", "d"], "label": ["lie", "truth"], "speaker": ["1", "1"]}
    corpus = read_corpus([first, read_corpus(second), {"text": ["e"], "label": [1]}])
    assert corpus.labels.tolist() == [0, 1, 1, 0, 1]
    assert corpus.speakers == ("1 (corpus 1)", "2 (corpus 1)", "1 (corpus 2)", "1 (corpus 2)", "")
    assert corpus.metadata == {"corpus": ("1", "1", "2", "2", "3")}
    with pytest.raises(DataError, match="no 'split' column"):
        read_corpus([first, second | {"split": ["train", "test"]}])


def test_every_job_takes_a_frame_and_reads_later_ones_alike(small_corpus, tmp_path):
    columns = {"story": small_corpus.texts, "label": small_corpus.labels, "speaker": small_corpus.speakers}
    frame = pd.DataFrame(columns)
    model = jaxdecept.train("ngram", read_corpus(frame, columns={"text": "story"}), tmp_path / "run")
    expected = model.predict_proba(small_corpus)
    for rows in frame, list(small_corpus.texts), frame["story"], np.array(small_corpus.texts):
        np.testing.assert_array_equal(jaxdecept.load(tmp_path / "run").predict_proba(rows), expected)
    assert jaxdecept.evaluate(tmp_path / "run", frame)["test"] == model.metrics["test"]
    frame = frame.rename(columns={"story": "text"})
    assert jaxdecept.crossval("ngram", frame, tmp_path / "folds")["test"]["n"] == len(frame)
    with pytest.raises(DataError, match="in a list"):
        model.predict_proba("one text")


def test_a_pooled_runs_speakers_are_known_in_their_own_corpus(small_corpus, tmp_path):
    texts = [
        f"{text} and then {row} more words came along with it" for row, text in enumerate(small_corpus.texts)
    ]
    own = {"text": texts, "label": small_corpus.labels.tolist(), "speaker": list(small_corpus.speakers)}
    other = {"text": [f"n{row}" for row in range(20)], "label": [0, 1] * 10, "speaker": list("abcde") * 4}
    jaxdecept.train("ngram", [own, other], tmp_path)
    scored = jaxdecept.evaluate(tmp_path, own)["test"]["n"]
    rows = jaxdecept.runs.run_folder.RunFolder(tmp_path).read_rows()
    trained = next(index for index, row in enumerate(rows) if row.split == "train")
    more = {"text": ["something new"], "label": [0], "speaker": [own["speaker"][trained]]}
    assert jaxdecept.evaluate(tmp_path, {name: own[name] + more[name] for name in own})["test"]["n"] == scored


def test_later_tables_are_read_like_the_pooled_ones():
    table = {"story": ["a", "b"], "label": [0, 1]}
    pooled = read_corpus([table, table], columns={"text": "story"}, deceptive=0)
    assert read_corpus(table, like=pooled.reading).labels.tolist() == [1, 0]
    opposed = [read_corpus(table, columns={"text": "story"}, deceptive=value) for value in (0, 1)]
    assert read_corpus(opposed).reading is None
