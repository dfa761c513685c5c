import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.errors import RunError
from jaxdecept.features.text.words import Vocabulary, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I didn't, I'm SURE!", "i did n't , i 'm sure !"),
        ("\u201cIt\u2019s\u201d \u2018so\u2019", "\" it 's \" ' so '"),
        ("cafe\u0301 \uff2e\uff4f\u00a0way", "café no way"),
        ("ok😀😀 ❤\ufe0f", "ok 😀 😀 ❤"),
        ("@ann paid $1,200.50 at https://example.org/a", "<user> paid $ <number> at <url>"),
        ("हिन्दी 你好", "हिन्दी 你 好"),
        ("<pad>", "< pad >"),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


def test_ids_go_by_frequency_after_padding_and_unknown():
    vocabulary = Vocabulary.fit(["b c b", "a B c"])
    assert vocabulary.words == ("<pad>", "<unk>", "b", "c", "a")
    assert [ids.tolist() for ids in vocabulary.encode(["a new b", "", " "])] == [[4, 1, 2], [1], [1]]


def test_limits():
    assert Vocabulary.fit(["b c b a b c"], min_count=2).words[2:] == ("b", "c")
    assert len(Vocabulary.fit(["b c b a b c"], max_size=3)) == 3


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.text(st.characters()), max_size=4))
def test_any_text_gets_ids_that_survive_saving(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "words.json"
    vocabulary = Vocabulary.fit(texts)
    vocabulary.save(path)
    loaded = Vocabulary.load(path)
    assert loaded.words == vocabulary.words
    for text, ids in zip(texts, loaded.encode(texts), strict=True):
        assert ids.dtype == np.int32
        assert [loaded.words[index] for index in ids] == (tokenize(text) or ["<unk>"])


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "words.json").write_text('{"words": ["a",')
    with pytest.raises(RunError, match=r"words\.json"):
        Vocabulary.load(tmp_path / "words.json")
