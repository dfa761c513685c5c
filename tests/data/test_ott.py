import shutil
from collections import Counter

import pytest

from jaxdecept import files
from jaxdecept.data import read_corpus


@pytest.fixture
def small_zip(tmp_path):
    for polarity in ("negative", "positive"):
        for kind, name in (("deceptive_from_MTurk", "d_inn_1.txt"), ("truthful_from_Web", "t_inn_1.txt")):
            place = f"op_spam_v1.4/{polarity}_polarity/{kind}/fold2"
            for file in (f"{place}/{name}", f"{place}/.DS_Store", f"__MACOSX/{place}/._{name}"):
                (tmp_path / "ott" / file).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "ott" / file).write_text(f"A {polarity} stay. \n")
    return shutil.make_archive(tmp_path / "ott", "zip", tmp_path / "ott")


@pytest.mark.parametrize("name", ["ott.zip", "ott", "ott/op_spam_v1.4"])
def test_zip_and_folder_ignore_what_macos_adds(small_zip, tmp_path, name):
    corpus = read_corpus(tmp_path / name)
    assert corpus.ids == ("negative_d_inn_1", "negative_t_inn_1", "positive_d_inn_1", "positive_t_inn_1")
    assert corpus.labels.tolist() == [1, 0, 1, 0]
    assert (corpus.texts[0], corpus.speakers[0], corpus.folds[0]) == ("A negative stay.", "inn", "fold2")


def test_the_name_downloads_with_a_digest(small_zip, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        files, "download", lambda url, sha256: calls.append((url, sha256)) or tmp_path / "ott.zip"
    )
    assert len(read_corpus("ott")) == 4
    digest = "e3a61b3709ccaca842aeec7f525e273988cf3b1bab35151712cf89759a6724fa"
    assert calls == [("https://myleott.com/op_spam_v1.4.zip", digest)]


def test_the_published_corpus_and_its_csv_agree(real_data):
    published = read_corpus(real_data / "ott/op_spam_v1.4.zip")
    copy = read_corpus(real_data / "ott/deceptive-opinion.csv")
    assert Counter(published.folds) == {f"fold{number}": 320 for number in range(1, 6)}
    assert len(set(zip(published.speakers, published.folds, strict=True))) == 20
    for corpus in (published, copy):
        assert list(Counter(zip(corpus.speakers, corpus.labels, strict=True)).values()) == [40] * 40
    assert set(copy.metadata) == {"polarity", "source"}
    labels = dict(zip(published.texts, published.labels, strict=True))
    agree = [
        labels[text] == label for text, label in zip(copy.texts, copy.labels, strict=True) if text in labels
    ]
    assert len(agree) > 1200
    assert all(agree)
