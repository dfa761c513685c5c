from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.preprocessing import scale

from jaxdecept.data import clip_durations, demo, describe, read_clips, read_corpus, synthetic_corpus
from jaxdecept.errors import DataError


def test_the_demo_is_shaped_like_conversation():
    corpus = read_corpus("demo")
    summary, info = describe(corpus), soundfile.info(corpus.clips[0].path)
    assert (summary["source"], summary["rows"], summary["problems"]) == ("demo (synthetic)", 2000, [])
    assert (info.samplerate, info.channels, info.subtype) == (16000, 1, "PCM_16")
    found = [summary[unit][measure] for unit in ("seconds", "words") for measure in ("median", "mean")]
    assert found == pytest.approx([1.06, 1.38, 3, 4.46], rel=0.06)


def test_both_modalities_together_beat_either():
    corpus = read_corpus("demo")
    sounds = np.zeros((len(corpus), 2))
    for index, samples in read_clips(corpus.clips):
        sounds[index] = np.log([samples.std(), np.diff(samples).std()])
    sounds, words = scale(sounds), CountVectorizer().fit_transform(corpus.texts).toarray()
    audio, text, both = (
        cross_val_score(
            LogisticRegression(), x, corpus.labels, groups=corpus.speakers, cv=GroupKFold(2)
        ).mean()
        for x in (sounds, words, np.hstack([sounds, words]))
    )
    assert 0.75 < audio < 0.81
    assert 0.75 < text < 0.81
    assert 0.88 < both < 0.92


def test_the_seed_settles_the_content(tmp_path):
    first, again, other = (
        read_corpus(synthetic_corpus(tmp_path / name, rows=12, seed=seed)).fingerprints("audio")
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert first == again
    assert not set(first) & set(other)


@pytest.mark.parametrize(("durations", "expected"), [(28, [28, 28]), ([0.013, 2], [0.013, 2])])
def test_durations_can_be_given(tmp_path, durations, expected):
    corpus = read_corpus(synthetic_corpus(tmp_path, rows=2, seed=0, durations=durations))
    assert clip_durations(corpus.clips).tolist() == expected


def test_durations_must_match_the_rows(tmp_path):
    with pytest.raises(DataError, match="3 of them"):
        synthetic_corpus(tmp_path, rows=3, seed=0, durations=[1, 2])


def test_the_demo_survives_a_kill_and_is_then_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDECEPT_CACHE", str(tmp_path))
    monkeypatch.setattr(demo, "DEMO_ROWS", 50)
    spoken, speak = [], demo._speak

    def dies_once(*arguments):
        spoken.append(None)
        if len(spoken) == 5:
            raise KeyboardInterrupt
        return speak(*arguments)

    monkeypatch.setattr(demo, "_speak", dies_once)
    with pytest.raises(KeyboardInterrupt):
        read_corpus("demo")
    with ThreadPoolExecutor(2) as pool:
        problems = list(pool.map(lambda name: read_corpus(name).audio_problems(), ["demo"] * 2))
    assert (problems, len(spoken)) == ([{}, {}], 55)
