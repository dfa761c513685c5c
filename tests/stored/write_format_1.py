"""How format-1.zip was made: tiny synthetic folders of every stored kind, written by release 90a95f0.

It runs only on that release, in an empty folder. The archive is never written again.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import jaxdecept
from jaxdecept.bench.random_encoder import write_random_encoder
from jaxdecept.data import synthetic_corpus, write_table
from jaxdecept.engine.checkpoint import Checkpoints

DENSE = {"model.dense.width": 4, "train.epochs": 2, "train.batch_size": 8}
LSTM = {"model.lstm.units": 4, "features.embedding_size": 4, "train.epochs": 2, "train.batch_size": 8}
BERT = {"model.encoder": "encoder", "model.bert.lstm_units": 4, "model.bert.trained_layers": 1}
RUNS = {
    "dnn": ("dnn", DENSE),
    "blstm-words": ("blstm-words", LSTM),
    "blstm-mfcc": ("blstm-mfcc", LSTM),
    "hybrid": ("hybrid", DENSE | LSTM),
    "bert": ("bert", BERT),
    "hybrid-bert": ("hybrid", DENSE | BERT),
    "ngram": ("ngram", {}),
    "forest": ("forest", {"model.trees": 5}),
    "forest-ngram": ("forest-ngram", {"model.trees": 5}),
    "fusion": ("fusion", {"model.encoder": "encoder", "model.members.encoder.model.bert.lstm_units": 4}),
}
OTHER_SCRIPTS = [
    "मैं घर पर था",
    "昨天我在家里",
    "I didn't pay $20, café_au_lait",
    "ฉันอยู่บ้าน",
    "きのうは家にいた",
]


def write_data():
    speech = jaxdecept.read_corpus(synthetic_corpus("data", rows=40, seed=0, durations=0.16))
    texts = [
        f"{text} we went home. {'never again' if row % 2 else 'on monday'}. {OTHER_SCRIPTS[row % 5]}"
        for row, text in enumerate(speech.texts)
    ]
    columns = {"id": speech.ids, "audio": [f"audio/{clip.path.name}" for clip in speech.clips], "text": texts}
    write_table("data/synthetic.csv", columns | {"label": speech.labels, "speaker": speech.speakers})
    words = sorted({word.strip(".") for text in texts for word in text.split()} | {"."})
    write_random_encoder(Path("encoder"), words, layers=3, width=8, heads=2, positions=32, masked_lm=True)
    return jaxdecept.read_corpus("data/synthetic.csv")


def write_unfinished(name, corpus):
    """Stop in the middle of the second epoch, and give what the unbroken run predicts."""
    preset, overrides = RUNS[name]
    overrides = overrides | {"train.epochs": 3, "train.checkpoint_seconds": 0, "train.batch_size": 1}
    if name == "hybrid":  # how dropout draws its masks is not part of the format
        overrides |= {"model.dense.dropout": 0, "model.lstm.dropout": 0, "model.lstm.input_dropout": 0}
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = jaxdecept.train(preset, corpus, scratch, overrides=overrides).predict_proba(corpus)
    save = Checkpoints.save

    def save_and_stop(self, arrays, progress):
        save(self, arrays, progress)
        if progress.step == 32:
            raise KeyboardInterrupt

    Checkpoints.save = save_and_stop
    try:
        jaxdecept.train(preset, corpus, f"unfinished/{name}", overrides=overrides)
    except KeyboardInterrupt:
        Checkpoints.save = save
    return unbroken.tolist()


def main():
    corpus = write_data()
    expected = {"runs": {}, "unfinished": {}}
    for name, (preset, overrides) in RUNS.items():
        model = jaxdecept.train(preset, corpus, f"runs/{name}", overrides=overrides)
        expected["runs"][name] = model.predict_proba(corpus).tolist()
    for name in "hybrid", "bert":
        expected["unfinished"][name] = write_unfinished(name, corpus)

    features = np.random.default_rng(0).normal(size=(len(corpus), 3)) + corpus.labels[:, None]
    write_table("data/features.csv", {"id": corpus.ids} | dict(zip("abc", features.T, strict=True)))
    with_table = jaxdecept.read_corpus("data/synthetic.csv", features="data/features.csv")
    model = jaxdecept.train("forest", with_table, "table", overrides={"model.trees": 5})
    expected["table"] = model.predict_proba(with_table).tolist()

    jaxdecept.crossval("ngram", corpus, "crossval", overrides={"crossval.folds": 2})
    jaxdecept.curve(["ngram"], corpus, "curve", percents=[50, 100])
    jaxdecept.tune("dnn", corpus, "study", overrides={"train.epochs": 1, "tune.trials": 2})
    jaxdecept.ablate("runs/ngram", corpus, "ablate", tags=["NN"])
    jaxdecept.swing("runs/ngram", corpus, "swing")
    gan = {"gan.steps": 1, "gan.length": 4, "gan.samples": 4, "gan.batch_size": 2, "gan.top_k": 5}
    jaxdecept.gan("runs/bert", corpus, "gan", overrides=gan)

    Path("expected.json").write_text(json.dumps(expected))
    for pattern in "*.png", "report.html", ".lock":  # nothing reads these back
        for path in Path().rglob(pattern):
            path.unlink()
    for path in Path().rglob("commit_success.txt"):  # Orbax notes where it wrote
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.make_archive("../format-1", "zip")


if __name__ == "__main__":
    main()
