import json
import shutil
import sys
from collections import Counter

import av
import numpy as np
import pytest
import soundfile

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data import SplitSettings, read_clips, read_corpus, split_corpus
from jaxdecept.errors import DataError, JaxdeceptError


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content, "utf-8")
        elif name.endswith(".mp4"):
            with av.open(folder / name, "w") as container:
                stream, frame = (
                    container.add_stream("aac", 16000, layout="mono"),
                    av.AudioFrame.from_ndarray(content[None], "fltp", "mono"),
                )
                frame.sample_rate = 16000
                container.mux([*stream.encode(frame), *stream.encode(None)])
        else:
            soundfile.write(folder / name, content, 16000)
    return folder


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


TONE = (0.3 * np.sin(np.arange(8000) / 9)).astype(np.float32)


def test_liar_keeps_every_row_and_none_of_its_leaking_columns(real_data):
    corpus = read_corpus(real_data / "liar")
    assert Counter(corpus.splits) == {"train": 10_269, "validation": 1284, "test": 1283}
    assert set(corpus.metadata) == {"subject", "job", "state", "party", "context"}
    lines = (real_data / "liar/test.tsv").read_text("utf-8").splitlines()
    verdicts = [line.split("\t")[1] for line in lines]
    test = read_corpus(real_data / "liar/test.tsv")
    assert test.labels.tolist() == [verdict in ("pants-fire", "false", "barely-true") for verdict in verdicts]
    assert test.texts == corpus.texts[-1283:]
    assert read_corpus(real_data / "liar/test.tsv", deceptive="pants-fire").labels.sum() == verdicts.count(
        "pants-fire"
    )


def test_diplomacy_is_grouped_by_game(real_data):
    corpus = read_corpus(real_data / "diplomacy")
    assert (len(corpus), corpus.labels.sum()) == (17_289, 887)
    assert len(set(corpus.speakers)) == len(set(zip(corpus.speakers, corpus.splits, strict=True))) == 12


def test_liar_may_be_saved_again_with_quotes_or_an_empty_column(tmp_path):
    cells = ["1.json", "false", '"A" claim.', *"abcdefghijk"]
    quoted = "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells)
    for line in "\t".join([*cells, ""]), quoted:
        corpus = read_corpus(lay_out(tmp_path, {"a.tsv": line}) / "a.tsv")
        assert (corpus.texts, corpus.labels.tolist(), corpus.speakers) == (('"A" claim.',), [1], ("b",))


def test_a_damaged_published_file_is_refused_with_its_row(tmp_path):
    row = "1.json\tfalse\tA claim." + "\t" * 11
    dialogue = json.dumps({"messages": ["hi"], "sender_labels": [True]})
    lay_out(tmp_path, {"liar/train.tsv": f"{row}\n2.json\ttrue", "game/test.jsonl": dialogue})
    with pytest.raises(DataError, match=r"\(train\), row 2"):
        read_corpus(zipped(tmp_path / "liar"))
    with pytest.raises(DataError, match=r"row 1.*game_id"):
        read_corpus(tmp_path / "game/test.jsonl")


def test_real_life_trial_is_read_as_shipped_but_not_split_without_speakers(tmp_path):
    files = {"__MACOSX/Clips/Deceptive/._trial_lie_001.mp4": "clutter", "README.txt": "about"}
    for label, word in ("Deceptive", "lie"), ("Truthful", "truth"):
        for number in range(1, 4):
            files[f"Clips/{label}/trial_{word}_00{number}.mp4"] = TONE[: 7000 + 100 * number + len(word)] * (
                1 - number / 20
            )
            files[f"Transcription/{label}/trial_{word}_00{number}.txt"] = f"I said {number}\u2026\n"
    folder = lay_out(tmp_path / "Real-life", files)
    for source in folder, zipped(folder):
        corpus = read_corpus(source)
        assert (corpus.labels.tolist(), corpus.texts[1]) == ([1, 1, 1, 0, 0, 0], "I said 2\u2026")
        assert all(np.abs(samples).max() > 0.2 for _, samples in read_clips(corpus.clips))
    with pytest.raises(DataError, match="--speakers"):
        split_corpus(corpus, SplitSettings(), 0)
    assert len(split_corpus(corpus, SplitSettings(by="random"), 0).test) == 2
    rows = [f"{name},s{name[-1]}" for name in reversed(corpus.ids)]
    lay_out(
        tmp_path,
        {"speakers.csv": "\n".join(["id,speaker", *rows]), "some.csv": "\n".join(["id,speaker", *rows[1:]])},
    )
    assert read_corpus(folder, speakers=tmp_path / "speakers.csv").speakers == ("s1", "s2", "s3") * 2
    with pytest.raises(DataError, match="trial_truth_003"):
        read_corpus(folder, speakers=tmp_path / "some.csv")


def test_a_folder_per_class_with_speakers_splits_and_recordings(tmp_path):
    plain = lay_out(
        tmp_path / "plain", {"Lie/a.txt": "NA", "truth/a.TXT": "", "truth/.DS_Store": "x", "README.txt": "x"}
    )
    for source in plain, zipped(plain):
        corpus = read_corpus(source)
        assert (corpus.ids, corpus.texts, corpus.labels.tolist()) == (
            ("Lie/a", "truth/a"),
            ("NA", ""),
            [1, 0],
        )
        assert corpus.speakers is corpus.splits is corpus.clips is None

    names = "test/fake/ann/1", "train/real/bob/1"
    full = lay_out(
        tmp_path / "full",
        {f"{name}{end}": x for name in names for end, x in ((".txt", name), (".wav", TONE))},
    )
    with pytest.raises(DataError, match="--deceptive"):
        read_corpus(full)
    corpus = read_corpus(zipped(full), deceptive="fake")
    assert (corpus.texts, corpus.speakers, corpus.splits) == (names, ("ann", "bob"), ("test", "train"))
    assert corpus.audio_problems() == {}
    (full / "test/fake/ann/1.txt").unlink()
    with pytest.raises(DataError, match="no text file, such as test/fake/ann/1"):
        read_corpus(full, deceptive="fake")
    with pytest.raises(DataError, match="name the manifest"):
        read_corpus(lay_out(tmp_path / "other", {"audio/1.wav": TONE, "calls.csv": "audio\naudio/1.wav"}))


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    import tensorflow_datasets

    monkeypatch.setattr(tensorflow_datasets.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    return tensorflow_datasets


def test_a_manifest_comes_back_whole_from_tfds(tfds, small_manifest, small_corpus, tmp_path, capsys):
    assert main(["tfds", str(small_manifest), "--name", "small_calls"]) == 0
    corpus = read_corpus("tfds:small_calls")
    for column in "ids", "texts", "speakers", "metadata", "splits":
        assert getattr(corpus, column) == getattr(small_corpus, column)
    np.testing.assert_array_equal(corpus.labels, small_corpus.labels)
    ours, theirs = (dict(read_clips(each.clips)) for each in (small_corpus, corpus))
    assert all(np.array_equal(ours[row], theirs[row]) for row in ours)
    assert tfds.data_source("small_calls", split="train")[3]["text"].decode() == small_corpus.texts[3]
    assert main(["train", "ngram", "--data", "tfds:small_calls", "--out", str(tmp_path / "run")]) == 0
    assert main(["tfds", str(small_manifest), "--name", "small_calls"]) == 1
    assert main(["inspect", "tfds:small_call"]) == 1
    assert "TFDS_DATA_DIR" in capsys.readouterr().err


def test_tfds_keeps_splits_and_builds_ott(tfds, real_data):
    from jaxdecept.data import tfds_builders

    mine = jaxdecept.Corpus(
        texts=["a", "\U0001f600", ""], labels=[1, 0, 1], splits=["train", "train", "test"]
    )
    tfds_builders.prepare(tfds_builders.ManifestBuilder(mine, "mine"))
    corpus = read_corpus("tfds:mine")
    assert sorted(zip(corpus.ids, corpus.texts, corpus.splits, strict=True)) == list(
        zip(mine.ids, mine.texts, mine.splits, strict=True)
    )

    published = real_data / "ott/op_spam_v1.4.zip"
    tfds_builders.prepare(tfds_builders.Ott(source=published))
    ours, theirs = read_corpus(published), read_corpus("tfds:ott")
    assert (ours.ids, ours.texts, ours.folds, ours.speakers) == (
        theirs.ids,
        theirs.texts,
        theirs.folds,
        theirs.speakers,
    )


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(JaxdeceptError, match=r"\[tfds\]"):
        read_corpus("tfds:ott")
