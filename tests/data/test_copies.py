"""What stays on one side of a split: copies of texts, recordings, and sets under an unknown name."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from jaxdecept.data import Clip, Corpus, SplitSettings, split_corpus
from jaxdecept.data.splitting import text_copies
from jaxdecept.data.splitting.folds import assign_folds, split_fold
from jaxdecept.data.splitting.groups import kept_apart, text_keys
from jaxdecept.errors import DataError

SCRIPTS = {
    "latin": (" ", [a + b + c for a in "bdgklmnprst" for b in "aeiou" for c in "bdgklmnprst"]),
    "hindi": (" ", [a + b + c for a in "कखगचजतदनपबम" for b in "ािीुे" for c in "कखगचजतदनपबम"]),
    "chinese": ("", [chr(0x4E00 + a) + chr(0x5000 + a) for a in range(500)]),
}


def random_texts(count, length, script="latin", seed=0):
    space, words = SCRIPTS[script]
    return [space.join(row) for row in np.random.default_rng(seed).choice(words, (count, length))]


def all_splits(corpus, **options):
    settings = SplitSettings(**options)
    folds, _ = assign_folds(corpus, 3, settings, 0)
    return [split_corpus(corpus, settings, 0), *(split_fold(corpus, folds, f, settings, 0) for f in "123")]


def is_apart(keys, split):
    parts = [set(np.asarray(keys)[rows]) for rows in (split.train, split.validation, split.test)]
    return sum(map(len, parts)) == len(set.union(*parts))


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("length", [8, 20, 300])
def test_edited_copies_are_found_and_other_texts_are_not(script, length):
    space, words = SCRIPTS[script]
    random = np.random.default_rng(0)
    originals = random.choice(words, (60, length)).tolist()
    texts = [space.join(own) for own in originals]
    for number, own in enumerate(originals):
        for _ in range(max(length // 12, 1)):
            at = random.integers(len(own))
            own[at : at + (number % 3 > 0)] = random.choice(words, int(number % 3 < 2))
        texts.append(f'"{space.join(own).upper()}!"')
    keys = text_keys(texts)
    assert keys[:60] == keys[60:]
    assert len(set(keys) - {""}) == 60


def test_texts_that_differ_only_in_their_vowel_signs_are_no_copies():
    assert len(set(text_keys([" ".join(a + vowel for a in "कखगचजतदन") for vowel in "ाी"]))) == 2


def test_a_common_opening_makes_no_copies_and_hides_none():
    opening = "please tell us in your own words what you did last summer and with whom "
    answers = random_texts(100, 10)
    keys = text_keys([opening + answer + ending for ending in ("", " thanks") for answer in answers])
    assert keys[:100] == keys[100:]
    assert len(set(keys)) == 100


@pytest.mark.parametrize("vocabulary", [3, 10])
def test_templated_texts_split_whole_with_few_comparisons(vocabulary, monkeypatch):
    compared = []
    likeness = text_copies._likeness
    monkeypatch.setattr(
        text_copies, "_likeness", lambda *args: compared.append(len(args[2])) or likeness(*args)
    )
    slots = np.random.default_rng(0).integers(vocabulary, size=(3000, 5))
    texts = ["I a{} the red b{} at the old c{} on a d{} with my own e{} today".format(*row) for row in slots]
    split = split_corpus(Corpus(texts=texts, labels=np.arange(3000) % 2), SplitSettings(), 0)
    assert len(split.train) == pytest.approx(2100, abs=30)
    assert is_apart(texts, split)
    assert sum(compared) <= 12 * 3000


def test_near_copies_stay_together_in_every_split():
    texts = [text + ending for ending in ("", " thanks") for text in random_texts(60, 12)]
    for split in all_splits(Corpus(texts=texts, labels=np.arange(120) % 2)):
        assert is_apart(np.arange(120) % 60, split)
        assert "unused" not in split.names(120)


def test_a_stock_phrase_joins_no_speakers_and_leaves_training():
    texts = random_texts(200, 9)
    texts[::10] = ["I am not sure what you mean by that"] * 20
    corpus = Corpus(texts=texts, labels=np.arange(200) % 2, speakers=np.arange(200) // 10)
    for split in all_splits(corpus):
        assert is_apart(corpus.speakers, split)
        assert is_apart(texts, split)
        assert len(split.test) >= 30
        assert {texts[row] for row in np.flatnonzero(np.array(split.names(200)) == "unused")} == {texts[0]}


@pytest.mark.parametrize(
    "given",
    [{"splits": ["train"] * 60 + ["validation"] * 20 + ["test"] * 20}, {"folds": np.arange(100) // 20}],
)
def test_given_parts_keep_their_test_rows_and_lose_the_training_copies(given):
    texts = random_texts(100, 10)
    texts[0] = texts[70] = texts[99] + " indeed"
    split = split_corpus(Corpus(texts=texts, labels=np.arange(100) % 2, **given), SplitSettings(), 0)
    assert split.test.tolist() == list(range(80, 100))
    assert set(range(80)) - {*split.train, *split.validation} == {0, 70}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for number, samples in enumerate(np.random.default_rng(0).integers(-9000, 9000, (12, 16000), np.int16)):
        soundfile.write(folder / f"{number}.wav", samples, 16000)
        soundfile.write(folder / f"{number}.flac", samples, 16000)
    return folder


def test_a_recording_stays_on_one_side_even_as_a_lossless_copy(recordings):
    number = np.arange(48) // 4
    clips = [
        Clip(recordings / f"{n}.{'wav' if row % 2 else 'flac'}", row % 4 / 4, (row % 4 + 1) / 4)
        for row, n in enumerate(number)
    ]
    corpus = Corpus(clips=clips, labels=number % 2)
    for split in all_splits(corpus):
        assert is_apart(number, split)
    assert not is_apart(number, all_splits(corpus, by="random")[0])
    for split in all_splits(replace(corpus, speakers=np.arange(48) // 2)):  # two speakers in each
        assert is_apart(number, split)


def test_one_recording_is_split_into_stretches_that_share_no_sound(recordings):
    starts = np.random.default_rng(0).permutation(90) / 100
    corpus = Corpus(
        clips=[Clip(recordings / "0.wav", at, at + 0.02) for at in starts], labels=np.arange(90) % 2
    )
    assert "stretches of the one recording" in kept_apart(corpus)
    for split in all_splits(corpus):
        assert np.abs(starts[split.train, None] - starts[split.test]).min() > 0.019
        assert np.count_nonzero(np.diff(np.sort(starts[split.test])) > 0.011) <= 1


def test_an_unknown_column_of_sets_that_tell_the_label_is_refused():
    sets = np.arange(120) // 4
    corpus = Corpus(labels=sets % 2, metadata={"sex": sets % 4, "who": [f"p{n}" for n in sets]})
    for attempt in all_splits, lambda corpus: split_corpus(corpus, SplitSettings(), 0):
        with pytest.raises(DataError, match=r'--column speaker="who".*split\.by=random'):
            attempt(corpus)
    assert all_splits(corpus, by="random")
    assert all_splits(replace(corpus, speakers=sets))


@pytest.mark.parametrize("rows_of_a_lie", [60, 6])
def test_a_few_large_categories_that_tell_the_label_are_not_refused(rows_of_a_lie):
    digits = np.repeat(np.arange(10), [60] * 5 + [rows_of_a_lie] * 5)
    corpus = Corpus(labels=digits >= 5, metadata={"digit": digits})
    assert set(digits[split_corpus(corpus, SplitSettings(), 0).train]) == set(range(10))


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_tell_nothing_and_measures_are_not_refused(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=200)
    columns = {f"of {count}": random.integers(count, size=200) for count in (10, 50, 150)}
    columns |= {"score": (labels + random.random(200)).round(1), "source": labels, "serial": range(200)}
    assert len(split_corpus(Corpus(labels=labels, metadata=columns), SplitSettings(), 0).test) == 30
