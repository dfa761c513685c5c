import contextlib
import gzip

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import Features, SplitSettings, read_corpus, split_corpus, write_table
from jaxdecept.errors import DataError

NAMES = [f"F0_sma[{n}]_max" for n in range(8)]
VALUES = np.arange(24, dtype=np.float32).reshape(3, 8) / 4 - 1
IDS = "a", "b", "c"
CELLS = [[f"{x:e}" for x in row] for row in VALUES]
SMILE_CSV = "\n".join(
    [";".join(["name", "frameTime", *NAMES, "class"])]
    + [
        ";".join([f"'{name}'", "0.0", *row, label])
        for name, row, label in zip(IDS, CELLS, "101", strict=True)
    ]
)
ARFF = "\n".join(
    [
        "% made by hand",
        "@relation x",
        "@attribute name string",
        *(f"@ATTRIBUTE '{name}' numeric" for name in NAMES),
    ]
    + ["@attribute class {lie, truth}", "", "@data", "", "% a comment"]
    + [
        ",".join([f"'{n}'", *row, label])
        for n, row, label in zip(IDS, CELLS, ("lie", "truth", "lie"), strict=True)
    ]
)


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "calls.csv").write_text("audio,label,text\ngone/c.wav,1,x\ngone/a.wav,1,y\ngone/b.wav,0,z\n")
    return tmp_path / "calls.csv"


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("f.csv", SMILE_CSV, "utf-8"),
        (
            "f.csv",
            "Features\n\n" + SMILE_CSV.replace(".", ",").replace("\n'b", "\n;;;;;;;;;;\n\n'b"),
            "utf-8-sig",
        ),
        ("f.txt", SMILE_CSV.replace(";", "\t").replace("\n", "\r\n"), "utf-16"),
        (
            "f.csv",
            SMILE_CSV.replace("\n'c", f"\n{SMILE_CSV.splitlines()[0]}\n'c").replace(";", ", "),
            "utf-8",
        ),
        ("f.arff", ARFF, "utf-8"),
    ],
    ids=["plain", "spreadsheet", "utf-16", "joined", "arff"],
)
def test_opensmile_tables_alone_and_beside_a_manifest(tmp_path, manifest, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    alone, beside = read_corpus(tmp_path / name), read_corpus(manifest, features=tmp_path / name)
    assert (alone.ids, alone.labels.tolist()) == (IDS, [1, 0, 1])
    assert alone.features.names == beside.features.names == tuple(NAMES)
    np.testing.assert_array_equal(alone.features.values, VALUES)
    np.testing.assert_array_equal(beside.features.values, VALUES[[2, 0, 1]])


def test_parquet_and_numpy_and_no_label_among_the_features(tmp_path, manifest):
    columns = {
        "file": [f"C:\\x\\{name}.wav" for name in IDS],
        "Label": [1, 0, 1],
        "__index_level_0__": [0, 1, 2],
    }
    pyarrow.parquet.write_table(
        pyarrow.table(columns | dict(zip("pqrstuvw", VALUES.T, strict=True))), tmp_path / "f.parquet"
    )
    np.savez(tmp_path / "f.npz", features=VALUES, id=IDS)
    np.save(tmp_path / "f.npy", VALUES[[2, 0, 1]].astype(np.float64))
    for name in "f.parquet", "f.npz", "f.npy":
        np.testing.assert_array_equal(
            read_corpus(manifest, features=tmp_path / name).features.values, VALUES[[2, 0, 1]]
        )


@pytest.mark.parametrize(
    ("rows", "table", "columns"),
    [
        ("clip,text\n11,x\n12,y", "clip,f\n12,2\n11,1", {"id": "clip"}),
        ("id,text\na,x\nb,y", ",f\nb,2\na,1", {}),
        ("id,audio\n1,wav/2.wav\n2,wav/1.wav", "file,f\n1.wav,2\n2.wav,1", {}),
        ("id,audio\n1,wav/2.wav\n2,wav/1.wav", "id,f,speaker_id,Labels\n2,2,7,1\n1,1,8,0", {}),
        ("text\nx\ny", ",f\n0,1\n1,2", {}),
        ("id,text\nu1,x\nu2,y", "utt,f,Remarks\nu2,2,\nu1,1,checked", {}),
        ("text\nx\ny", "text,f\ny,2\nx,1", {}),
        ("id,text\nlie/a,x\ntruth/b,y", "Filename,f\nb.txt,2\na.txt,1", {}),
        ("id,text\nlie/a,x\ntruth/a,y", "Filename,f\nC:/x/truth/a.txt,2\nC:/x/lie/a.txt,1", {}),
        ("id,text\na,x\nb,y", "id,SpeakerID,f,userid\na,7,1,\nb,8,2,", {}),
        (
            "audio,start,end\na.wav,0,1\na.wav,2.5,",
            "file,start,end,f\nx/a.wav,0 days 00:00:02.500000,0:09,2\nx/a.wav,0,0:01,1\nx/a.wav,0,9,3",
            {},
        ),
    ],
)
def test_each_row_gets_its_own_features(tmp_path, rows, table, columns):
    (tmp_path / "rows.csv").write_text(rows)
    (tmp_path / "f.csv").write_text(table)
    corpus = read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv", columns=columns)
    assert corpus.features.values.tolist() == [[1], [2]]


@pytest.mark.parametrize("table", ["class,f\n0,1\n1,2\n1,3", ",f\n2,1\n0,2\n1,3"])
def test_rows_without_names_must_not_contradict_the_manifests_order(tmp_path, table):
    (tmp_path / "rows.csv").write_text("text,label\nx,lie\ny,truth\nz,lie")
    (tmp_path / "f.csv").write_text(table)
    with pytest.raises(DataError, match="not in the order"):
        read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv")


def test_the_tables_other_numbers_settle_what_a_comma_means(tmp_path):
    def read(table):
        (tmp_path / "f.csv").write_text(table)
        return read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv").features.values.tolist()

    (tmp_path / "rows.csv").write_text("id,text\na,x")
    assert read('id,f,g\na,"1,210",0.5') == read("id;f;g\na;1.210;0,5") == [[1210, 0.5]]
    assert read("id;f;g\na;1,250;0,5") == [[1.25, 0.5]]
    with pytest.raises(DataError, match=r"row 2: 'f' is '1,210', which may be thousands"):
        read('id,f,g\na,"1,210",980')


def test_the_features_speakers_and_recordings_are_kept_apart(tmp_path):
    (tmp_path / "rows.csv").write_text("audio\na.wav\na.wav\nb.wav")
    for table, speakers in ("f,Subject\n1,7\n2,7\n3,7", "777"), ("f\n1\n2\n3", ["a.wav", "a.wav", "b.wav"]):
        (tmp_path / "f.csv").write_text(table)
        assert read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv").speakers == tuple(speakers)


def test_the_features_of_one_recording_are_split_into_stretches_of_time(tmp_path):
    starts = np.random.default_rng(0).permutation(200)
    rows = {"audio": ["a.wav"] * 200, "start": starts, "end": starts + 1, "label": starts % 2}
    write_table(tmp_path / "rows.csv", rows)
    write_table(tmp_path / "f.csv", {"f": starts})
    split = split_corpus(read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv"), SplitSettings(), 0)
    assert set(starts[split.test] // 10).isdisjoint(starts[split.train] // 10)


def test_a_table_is_read_past_its_head(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxdecept.data.tables.text_files._HEAD_BYTES", 300)
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(SMILE_CSV.encode()))
    np.testing.assert_array_equal(read_corpus(tmp_path / "f.csv.gz").features.values, VALUES)


def test_what_would_leak_or_mismatch_is_refused_or_kept_together(tmp_path):
    (tmp_path / "rows.csv").write_text("id,audio\n1,2.wav\n2,1.wav")
    (tmp_path / "f.csv").write_text("name,f\n1,1\n2,2")
    with pytest.raises(DataError, match="different orders"):
        read_corpus(tmp_path / "rows.csv", features=tmp_path / "f.csv")
    labels = np.arange(40) % 2
    leaking = Features(["x", "code"], np.column_stack([np.arange(40), 5 - labels]))
    with pytest.raises(DataError, match=r"'code' .* is the label"):
        jaxdecept.train("forest", jaxdecept.Corpus(features=leaking, labels=labels), tmp_path / "run")
    (tmp_path / "frames.csv").write_text(SMILE_CSV.replace("'c'", "'a'"))
    assert read_corpus(tmp_path / "frames.csv").speakers == ("a", "b", "a")


def test_published_samples(real_data):
    is09, emobase = (
        read_corpus(real_data / "formats/opensmile" / name) for name in ("IS09_func.csv", "emobase.arff")
    )
    assert is09.features.names == jaxdecept.features.IS09_NAMES
    assert (emobase.features.values.shape, emobase.labels) == ((2, 988), None)


def test_what_cannot_be_matched_or_is_no_number_is_refused(tmp_path, manifest):
    path = tmp_path / "f.csv"
    for text, message in (
        (SMILE_CSV.replace("'a'", "'b'"), r"row 3, 4 \(2 in all\)"),
        (SMILE_CSV.replace(CELLS[1][2], "nan"), r"row 3: 'F0_sma\[2\]_max' is 'nan'"),
        (SMILE_CSV.replace(CELLS[1][2], "1e99"), "row 3.*no finite number"),
        (SMILE_CSV.replace(CELLS[1][2] + ";", ""), "row 3: found 10 cells, but the header has 11"),
        ("", "cannot be read|no columns"),
    ):
        path.write_text(text)
        with pytest.raises(DataError, match=message):
            read_corpus(manifest, features=path)
    for array, message in (
        (VALUES[:2], "2 rows and no ids"),
        (VALUES * np.nan, "f.npy, row 1"),
        (np.array([{}]), "cannot be read"),
    ):
        np.save(tmp_path / "f.npy", array)
        with pytest.raises(DataError, match=message):
            read_corpus(manifest, features=tmp_path / "f.npy")


@pytest.mark.parametrize(
    ("preset", "setting"),
    [("dnn", "train.epochs=2"), ("hybrid", "train.epochs=2"), ("forest", "model.trees=9")],
)
def test_a_table_trains_the_model_that_the_recordings_would(
    small_manifest, small_corpus, tmp_path, preset, setting
):
    data, table = str(small_manifest), str(tmp_path / "is09.parquet")
    assert main(["features", data, "--out", table]) == 0
    for name, more in ("heard", []), ("read", ["--features", table]):
        assert (
            main(["train", preset, "--data", data, "--out", str(tmp_path / name), "--set", setting, *more])
            == 0
        )
    heard, read = (jaxdecept.load(tmp_path / name) for name in ("heard", "read"))
    features = read_corpus(data, features=table).features
    reordered = jaxdecept.Corpus(
        texts=small_corpus.texts, features=Features(features.names[::-1], features.values[:, ::-1])
    )
    expected = heard.predict_proba(small_corpus)
    np.testing.assert_allclose(read.predict_proba(reordered), expected, atol=1e-3)
    np.testing.assert_allclose(read.predict_proba(small_corpus), expected, atol=1e-3)
    assert jaxdecept.evaluate(tmp_path / "read", read_corpus(data, features=table))["left_out"] > 50


def test_a_model_refuses_other_features_than_its_own(small_corpus, tmp_path):
    values = np.random.default_rng(0).normal(small_corpus.labels[:, None] * 9, size=(80, 2))
    corpus = jaxdecept.Corpus(features=Features(["x", "y"], values), labels=small_corpus.labels)
    jaxdecept.train("forest", corpus, tmp_path / "run", overrides={"model.trees": 5})
    model = jaxdecept.load(tmp_path / "run")
    assert ((model.predict_proba(corpus) > 0.5) == corpus.labels).all()
    with pytest.raises(DataError, match="cannot read recordings"):
        model.predict_proba(small_corpus)
    with pytest.raises(DataError, match="such as 'y'"):
        model.predict_proba(jaxdecept.Corpus(features=Features(["x", "z"], values)))
    with pytest.raises(DataError, match="needs the recordings"):
        jaxdecept.train("blstm-mfcc", corpus, tmp_path / "frames")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from([("f.arff", ARFF), ("f.csv", SMILE_CSV)]),
    st.lists(
        st.tuples(
            st.integers(0, 700),
            st.integers(0, 30),
            st.binary(max_size=2) | st.sampled_from([b"'", b'"', b"\n", b",", b"{"]),
        ),
        max_size=3,
    ),
)
def test_a_mutated_table_is_read_soundly_or_refused(tmp_path_factory, sample, edits):
    path, data = tmp_path_factory.getbasetemp() / sample[0], sample[1].encode()
    for place, cut, insert in edits:
        data = data[:place] + insert + data[place + cut :]
    path.write_bytes(data)
    with contextlib.suppress(DataError):
        corpus = read_corpus(path)
        assert corpus.features.values.shape == (len(corpus), len(corpus.features.names))
