"""N-grams in every script, and those of runs that name no tokeniser."""

import json
import random

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

import jaxdecept
from jaxdecept.config.factory import make_classifier
from jaxdecept.features.masking import Variant
from jaxdecept.features.text.words import Vocabulary
from jaxdecept.inputs.character_ngrams import CharacterNgrams, hiding
from jaxdecept.inputs.ngrams import Ngrams, NgramSettings
from tests.fitting import fit

# What parts the words, and the words. The first is planted in lies, and the second in truths.
SCRIPTS = {
    "hindi": (" ", "नहीं नहा वह घर कल और फिर गया"),
    "arabic": (" ", "أبدا ربما كنت في البيت أمس ثم صديق"),
    "korean": (" ", "안 또 나는 어제 집에 친구 시장 갔다"),
    "chinese": ("", "在家 也许 我 他 昨天 然后 朋友 市场"),
    "japanese": ("", "ぜったい たぶん 私は 昨日 自宅 に いた ホテル"),
    "thai": ("", "กลับ แน่นอน ฉัน เขา บ้าน ไป มา ทำงาน"),
    "khmer": ("", "មិនដែល ប្រហែល ខ្ញុំ គាត់ នៅ ផ្ទះ ទៅ មក"),
    "emoji": ("", "😀 😎 🌳 🏠 🚗 🍎 🌙 ⭐"),
}


def planted(script, rows=200):
    separator, words = SCRIPTS[script]
    lie, truth, *others = words.split()
    rng = random.Random(0)
    texts = []
    for row in range(rows):
        text = rng.choices(others, k=8)
        text.insert(rng.randrange(9), lie if row % 2 else truth)
        texts.append(separator.join(text))
    return jaxdecept.Corpus(texts=texts, labels=np.arange(rows) % 2)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_planted_word_is_found(script):
    corpus = planted(script)
    train, test = corpus.take(range(150)), corpus.take(range(150, 200))
    model = make_classifier(jaxdecept.read_config("ngram"))
    fit(model, train)
    np.testing.assert_array_equal(model.predict_proba(test) > 0.5, test.labels)


def test_the_word_blstm_finds_a_planted_word_in_a_small_corpus(tmp_path):
    jaxdecept.train("blstm-words", planted("chinese"), tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["uar"] == 1


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_lie_has_a_word_id_that_no_truth_has(script):
    corpus = planted(script)
    ids = Vocabulary.fit(corpus.texts[:150], min_count=2).encode(corpus.texts)
    in_truths = {1, *np.concatenate(ids[::2])}
    assert all(set(lie) - in_truths for lie in ids[1::2])


def terms_of(ngrams, row):
    return {ngrams.terms[column] for column in row.nonzero()[1]}


def test_numbers_stay_as_they_are_written():
    ngrams = Ngrams(NgramSettings(longest=1))
    ngrams.fit(jaxdecept.Corpus(texts=["Room 1402 cost $19.50"]))
    assert ngrams.terms == ["1402", "19.50", "cost", "room"]


def test_masking_drops_the_terms_that_hold_a_touched_word():
    corpus = jaxdecept.Corpus(texts=["No, I didn't: 昨天在家"])
    ngrams = Ngrams(NgramSettings(longest=2))
    everything = terms_of(ngrams, ngrams.fit(corpus))
    rows = ngrams.encode_masked(corpus, [Variant(0), Variant(0, ((6, 7),)), Variant(0, ((17, 18),))])
    assert terms_of(ngrams, rows[0]) == everything
    assert everything - terms_of(ngrams, rows[1]) == {"did", "no did", "did n't"}
    assert everything - terms_of(ngrams, rows[2]) == {"在家", "昨天 在家", "天+在", "在+家"}


@pytest.mark.parametrize("stop_words", [False, True])
def test_a_file_that_names_no_tokenizer_is_read_with_scikit_learns(tmp_path, stop_words):
    texts = ["İstanbul: I didn't pay the 20 a_b dollars", "昨天在家 नहीं घर", ""]
    peer = CountVectorizer(ngram_range=(1, 3), stop_words="english" if stop_words else None).fit(texts)
    stored = {"terms": peer.get_feature_names_out().tolist(), "idf": None}
    (tmp_path / "ngrams.json").write_text(json.dumps(stored))
    ngrams, corpus = Ngrams(NgramSettings(stop_words=stop_words)), jaxdecept.Corpus(texts=texts)
    ngrams.restore(tmp_path)
    ngrams.save(tmp_path)
    ngrams.restore(tmp_path)
    np.testing.assert_array_equal(ngrams.encode(corpus).toarray(), peer.transform(texts).toarray())
    start = texts[0].index("pay")
    masked = ngrams.encode_masked(corpus, [Variant(0, ((start + 2, start + 3),))])
    np.testing.assert_array_equal(masked.toarray(), peer.transform([texts[0].replace("pay", "zz")]).toarray())


@pytest.mark.parametrize("seed", range(3))
def test_character_ngrams_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    texts = ["".join(random.choice(list("aAb é在😀!"), random.integers(30))) for _ in range(20)]
    texts = [" ".join(text.split()) for text in texts]
    ours = CharacterNgrams(4)
    theirs = CountVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, min_df=2).fit(texts[:12])
    fitted = ours.fit(texts[:12], min_texts=2)
    counts = sparse.vstack([fitted, ours.count(texts[12:])])
    assert sorted(counts.T.toarray().tolist()) == sorted(theirs.transform(texts).T.toarray().tolist())


def test_character_ngrams_ignore_how_a_text_was_saved_and_skip_hidden_spans():
    ngrams = CharacterNgrams(3)
    plain = ngrams.fit(["It's a café, ok"], min_texts=1)
    assert (ngrams.count([" It\u2019s a\r\ncafe\u0301,\u00a0ok "]) != plain).nnz == 0
    hidden = ngrams.count([hiding("It's a café, ok", [(1, 13)])])
    assert hidden.sum() == len(["I", "o", "k", "ok"])
