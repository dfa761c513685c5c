from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.errors import RunError
from jaxdecept.features.text.words import OLD, Vocabulary, token_spans, tokenize
from jaxdecept.word_boundaries import split_words


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I didn't, I'm SURE!", "i did n't , i 'm sure !"),
        ("\u201cIt\u2019s\u201d \u2018so\u2019", "\" it 's \" ' so '"),
        ("cafe\u0301 \uff2e\uff4f\u00a0way", "café no way"),
        ("ok😀😀 ❤\ufe0f", "ok 😀 😀 ❤"),
        ("@ann paid $1,200.50 at https://example.org/a", "<user> paid $ <number> at <url>"),
        ("हिन्दी 你好", "हिन्दी 你好"),
        ("我昨天在家@ann看www.x.com然后3次", "我 昨天 在家 <user> 看 <url> 然后 <number> 次"),
        ("ฉันทำงานที่บ้าน", "ฉัน ทำงาน ที่ บ้าน"),
        ("ខ្ញុំទៅ\u200bផ្សារ", "ខ្ញុំ ទៅ ផ្សារ"),
        ("ｺﾝﾋﾟｭｰﾀｰを見る", "コンピューター を 見る"),
        ("My mp3.The 2nd, do n't", "my mp3 . the <number> nd , do n't"),
        ("a\ud800b", "a ? b"),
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


def test_bare_words():
    assert split_words("I didn't, \ud800 😀 3.5 नहीं 昨天在家。") == [
        "I",
        "didn't",
        "3.5",
        "नहीं",
        "昨天",
        "在家",
    ]


def test_counted_tokens_give_what_texts_give():
    texts = ["b c b 在家", "a B c 昨天在家", ""]
    tokens = [tokenize(text) for text in texts]
    counted = Vocabulary.from_counts(Counter(token for row in tokens for token in row), min_count=2)
    assert counted.words == Vocabulary.fit(texts, min_count=2).words == ("<pad>", "<unk>", "b", "c", "在家")
    assert [counted.ids(row).tolist() for row in tokens] == [[2, 3, 2, 4], [1, 2, 3, 1, 4], [1]]


def test_a_vocabulary_keeps_its_tokenizer(tmp_path):
    path = tmp_path / "words.json"
    path.write_text('{"words": ["<pad>", "<unk>", "在", "家", "在家"]}', encoding="utf-8")
    old = Vocabulary.load(path)
    old.save(path)
    assert Vocabulary.load(path).encode(["在家"])[0].tolist() == [2, 3]
    assert Vocabulary.fit(["在家"], tokenizer=OLD).words[2:] == ("在", "家")
    Vocabulary(old.words).save(path)
    assert Vocabulary.load(path).encode(["在家"])[0].tolist() == [4]


def test_places_in_unspaced_scripts():
    text = "ㅋㅠ 𠮷 我昨天在家 ฉันทำงาน\u200bบ้าน"
    places = [text[a:b] for a, b in token_spans(text)]
    assert places[1:] == ["𠮷", "我", "昨天", "在家", "ฉัน", "ทำงาน", "บ้าน"]
