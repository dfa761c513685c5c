"""The scikit-learn classifiers."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import jaxdecept
from jaxdecept.config.factory import make_classifier
from jaxdecept.data import Split
from jaxdecept.errors import DataError
from jaxdecept.features.text.words import tokenize
from jaxdecept.inputs import character_ngrams
from jaxdecept.runs.baselines import _by_thresholds
from tests.fitting import fit


@pytest.fixture(scope="module")
def parts(small_corpus):
    return small_corpus.take(range(56)), small_corpus.take(range(56, 80))


def words(text):
    """The tokens that n-grams are made of, for English."""
    return [token for token in tokenize(text) if len(token) > 1]


OURS = {"tokenizer": words, "token_pattern": None}


def saved_and_restored(preset, overrides, train, folder):
    config = jaxdecept.read_config(preset, overrides)
    model, restored = make_classifier(config), make_classifier(config)
    record = fit(model, train)
    model.store(folder)
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".safetensors"}
    restored.restore(folder)
    return restored, record


@pytest.mark.parametrize(
    ("overrides", "vectorizer"),
    [
        ({}, CountVectorizer(**OURS, ngram_range=(1, 3))),
        (
            {"weighting": "binary", "stop_words": True},
            CountVectorizer(**OURS, ngram_range=(1, 3), binary=True, stop_words="english"),
        ),
        (
            {"weighting": "tfidf", "longest": 1, "min_texts": 2},
            TfidfVectorizer(**OURS, sublinear_tf=True, min_df=2),
        ),
    ],
)
def test_logistic_regression_equals_scikit_learns_pipeline(parts, tmp_path, overrides, vectorizer):
    train, test = parts
    settings = {f"model.ngrams.{key}": value for key, value in overrides.items()}
    model, record = saved_and_restored("paper/ngram", settings, train, tmp_path)
    peer = make_pipeline(vectorizer, LogisticRegression()).fit(train.texts, train.labels)
    slope = record["calibration"]["slope"]
    expected = special.expit(slope * peer.decision_function(test.texts))
    np.testing.assert_allclose(model.predict_proba(test), expected, atol=1e-6)
    assert max(record["top_ngrams"]["deceptive"].values()) == pytest.approx(slope * peer[1].coef_.max())
    assert min(record["top_ngrams"]["truthful"].values()) == pytest.approx(slope * peer[1].coef_.min())


def test_the_svms_probabilities_keep_its_decisions_and_order(parts, tmp_path):
    train, test = parts
    p = saved_and_restored("ngram", {"model.try_words_alone": False}, train, tmp_path)[0].predict_proba(test)
    both = make_union(
        TfidfVectorizer(tokenizer=tokenize, token_pattern=None, ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, sublinear_tf=True),
    )
    peer = make_pipeline(both, LinearSVC(random_state=0))
    scales = np.log(p / (1 - p)) / peer.fit(train.texts, train.labels).decision_function(test.texts)
    assert scales.min() > 0
    np.testing.assert_allclose(scales, scales[0], rtol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("preset", "select"), [("paper/forest", 0), ("paper/forest", 30), ("paper/forest-ngram", 0)]
)
def test_a_stored_forest_equals_scikit_learns(parts, tmp_path, preset, select):
    train, test = parts
    model, record = saved_and_restored(preset, {"model.trees": 25, "model.select": select}, train, tmp_path)
    x = [jaxdecept.features.extract(part.clips, "is09") for part in parts]
    if "ngram" in preset:
        counts = CountVectorizer(**OURS, ngram_range=(1, 3)).fit(train.texts)
        x = [
            sparse.hstack([rows, counts.transform(part.texts)], "csr")
            for rows, part in zip(x, parts, strict=True)
        ]
    peer = make_pipeline(SelectKBest(k=select or "all"), RandomForestClassifier(25, random_state=0))
    votes = peer.fit(x[0], train.labels).predict_proba(x[1])[:, 1]
    log_odds = special.logit((20 * votes + 0.5) / 21)  # an inner fold's forest has 20 trees
    expected = special.expit(record["calibration"]["slope"] * log_odds)
    np.testing.assert_allclose(model.predict_proba(test), expected)
    assert sum(record["top_feature_groups"].values()) == pytest.approx(1)
    assert any(name.startswith("pcm_fftMag_mfcc[") for name in record["top_feature_groups"])


@pytest.mark.parametrize(("cue", "characters"), [("case", 4), ("word", 0)])
def test_characters_are_kept_only_where_inner_folds_show_that_they_help(cue, characters, tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(120) % 2
    # Words of the same letters: characters hardly tell the two cues apart, and mostly add noise.
    cues = {"case": ["maybe", "MAYBE"], "word": ["aaaabaaaaa", "aaaaabaaaa"]}[cue]
    texts = [f"{cues[label]} {''.join(random.choice(list('cdefgh'), 12))}" for label in labels]
    corpus = jaxdecept.Corpus(texts=texts, labels=labels)
    model, record = saved_and_restored("ngram", {}, corpus.take(range(100)), tmp_path)
    assert record["ngrams"]["characters"] == characters
    np.testing.assert_array_equal(model.predict_proba(texts[100:]) > 0.5, labels[100:])


def test_characters_are_counted_alike_in_chunks(small_corpus, monkeypatch):
    ngrams = character_ngrams.CharacterNgrams(4)
    texts = ["", *small_corpus.texts, ""]
    whole = ngrams.fit(texts, min_texts=2)
    monkeypatch.setattr(character_ngrams, "_CHARACTERS_AT_ONCE", 100)
    np.testing.assert_array_equal(ngrams.count(texts).toarray(), whole.toarray())
    assert ngrams.count([]).shape == (0, whole.shape[1])


def test_texts_without_words_are_refused():
    corpus = jaxdecept.Corpus(texts=["", "!"], labels=[0, 1])
    with pytest.raises(DataError, match="no n-grams"):
        fit(make_classifier(jaxdecept.read_config("ngram")), corpus)


@pytest.mark.parametrize("seed", range(8))
def test_the_baseline_by_length_equals_scikit_learns_tree(seed):
    from sklearn.tree import DecisionTreeClassifier

    random = np.random.default_rng(seed)
    labels = (random.random(300) < 0.3).astype(int)
    values = random.normal(10 + 2 * labels, 3 + labels).round(seed % 3)
    split = Split(np.arange(200), np.arange(0), np.arange(200, 300))
    tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=0.05, class_weight="balanced")
    expected = tree.fit(values[:200, None], labels[:200]).predict_proba(values[200:, None])[:, 1]
    assert np.isclose(_by_thresholds(values, labels, split), expected).mean() > 0.98  # some are on a cut
    values[labels == 1] = np.nan
    np.testing.assert_allclose(_by_thresholds(values, labels, split), labels[200:])
