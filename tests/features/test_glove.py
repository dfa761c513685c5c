import gzip
import zipfile

import numpy as np
import pytest

from jaxdecept import files
from jaxdecept.errors import DataError
from jaxdecept.features.text.glove import read_glove

VECTORS = "the 1 2\n\x85 3 4\n. . . 9 9\n. 5 -6e-1\nthe 7 7\n"


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("__MACOSX/._glove.3d.txt", "the 0 0 0\n")
        file.writestr("README", "These are vectors.\n")
        file.writestr("glove.2d.txt", VECTORS)
        file.writestr("glove.3d.txt", "the 1 2 3\n")
        file.writestr("glove.25d.txt", "the" + " 8" * 25)
    return str(tmp_path / "glove.zip")


@pytest.mark.parametrize("text", [VECTORS, "5 2\n" + VECTORS, "\ufeff" + VECTORS.replace("\n", " \r\n")])
def test_vectors_come_in_the_order_asked(tmp_path, text):
    (tmp_path / "g.txt").write_bytes(text.encode())
    vectors, found = read_glove(str(tmp_path / "g.txt"), [".", "absent", "\x85", "the"], dimensions=2)
    np.testing.assert_array_equal(vectors, np.float32([[5, -0.6], [0, 0], [3, 4], [1, 2]]))
    assert found.tolist() == [True, False, True, True]


def test_a_zip_gives_the_member_of_the_right_size(archive):
    assert read_glove(archive, ["the"], dimensions=3)[0].tolist() == [[1, 2, 3]]
    with pytest.raises(DataError, match="2 or 3 or 25 dimensions"):
        read_glove(archive, ["the"], dimensions=4)


def test_twitter_is_downloaded_only_for_a_size_that_it_has(archive, monkeypatch):
    urls = []
    monkeypatch.setattr(files, "download", lambda url, sha256: urls.append(url) or archive)
    with pytest.raises(DataError, match="25 or 50 or 100 or 200"):
        read_glove("twitter", ["the"], dimensions=300)
    assert read_glove("twitter", ["the"], dimensions=25)[0].tolist() == [[8] * 25]
    assert urls == ["https://huggingface.co/stanfordnlp/glove/resolve/main/glove.twitter.27B.zip"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 1 2 3\n", "vectors of 3 dimensions"),
        ("a 1 2\nthe 1\n", "line 2"),
        ("a 1 2\nthe 1 nan\n", "line 2"),
        ("", "no word vectors"),
        (None, "No such file"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "g.txt").write_text(text)
    with pytest.raises(DataError, match=rf"g\.txt.*{cause}"):
        read_glove(str(tmp_path / "g.txt"), ["the"], dimensions=2)


def test_real_vectors_put_like_words_together(real_data):
    source = str(real_data / "glove/glove.twitter.27B.25d.top12k.txt")
    vectors, found = read_glove(source, ["monday", "friday", "dog"], dimensions=25)
    assert found.all()
    assert np.linalg.norm(vectors[0] - vectors[1]) < np.linalg.norm(vectors[0] - vectors[2]) / 2


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("v.vec.gz", lambda text: gzip.compress(text.encode())),
        ("v.txt", lambda text: text.encode("utf-16")),
        ("v.tsv", lambda text: text.replace(" ", "\t").replace("\n", "\r").encode()),
        ("v.vec", lambda text: text.encode() + b"other 1 1\n" * 2000 + b"cut\xd0 1 1\n"),
    ],
)
def test_other_forms_of_a_file_give_the_same(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack("3 2\n\u00a0 0 1\n.\u00a0. 2 3\ncaf\u00e9 4 5\n"))
    vectors, _ = read_glove(tmp_path / name, ["caf\u00e9", ".", "\u00a0"], dimensions=2)
    assert vectors.tolist() == [[4, 5], [0, 0], [0, 1]]


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_a_phrase_that_ends_in_a_number_is_not_its_first_word(tmp_path, header):
    (tmp_path / "v.vec").write_text(header + "room 101 3 4\nthe 1 2\nroom 6 7\n")
    assert read_glove(tmp_path / "v.vec", ["room"], dimensions=2)[0].tolist() == [[6, 7]]


@pytest.mark.parametrize(
    "data", [b"1 2\nthe " + np.float32([1, 2]).tobytes(), "the 1 2\ncaf\u00e9 3 4\n".encode("cp1252")]
)
def test_a_file_that_is_not_unicode_text_is_refused_as_such(tmp_path, data):
    (tmp_path / "v.bin").write_bytes(data)
    with pytest.raises(DataError, match=r"not UTF-8 text.*binary formats"):
        read_glove(tmp_path / "v.bin", ["the", "caf\u00e9"], dimensions=2)
