"""Both kinds of features against their packages, on real speech. Run with -s to see the figures."""

import csv
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxdecept.data.audio import Clip, read_clips
from jaxdecept.features import IS09_NAMES, is09, mfcc
from tests.features.sounds import RATE

SIZES = {"trial/utterances.csv": 929, "digits/manifest.csv": 600}


class Speech(NamedTuple):
    waveforms: list
    labels: np.ndarray


@pytest.fixture(scope="module", params=SIZES)
def speech(request, real_data):
    manifest = real_data / request.param
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    assert len(rows) == SIZES[request.param]
    clips = [
        Clip(manifest.parent / row["audio"], *(float(row[key]) for key in ("start", "end") if key in row))
        for row in rows
    ]
    samples = dict(read_clips(clips))
    return Speech([samples[index] for index in range(len(rows))], np.array([row["label"] for row in rows]))


def run_opensmile(opensmile, level, waveforms):
    smile = opensmile.Smile(opensmile.FeatureSet.IS09, level)
    return [smile(np.minimum(waveform, 32767 / 32768), RATE)[0] for waveform in waveforms]


@pytest.fixture(scope="module")
def ours_and_theirs(speech, opensmile):
    return is09(speech.waveforms, RATE), np.hstack(run_opensmile(opensmile, "func", speech.waveforms)).T


def positions_tie(opensmile, waveform, feature, positions):
    """Whether openSMILE's own contour has one value, but for rounding, at both positions."""
    stage, channel = divmod(feature // 12, 16)
    contour = run_opensmile(opensmile, ("is09_lld", "is09_lld_de")[stage], [waveform])[0][channel]
    return np.ptp(contour[np.array(positions, int)]) <= 1e-5 * np.abs(contour).max()


def test_is09_values(speech, ours_and_theirs, opensmile):
    ours, theirs = ours_and_theirs
    close = np.abs(ours - theirs) <= np.maximum(0.01 * theirs.std(axis=0), 1e-6)
    print(f"\nIS09: {(~close).sum()} of {close.size} values differ; worst feature {close.mean(0).min():.2%}")
    for clip, feature in np.argwhere(~close):
        if IS09_NAMES[feature].endswith("Pos"):
            positions = ours[clip, feature], theirs[clip, feature]
            close[clip, feature] = positions_tie(opensmile, speech.waveforms[clip], feature, positions)
    print(f"Ties apart: {(~close).sum()} differ; worst feature {close.mean(0).min():.2%}")
    assert close.mean() >= 0.995
    assert [name for name, share in zip(IS09_NAMES, close.mean(axis=0), strict=True) if share < 0.98] == []


def test_a_model_of_one_back_end_gives_the_same_answers_on_the_other(speech, ours_and_theirs):
    for training in ours_and_theirs:
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        model.fit(training[::2], speech.labels[::2])
        same = np.equal(*(model.predict(features[1::2]) for features in ours_and_theirs)).mean()
        print(f"\nSame answer on {same:.2%} of held-out clips")
        assert same >= 0.99


def test_mfcc_values(speech, python_speech_features):
    worst = max(
        np.abs(
            frames - python_speech_features.mfcc(waveform.astype(float), RATE, 256 / RATE, 100 / RATE)
        ).max()
        for frames, waveform in zip(mfcc(speech.waveforms, RATE), speech.waveforms, strict=True)
    )
    print(f"\nMFCC: largest difference {worst:.1e}")
    assert worst <= 1e-3
