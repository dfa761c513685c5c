"""Files as people really bring them, through the commands. Each reader's own tests have the details."""

import csv

import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import write_table

TEXTS = ["NA", "null", "007", "", "\U0001f600", 'two\nlines, "quoted"', "=1+1"]
SOUNDS = [  # name, rate, channels, subtype, seconds, amplitude
    ("short.wav", 16000, 1, "PCM_16", 0.013, 0.3),
    ("silent.wav", 16000, 1, "PCM_16", 0.3, 0),
    ("loud.wav", 44100, 2, "FLOAT", 0.3, 1.5),
    ("phone.wav", 8000, 1, "PCM_U8", 0.3, 0.3),
    ("a.flac", 48000, 2, "PCM_24", 0.3, 0.3),
    ("a.mp3", 22050, 1, None, 0.3, 0.3),
    ("a.ogg", 48000, 2, "OPUS", 0.3, 0.3),
]


def call(*words):
    return main(list(map(str, words)))


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(small_corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    jaxdecept.train("hybrid", small_corpus, out, overrides={"train.epochs": 3, "train.batch_size": 8})
    return out


@pytest.mark.parametrize("backend", ["jax", "reference"])
def test_13_awkward_rows_on_four_devices_each_get_their_own_prediction(run, tmp_path, backend, request):
    if backend == "reference":
        request.getfixturevalue("opensmile")
    for name, rate, channels, subtype, seconds, amplitude in SOUNDS:
        wave = amplitude * np.sin(2 * np.pi * 200 * np.arange(int(seconds * rate)) / rate)
        soundfile.write(tmp_path / name, np.tile(wave[:, None], channels), rate, subtype)
    texts, sounds = (TEXTS * 2)[:13], ([sound[0] for sound in SOUNDS] * 2)[1:]
    write_table(tmp_path / "rows.csv", {"id": range(13, 0, -1), "text": texts, "audio": sounds})
    out = tmp_path / "out.csv"
    settings = "--set", f"features.backend={backend}", "--set", "train.devices=4"
    assert call("predict", run, tmp_path / "rows.csv", "--out", out, *settings) == 0

    model = jaxdecept.load(run, {"features.backend": backend, "train.devices": 4})
    assert model.devices.count == 4
    alone = [
        model.predict_proba(jaxdecept.Corpus(texts=[text], clips=[tmp_path / sound]))[0]
        for text, sound in zip(texts, sounds, strict=True)
    ]
    assert [int(line["id"]) for line in table(out)] == list(range(13, 0, -1))
    np.testing.assert_allclose(
        [float(x["p_deceptive"]) for x in table(out)], alone, atol=1e-3, equal_nan=False
    )


def test_a_spreadsheets_table_trains_as_the_clean_one(small_corpus, tmp_path):
    rows = list(zip(small_corpus.texts, small_corpus.labels.tolist(), small_corpus.speakers, strict=True))
    clean = ["text,label,speaker", *(f"{text} café,{label},{who}" for text, label, who in rows)]
    saved = ["My study;;", ";;", " Text ;Label;SPEAKER"]
    saved += [f"{text} café;{['truth', 'Lie'][label]};{who}" for text, label, who in rows]
    results = []
    for lines, encoding in (clean, "utf-8"), (saved, "utf-8-sig"), (saved, "cp1252"), (saved, "utf-16"):
        (tmp_path / "rows.csv").write_text("\n".join(lines), encoding, newline="\r\n")
        assert call("train", "ngram", "--data", tmp_path / "rows.csv", "--out", tmp_path / encoding) == 0
        results.append(
            [(tmp_path / encoding / name).read_bytes() for name in ("predictions.csv", "rows.json")]
        )
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("train ngram", "text,label\na,true\nb,false", "--deceptive"),
        ("train ngram", "text,label\na,lie\nb,truth\nc,maybe", "row 4"),
        ("train ngram", "text,label\na,lie\nb,lie", "one class"),
        ("train ngram", "id,text,label\nx,a,lie\nx,b,truth", "duplicate"),
        ("train dnn", "text,label\na,lie\nb,truth", "no 'audio' column"),
        ("crossval ngram", "text,label,speaker\na,lie,ann\nb,truth,bob", "Lower --folds"),
        ("train dnn", "audio,start,end,label\na.wav,2,1,lie\na.wav,0,1,truth", "not after the start"),
    ],
)
def test_bad_data_is_refused_before_any_work(tmp_path, capsys, command, text, message):
    (tmp_path / "rows.csv").write_text(text)
    assert call(*command.split(), "--data", tmp_path / "rows.csv", "--out", tmp_path / "out") == 1
    error = capsys.readouterr().err
    assert message in error and "rows.csv" in error
    assert not (tmp_path / "out").exists()
