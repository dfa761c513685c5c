"""Masking through the protocol, against the same texts edited by hand."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdecept
from jaxdecept import Corpus
from jaxdecept.config.factory import make_classifier
from jaxdecept.errors import ConfigError, DataError
from jaxdecept.features.masking import Variant, touched, without
from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.features.text.words import token_spans, tokenize
from tests.fitting import fit

SPANS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)).map(sorted).map(tuple), max_size=6)
QUICK = settings(max_examples=150, derandomize=True, deadline=None)


@QUICK
@given(SPANS, SPANS)
def test_touched_is_sharing_a_character(tokens, spans):
    tokens = [(a, b) for a, b in tokens if a < b]
    hidden = {place for span in spans for place in range(*span)}
    expected = [not hidden.isdisjoint(range(*token)) for token in tokens]
    assert touched(np.reshape(tokens, (-1, 2)), spans).tolist() == expected


@QUICK
@given(st.text("ab .", min_size=20, max_size=20), SPANS)
def test_deleting_takes_the_spans_and_nothing_else_but_space(text, spans):
    hidden = {place for span in spans for place in range(*span)}
    kept = "".join(letter for place, letter in enumerate(text) if place not in hidden)
    assert without(text, spans).replace(" ", "") == kept.replace(" ", "")


@QUICK
@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=3), st.booleans()), max_size=8))
def test_deleting_words_leaves_the_others_as_they_would_be_written(words):
    ends = np.cumsum([len(word) + 1 for word, _ in words]) - 1
    spans = [(end - len(word), end) for end, (word, is_gone) in zip(ends, words, strict=True) if is_gone]
    expected = " ".join(word for word, is_gone in words if not is_gone)
    assert without(" ".join(word for word, _ in words) + ".", spans) == expected + "."


@QUICK
@given(
    st.lists(st.text(max_size=4) | st.sampled_from([" ", "www.a", "@b", "1,5", "n't", "\u2026", "e\u0301"]))
)
def test_every_word_has_a_place_in_its_text(parts):
    text = "".join(parts)
    spans = token_spans(text)
    assert len(spans) == len(tokenize(text))
    assert all(0 <= start < end <= len(text) for start, end in spans)
    assert (np.diff(spans, axis=0) >= 0).all()


def test_places_of_rewritten_words():
    text = "Cafe\u0301\u2026 I didn\u2019t pay $1,200.50 (@Bob) at www.x.com ok"
    assert [text[a:b] for a, b in token_spans(text)] == [
        *("Cafe\u0301", "\u2026", "\u2026", "\u2026", "I", "did", "n\u2019t", "pay", "$", "1,200.50"),
        *("(", "@Bob", ")", "at", "www.x.com", "ok"),
    ]


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base"])
@pytest.mark.parametrize("separate", [False, True])
def test_an_encoder_masks_each_piece_and_a_literal_mask_stays_text(name, separate):
    pieces, text = WordPieces.from_pretrained(name), "See [MASK] <mask> [SEP]. The Affinia was fine."
    start = text.index("Affinia")
    variants = [Variant(0), Variant(0, ((start, start + 7),))]
    options = {"max_length": 64, "separate_sentences": separate}
    (plain,), (masked,) = pieces.encode([text], variants=variants, **options).windows
    np.testing.assert_array_equal(plain, pieces.encode([text], **options).windows[0][0])
    assert pieces.mask_id not in plain
    assert (plain == pieces.separator_id).sum() == 1 + separate
    changed = plain != masked
    assert changed.sum() > 1
    assert set(masked[changed]) == {pieces.mask_id}
    assert pieces.decode(plain[changed].tolist()).lower() == "affinia"


@pytest.mark.parametrize(
    "config",
    [
        {"preset": "ngram"},
        {"preset": "forest-ngram", "model": {"trees": 300}},
        {"preset": "hybrid", "train": {"epochs": 1}, "features": {"min_count": 1}},
        {
            "model": {
                "kind": "fusion",
                "members": {"a": {"preset": "ngram"}, "b": {"preset": "forest", "model": {"trees": 5}}},
            }
        },
    ],
    ids=["ngram", "forest-ngram", "hybrid", "fusion"],
)
def test_masking_and_deleting_equal_an_edit_of_the_text(small_corpus, config):
    model = make_classifier(jaxdecept.read_config(config))
    fit(model, small_corpus.take(range(60)))
    rows = small_corpus.take([row for row in range(60) if len(small_corpus.texts[row].split()[0]) > 1][:12])
    edited = dataclasses.replace(rows, texts=["qqqq " + text.split(" ", 1)[1] for text in rows.texts])
    variants = [Variant(row, spans) for row in reversed(range(len(rows))) for spans in (((1, 2),), ())]
    p = model.predict_masked(rows, variants).reshape(-1, 2)[::-1]
    np.testing.assert_allclose(p[:, 0], model.predict_proba(edited), atol=1e-5)
    np.testing.assert_allclose(p[:, 1], model.predict_proba(rows), atol=1e-5)
    assert np.abs(p[:, 0] - p[:, 1]).max() > 1e-4

    shortened = dataclasses.replace(rows, texts=[text[0] + text[2:] for text in rows.texts])
    deleted = model.predict_deleted(rows, variants).reshape(-1, 2)[::-1]
    np.testing.assert_allclose(deleted.T, [model.predict_proba(shortened), p[:, 1]], atol=1e-5)


def test_a_variant_equal_to_its_original_is_not_scored_again(runs, monkeypatch):
    model, scored = jaxdecept.load(runs("blstm-words")), []
    predict = model.predict_examples
    monkeypatch.setattr(model, "predict_examples", lambda x: scored.append(len(x)) or predict(x))
    unknown_word, space, known_word = ((0, 4),), ((4, 5),), ((5, 10),)
    variants = [Variant(0, spans) for spans in ((), (), unknown_word, space, known_word)]
    p = model.predict_masked(Corpus(texts=["qqqq seven"]), variants)
    assert scored == [2]
    assert p[0] == p[1] == p[2] == p[3] != p[4]


def test_what_cannot_be_masked_is_refused(runs, small_corpus):
    with pytest.raises(DataError, match="outside"):
        jaxdecept.load(runs("ngram")).predict_masked(Corpus(texts=["no"]), [Variant(0, ((0, 3),))])
    with pytest.raises(ConfigError, match="no text"):
        make_classifier(jaxdecept.read_config("dnn")).predict_masked(small_corpus, [])
