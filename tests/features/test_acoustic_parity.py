"""Both kinds of features against their packages, on real speech. Run with -s to see the figures."""

import numpy as np
import pytest

from benchmarks.feature_agreement import agrees, same_answers
from jaxdecept.features import IS09_NAMES, is09, mfcc
from tests.features.sounds import RATE, real_speech

SIZES = {"trial/utterances.csv": 929, "digits/manifest.csv": 600}


@pytest.fixture(scope="module", params=SIZES)
def speech(request, real_data):
    return real_speech(real_data / request.param, SIZES[request.param])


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
    close = agrees(ours, theirs)
    print(f"\nIS09: {(~close).sum()} of {close.size} values differ; worst feature {close.mean(0).min():.2%}")
    for clip, feature in np.argwhere(~close):
        if IS09_NAMES[feature].endswith("Pos"):
            positions = ours[clip, feature], theirs[clip, feature]
            close[clip, feature] = positions_tie(opensmile, speech.waveforms[clip], feature, positions)
    print(f"Ties apart: {(~close).sum()} differ; worst feature {close.mean(0).min():.2%}")
    assert close.mean() >= 0.995
    assert [name for name, share in zip(IS09_NAMES, close.mean(axis=0), strict=True) if share < 0.98] == []


def test_a_model_of_one_back_end_gives_the_same_answers_on_the_other(speech, ours_and_theirs):
    same = same_answers(*ours_and_theirs, speech.labels)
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
