import dataclasses
import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdecept.data import Corpus, SplitSettings, read_corpus, split_corpus
from jaxdecept.errors import ConfigError, DataError

LONG = "a review of some length " * 4


def talkers(speakers=20, each=10, **columns):
    rows = np.arange(speakers * each)
    return Corpus(**{"labels": rows % 2, "speakers": rows // each} | columns)


def parts(corpus, seed=0, **options):
    split = split_corpus(corpus, SplitSettings(**options), seed)
    return [rows.tolist() for rows in (split.train, split.validation, split.test)]


def notes(corpus, **options):
    return " ".join(split_corpus(corpus, SplitSettings(**options), 0).notes)


def speakers_apart(corpus, divided):
    return sum(len(set(corpus.take(rows).speakers)) for rows in divided) == len(set(corpus.speakers))


def test_the_default_is_70_15_15_by_speaker_and_follows_the_seed():
    corpus = talkers()
    assert list(map(len, parts(corpus))) == [140, 30, 30]
    assert speakers_apart(corpus, parts(corpus))
    assert parts(corpus, 0) == parts(corpus, 0) != parts(corpus, 1)
    assert not notes(corpus)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)).filter(any), min_size=3, max_size=7))
def test_the_split_is_as_good_as_exhaustive_search(counts):
    counts = np.array(counts)
    cells = np.arange(counts.size).repeat(counts.ravel())
    corpus = Corpus(labels=cells % 2, speakers=cells // 2)
    choices = np.array(list(itertools.product(range(3), repeat=len(counts))))
    possible = np.eye(3)[choices].transpose(0, 2, 1) @ counts  # [choices, parts, classes]
    possible = possible[possible.all((1, 2))]
    if not len(possible):
        with pytest.raises(DataError):
            parts(corpus)
        return
    divided = parts(corpus)
    held = np.array([np.bincount(corpus.labels[rows], minlength=2) for rows in divided])
    shares = np.array([[0.7], [0.15], [0.15]])

    def miss(held):
        return ((held / counts.sum(0) - shares) ** 2 / shares).sum((-1, -2))

    assert held.all()
    assert speakers_apart(corpus, divided)
    assert sorted(itertools.chain(*divided)) == list(range(len(corpus)))
    assert miss(held) <= miss(possible).min() + 0.01


def test_a_large_corpus_keeps_its_shares_and_balance():
    rng = np.random.default_rng(0)
    corpus = Corpus(labels=rng.random(400_000) < 0.1, speakers=rng.zipf(1.05, 400_000) % 30_000)
    for rows, share in zip(parts(corpus), (0.7, 0.15, 0.15), strict=True):
        assert len(rows) / len(corpus) == pytest.approx(share, abs=1e-3)
        assert corpus.labels[rows].mean() == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("by", ["speaker", "random"])
def test_equal_long_texts_stay_together_and_short_ones_do_not_bind(by):
    texts = ["yeah"] * 200
    texts[0], texts[101], texts[198] = LONG, LONG.upper(), LONG.replace(" ", "  ")
    for seed in range(10):
        assert sorted(
            len({0, 101, 198} & set(rows)) for rows in parts(talkers(texts=texts), seed, by=by)
        ) == [0, 0, 3]


def test_a_random_split_ignores_speakers_and_folds():
    corpus = talkers(folds=np.arange(200) // 100)
    divided = parts(corpus, by="random", validation=0, test=0.2)
    assert list(map(len, divided)) == [160, 0, 40]
    assert corpus.labels[divided[2]].sum() == 20
    assert not speakers_apart(corpus, divided)
    assert "at random" in notes(corpus, by="random")
    assert "no speaker column" in notes(replace(corpus, speakers=None))


def test_a_split_column_wins_and_its_overlap_is_reported():
    corpus = talkers(splits=["train"] * 95 + ["validation"] * 5 + ["test"] * 100)
    assert parts(corpus, by="random") == [list(range(95)), list(range(95, 100)), list(range(100, 200))]
    assert "Speakers overlap across the split column (1: 9)" in notes(corpus)


def test_validation_is_carved_from_a_given_train_part():
    corpus = talkers(splits=["train"] * 170 + ["test"] * 30)
    divided = parts(corpus)
    assert (len(divided[1]), divided[2]) == (30, list(range(170, 200)))
    assert speakers_apart(corpus, divided)


def test_the_last_fold_is_tested_and_its_texts_are_not_trained_on():
    texts = [LONG, *["no"] * 198, LONG]
    corpus = talkers(folds=[f"fold{1 + row // 20}" for row in range(200)], texts=texts)
    train, validation, test = parts(corpus)
    assert test == list(range(180, 200))
    assert sorted(train + validation) == list(range(1, 180))
    assert "'fold10'" in notes(corpus)


def test_undersampling_touches_only_what_it_is_told_to():
    corpus = talkers(labels=np.arange(200) % 5 == 0)

    def balance(mode):
        return [np.bincount(corpus.labels[rows]).tolist() for rows in parts(corpus, undersample=mode)]

    assert balance("train") == [[28, 28], [24, 6], [24, 6]]
    assert balance("all") == [[28, 28], [6, 6], [6, 6]]
    assert parts(corpus, undersample="train")[1:] == parts(corpus)[1:]


@pytest.mark.parametrize(
    ("corpus", "cause"),
    [
        (talkers(labels=[1] * 200), "no truthful rows"),
        (talkers(labels=None), "no 'label' column"),
        (talkers(speakers=2), r"too few speakers.*split\.by=random"),
        (talkers(labels=np.arange(200) < 20), "deceptive class needs 3 separate speakers and has 2"),
        (talkers(splits=["train"] * 199 + ["test"]), "test part has no truthful rows"),
        (talkers(splits=["test"] * 200), "train part has no"),
    ],
)
def test_impossible_splits_are_refused(corpus, cause):
    with pytest.raises(DataError, match=cause):
        parts(corpus)


@pytest.mark.parametrize("shares", [{"test": 0}, {"validation": 0.5, "test": 0.5}])
def test_impossible_shares_are_refused(shares):
    with pytest.raises(ConfigError, match=r"split\.test"):
        SplitSettings(**shares)


def test_the_lopsided_trial_speakers_still_split_evenly(real_data):
    corpus = read_corpus(real_data / "trial/clips.csv")
    corpus = dataclasses.replace(corpus, clips=None)  # They are all distinct, and slow to decode.
    for seed in range(3):
        divided = parts(corpus, seed)
        assert [np.bincount(corpus.labels[rows]).tolist() for rows in divided] == [[42, 42], [9, 9], [9, 9]]
        assert speakers_apart(corpus, divided)
