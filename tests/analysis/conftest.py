import numpy as np
import pytest

import jaxdecept
from jaxdecept.bench.random_encoder import write_random_encoder

NOUNS = ["room", "hotel", "door", "window", "table", "street"]
ADJECTIVES = ["large", "small", "quiet", "old"]
CUES = ["three", "seven"]  # truthful and deceptive


@pytest.fixture(scope="session")
def planted():
    """Synthetic texts of four sentences. One number in one of them gives the label."""
    random, texts = np.random.default_rng(0), []
    for row in range(240):
        sentences = [f"The {random.choice(NOUNS)} was {random.choice(ADJECTIVES)}." for _ in range(3)]
        sentences.insert(random.integers(4), f"We stayed {CUES[row % 2]} nights.")
        texts.append(" ".join(sentences))
    rows = np.arange(len(texts))
    return jaxdecept.Corpus(texts=texts, labels=rows % 2, speakers=rows // 12, source="planted (synthetic)")


@pytest.fixture(scope="session")
def runs(planted, tmp_path_factory):
    """A function from a preset's name to its run on the planted corpus."""
    folder = tmp_path_factory.mktemp("planted")
    words = [*NOUNS, *ADJECTIVES, *CUES, "the", "was", "we", "stayed", "nights", "."]
    encoder = write_random_encoder(
        folder / "encoder", words, layers=2, width=16, heads=2, positions=32, masked_lm=True
    )
    bert = {"model.encoder": encoder, "train.encoder_learning_rate": 3e-3, "train.learning_rate": 3e-3}
    settings = {
        "ngram": {},
        "blstm-words": {"train.epochs": 8, "train.learning_rate": 0.02, "model.lstm.units": 8},
        "bert": bert | {"train.epochs": 8, "model.bert.lstm_units": 8},
    }

    def run(name):
        jaxdecept.train(name, planted, folder / name, overrides=settings[name])
        return folder / name

    return run
