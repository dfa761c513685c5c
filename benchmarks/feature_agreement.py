"""Print how well the JAX back end agrees with openSMILE on some corpora, for each group of features."""

import argparse
import re

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxdecept
from jaxdecept import features

# A feature belongs to the first group that matches its name.
_COMPARE_GROUPS = {
    "LPC functionals of all contours": "_lpc|_lpgain",
    "Loudness, energy, zero crossings": "lengthL1norm|RMSenergy|zcr",
    "RASTA bands": "Rfilt",
    "Spectral shape": "fftMag",
    "MFCC": "mfcc",
    "Pitch and voicing": "F0final|voicing",
    "Jitter and shimmer": "jitter|shimmer",
    "HNR": "HNR",
}
_GEMAPS_GROUPS = {
    "Loudness and level": "loudness|SoundLevel",
    "Spectral balance and flux": "alpha|hammarberg|slope|Flux",
    "MFCC": "mfcc",
    "Pitch and voiced runs": "semitone|Segment",
    "Jitter and shimmer": "jitter|shimmer",
    "HNR": "HNR",
    "Formant frequencies and bandwidths": "frequency|bandwidth",
    "Levels of harmonics and formants": "RelF0",
}
GROUPS = {"compare_2016": _COMPARE_GROUPS, "is13": _COMPARE_GROUPS, "egemapsv02": _GEMAPS_GROUPS}


def agrees(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[N, F]: whether a value is within 1% of its feature's deviation over the clips, or within 1e-6."""
    return np.abs(ours - theirs) <= np.maximum(0.01 * theirs.std(axis=0, dtype=float), 1e-6)


def column_groups(kind: str) -> np.ndarray:
    """The title of each column's group."""
    patterns = GROUPS[kind].items()
    names = features.feature_names(kind)
    return np.array(
        [next(title for title, pattern in patterns if re.search(pattern, name)) for name in names]
    )


def same_answers(ours: np.ndarray, theirs: np.ndarray, labels: np.ndarray) -> float:
    """The share of held-out clips with one answer from both back ends, for the worse of two classifiers."""
    shares = []
    for training in (ours, theirs):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        model.fit(training[::2], labels[::2])
        shares.append(np.mean(model.predict(ours[1::2]) == model.predict(theirs[1::2])))
    return float(min(shares))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.feature_agreement", description=__doc__)
    parser.add_argument("manifests", nargs="+", help="of labelled recordings")
    for manifest in parser.parse_args().manifests:
        corpus = jaxdecept.read_corpus(manifest)
        clips = corpus.recordings("the comparison")
        for kind, titles in GROUPS.items():
            ours, theirs = (features.extract(clips, kind, backend=backend) for backend in features.BACKENDS)
            close = agrees(ours, theirs)
            groups = column_groups(kind)
            print(f"\n{kind} on {len(clips)} clips of {manifest}")
            for title in titles:
                print(f"  {title:<36} {np.sum(groups == title):>5} {close[:, groups == title].mean():>8.2%}")
            print(f"  {'All':<36} {len(groups):>5} {close.mean():>8.2%}")
            print(f"  {'Same answer':<42} {same_answers(ours, theirs, np.asarray(corpus.labels)):>8.2%}")


if __name__ == "__main__":
    main()
