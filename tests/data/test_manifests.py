import csv
import datetime
import gzip
import io
import json
import lzma

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.data import Clip, read_corpus, write_table
from jaxdecept.data.tables import text_files
from jaxdecept.errors import DataError

CLEAN = 'id,audio,start,end,text,label\n01,a/b.wav,0.5,1.25,"Café, then “home”",lie\n02,c.wav,,,No,truth\n'
EUROPEAN = "id;audio;start;end;text;label\n01;a/b.wav;0,5;1,250;Café, then “home”;lie\n02;c.wav;;;No;truth\n"
RECORDS = [
    {"id": "01", "audio": "a/b.wav", "start": 0.5, "end": 1.25, "text": "Café, then “home”", "label": 1},
    {"id": "02", "audio": "c.wav", "start": None, "end": float("nan"), "text": "No", "label": 0},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="m.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus(tmp_path / name, **options)

    return read


def parquet(records):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "[h]:mm:ss.00"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return file.getvalue()


SHEET = [["Study 2"], [], list(RECORDS[0]), list(RECORDS[0].values()), ["02", "c.wav", None, None, "No", 0]]
DURATIONS = [
    RECORDS[0] | {"start": datetime.timedelta(seconds=0.5), "end": datetime.timedelta(seconds=1.25)},
    RECORDS[1] | {"end": None},
]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}
SURVEY = "\n" + "A question," * 5 + "Lie?\n" + ",".join(['"{""ImportId"":""QID1""}"'] * 6) + "\n"

FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": EUROPEAN,
    "tabs.tsv": EUROPEAN.replace(";", "\t"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": CLEAN.encode("cp1252"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-no-bom.csv": CLEAN.encode("utf-16-le"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title.csv": "Text, audio and labels\n\n" + EUROPEAN,
    "hint.csv": "sep=;\n" + EUROPEAN,
    "headers.csv": CLEAN.replace("text,label", " Text ,Label"),
    "comma-in-name.csv": EUROPEAN.replace("label", "label;Length, s"),
    "backslashes.csv": CLEAN.replace("/", "\\"),
    "joined.csv": CLEAN.replace("\n02", "\n" + CLEAN.split()[0] + "\n02"),
    "everything.csv": ("Study 2;;\n" + EUROPEAN).replace("\n", "\r\n").encode("cp1252"),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "table.parquet": parquet(RECORDS),
    "durations.parquet": parquet(DURATIONS),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=2),
    "list.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "book.xlsx": workbook(notes=[["Collected in May"]], rows=SHEET),
    "clean.csv.gz": gzip.compress(CLEAN.encode()),
    "list.json.xz": lzma.compress(json.dumps(RECORDS).encode()),
    "single-quotes.csv": CLEAN.replace('"', "'"),
    "qualtrics.csv": CLEAN.replace("\n", SURVEY, 1),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_clean_table(read, tmp_path, name):
    corpus = read(FORMS[name], name)
    assert (corpus.ids, corpus.texts) == (("01", "02"), ("Café, then “home”", "No"))
    assert corpus.clips == (Clip(tmp_path / "a/b.wav", 0.5, 1.25), Clip(tmp_path / "c.wav"))
    assert corpus.labels.tolist() == [1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_late_in_a_large_file(read, encoding):
    assert read(("text\n" + "plain words\n" * 30000 + "naïve\n").encode(encoding)).texts[-1] == "naïve"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Byłem w domu cały wieczór"),
        ("cp1251", "Я был дома весь вечер"),
        ("cp1253", "Ήμουν στο σπίτι"),
        ("cp1256", "كنت في المنزل"),
        ("big5", "我整個晚上都在家裡"),
    ],
)
def test_other_code_pages_are_never_guessed(read, encoding, text):
    content = f"text,label\n{text},lie\n".encode(encoding)
    with pytest.raises(DataError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding).texts == (text,)
    assert read(f"text\n{text}\n", encoding=encoding).texts == (text,)


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "José"), ("gbk", "我整个晚上都在家里"), ("cp932", "昨日は自宅にいた")]
)
def test_code_pages_that_need_no_option(read, encoding, text):
    assert read(f"text,label\n{text},lie\n".encode(encoding)).texts == (text,)


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "m.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A2", ["text", "a", "b"])
        sheet.write("B2", "speaker")
        sheet.merge_range("B3:B4", "ann")
    assert read_corpus(tmp_path / "m.xlsx").speakers == ("ann", "ann")


def test_single_quotes_enclose_cells_only_where_they_do_so_throughout(read):
    assert read("id,text\n1,'I don\\'t swim.'\n2,No\n").texts == ("I don't swim.", "No")
    assert read("id,text\n1,'Never'\n2,I said so\n").texts == ("'Never'", "I said so")
    assert read("id,text\n1,'Tis\n2,goin'\n").texts == ("'Tis", "goin'")


def test_odd_texts_stay_text(read):
    corpus = read('id,text\n1,NA\n2,null\n3,007\n4,\n5,😀\n6,"two\r\nlines"\n7,<script>\n8,a\u2028b\n')
    assert corpus.texts == ("NA", "null", "007", "", "😀", "two\nlines", "<script>", "a\u2028b")
    assert corpus.labels is None


def test_a_single_column_keeps_its_commas(read):
    assert read('text\nWell, no\n\n""\n"a; b"\n').texts == ("Well, no", "", "a; b")


@pytest.mark.parametrize(
    "texts", [('"opens', "plain", "last"), ('"opens', "plain", 'closes"'), ('"Quoted" she said', "b", "c")]
)
@pytest.mark.parametrize("row", ["{}\t1\n", "1\t{}\n"])
def test_stray_quotes_in_tsv_lose_no_row(read, texts, row):
    assert read("".join(map(row.format, ("text", *texts))), "m.tsv").texts == texts


def test_tsv_from_a_spreadsheet_keeps_its_quoted_cells(read):
    assert read('id\ttext\n1\t"a\nb"\n2\t"say ""no"""\n', "m.tsv").texts == ("a\nb", 'say "no"')


def test_liar_loses_no_row(read, real_data):
    content = b"id\tlabel\ttext" + b"\tother" * 11 + b"\n" + (real_data / "liar/train.tsv").read_bytes()
    assert (
        len(
            read(
                content,
                "m.tsv",
                deceptive="false,pants-fire,barely-true",
                truthful="true,half-true,mostly-true",
            )
        )
        == 10269
    )


@pytest.mark.parametrize(
    ("name", "deceptive", "truthful", "options"),
    [
        ("label", "Lie", "truth", {}),
        ("label", " DECEPTIVE", "truthful", {}),
        ("label", "d", "t", {}),
        ("label", "1", "0", {}),
        ("label", "1.0", "0.0", {}),
        ("label", "1,0", "0,0", {}),
        ("Is Deceptive", "TRUE", "false", {}),
        ("is_lie", "T", "F", {}),
        ("truthful", "false", "true", {}),
        ("truthful", "0", "1", {}),
        ("label", "False", "true", {"deceptive": "false"}),
        ("label", "0.0", "1.0", {"deceptive": "0"}),
        ("verdict", "fake", "real", {"deceptive": "fake", "columns": {"label": "Verdict"}}),
    ],
)
def test_labels_are_understood(read, name, deceptive, truthful, options):
    assert read(f"text;{name}\na;{deceptive}\nb;{truthful}\n", **options).labels.tolist() == [1, 0]


def test_columns_are_mapped_and_the_rest_kept(read):
    content = "Review,text,split,speaker,label\nGood,x,Dev,Zoe\u0308\u00a0B,\nBad,y,TRAIN,Zoë B,\n"
    corpus = read(content, columns={"text": "review"})
    assert (corpus.texts, corpus.metadata) == (("Good", "Bad"), {"text": ("x", "y")})
    assert (corpus.splits, corpus.speakers, corpus.labels) == (("validation", "train"), ("Zoë B",) * 2, None)


@pytest.mark.parametrize("cell", ["1,200.25", "1.200,25", "1\u00a0200,25", "1200,25"])
def test_times_with_grouped_thousands(read, cell):
    assert read(f"audio;start\na.wav;{cell}\n").clips[0].start == 1200.25


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("text,label\na,true\nb,false\n", {}, "row 2: .*'true'.*--deceptive"),
        ("text,label\na,t\nb,f\n", {}, "row 3: .*'f'.*--deceptive"),
        ("Title\ntext,label\na,lie\n\nb,unsure\n", {}, "row 5: .*'unsure'.*--deceptive"),
        ("text,label\na,lie\nb,truth\n", {"deceptive": "lei"}, "no label is 'lei'.*'lie' .1., 'truth'"),
        ("text,label\na,lie\nb,\n", {}, "row 3: the label is empty"),
        ("id,text\nx,a\nx,b\n", {}, "row 3: the id 'x' is a duplicate of row 2"),
        ("text,label\nWell, no,lie\n", {}, "row 2: found 3 cells.*quotes"),
        ("text,label\nbroken\nline,lie\n", {}, "row 2: found 1 cells"),
        ('text,label\na,lie\n"open,lie\nb,truth\n', {}, "row 3: a quoted cell"),
        ("text,Text\na,b\n", {}, "more than one column named 'text'"),
        ("review,label\na,lie\n", {}, "review, label.*--column text="),
        ("review,label\na,lie\n", {"columns": {"text": "reviw"}}, "Did you mean 'review'"),
        ("audio,start\na.wav,soon\n", {}, "row 2: the start 'soon' is not a time"),
        ("audio,end\na.wav,inf\n", {}, "row 2: the end 'inf' is not a time"),
        ('audio,start\na.wav,999\na.wav,"1,234"\n', {}, "row 3: .*thousands or a decimal"),
        ("text\ncafé\nnão\n".encode() + b"wasn\x92t\n", {}, "row 4: .*'wasn' is not in UTF-8"),
        ("text\né\n".encode() + b"\x93it\x92s\x94\n", {}, "row 3: .*not in UTF-8"),
        (b"text\na\xe9\n", {"encoding": "utf-8"}, "row 2: .*not in utf-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {"name": "m.csv.gz"}, "cannot be uncompressed"),
        ("text\na\n", {"name": "m.xlsx"}, "cannot be read as a workbook"),
        pytest.param(workbook(a=SHEET, b=SHEET), {"name": "m.xlsx"}, "sheets a, b", id="two-sheets"),
        ("text,label\n", {}, "no rows"),
        ("", {}, "no rows"),
        (bytes(range(256)) * 4, {}, "not a text file"),
        ('{"text": "a"}\n{"text": \n', {"name": "m.jsonl"}, "row 2: this is not JSON"),
        ('["a"]\n', {"name": "m.jsonl"}, "row 1: this is not a JSON object"),
        ("text\na\n", {"name": "m.parquet"}, "cannot be read as Parquet"),
        ("text\na\n", {"name": "m.zip"}, "cannot be read as a zip"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, options, cause):
    with pytest.raises(DataError, match=rf"m\.\w+.*{cause}"):
        read(content, **options)


def test_a_mapping_the_wrong_way_round_is_refused(read):
    with pytest.raises(DataError, match="must be one of ours"):
        read("review\na\n", columns={"review": "text"})


def test_missing_and_oversized_files_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"gone\.csv: No such file"):
        read_corpus(tmp_path / "gone.csv")
    with pytest.raises(DataError, match="name the manifest itself"):
        read_corpus(tmp_path)
    monkeypatch.setattr(text_files, "MAX_TABLE_BYTES", 10)
    with pytest.raises(DataError, match="larger than"):
        read(CLEAN)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    texts, numbers = ["=1+1", "@x", "-2+3", "-3.5", " +A1"], [-1, np.float32(-0.1), np.float64(1e-9), None, 2]
    write_table(tmp_path / "t.csv", {"=text": texts, "number": numbers})
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert list(zip(*csv.reader(file), strict=True)) == [
            ("'=text", "'=1+1", "'@x", "'-2+3", "-3.5", "' +A1"),
            ("number", "-1", "-0.1", "1e-09", "", "2"),
        ]


def test_a_failed_write_leaves_the_old_table(tmp_path):
    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(ValueError, match="shorter"):
        write_table(tmp_path / "t.csv", {"a": [1, 2], "b": [1]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.text("a1 ,;|\t\n\"'=-@\\é😀\x85", max_size=12), min_size=1, max_size=5))
def test_what_is_written_is_read_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, {"id": range(len(texts)), "text": texts})
    assert read_corpus(path).texts == tuple(text.strip() for text in texts)
