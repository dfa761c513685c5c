import pytest

from jaxdecept.testing import Contract

DENSE, LSTM = {"layers": 2, "width": 16, "batch_norm": True}, {"units": 8}
MODELS = {
    "dnn": {"kind": "dnn", "dense": DENSE},
    "blstm-words": {"kind": "blstm-words", "lstm": LSTM | {"pooling": "attention"}},
    "blstm-mfcc": {"kind": "blstm-mfcc", "lstm": LSTM},
    "hybrid": {"kind": "hybrid", "dense": DENSE, "lstm": LSTM | {"pooling": "output-and-state"}},
    "bert": {"kind": "bert", "bert": {"lstm_units": 8}},
    "hybrid-bert": {"kind": "hybrid", "dense": DENSE, "bert": {"head": "linear", "trained_layers": 1}},
}


class TestOurModels(Contract):
    @pytest.fixture(scope="class", params=MODELS)
    @classmethod
    def source(cls, request, tiny_encoder, tiny_modernbert):
        model = MODELS[request.param]
        if "bert" in model:
            model = model | {"encoder": str(tiny_encoder if model["kind"] == "bert" else tiny_modernbert)}
        features = {"min_count": 1, "embedding_size": 8, "max_pieces": 10}  # some rows need two windows
        return {"model": model, "features": features}

    @pytest.fixture(scope="class")
    @classmethod
    def corpus(cls, small_corpus):
        return small_corpus

    @pytest.mark.parametrize("source", ["blstm-mfcc", "hybrid"], indirect=True)  # frames, vectors and ids
    def test_a_corpus_too_large_for_the_device_gives_the_same_weights(self, model, rows, monkeypatch):
        super().test_a_corpus_too_large_for_the_device_gives_the_same_weights(model, rows, monkeypatch)
