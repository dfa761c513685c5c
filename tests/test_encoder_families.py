"""ModernBERT differs the most from BERT, so it goes through training and storing as a whole."""

import numpy as np
import pytest

import jaxdecept
from jaxdecept.files import read_arrays
from jaxdecept.inputs.base import FeatureSettings, Shared
from jaxdecept.inputs.text import Pieces


@pytest.mark.parametrize("trained_layers", [0, 2])
def test_a_run_trains_only_its_top_layers_and_opens_again(
    tiny_modernbert, small_corpus, tmp_path, trained_layers
):
    overrides = {"model.encoder": tiny_modernbert, "model.bert.head": "linear", "train.epochs": 1}
    overrides["model.bert.trained_layers"] = trained_layers
    trained = jaxdecept.train("bert", small_corpus, tmp_path, overrides=overrides)

    encoder, variables = jaxdecept.nn.load_bert(tiny_modernbert)
    stored = read_arrays(tmp_path / "model")
    changed = {
        path.split("/")[1]
        for path, x in jaxdecept.batch.flat(variables).items()
        if "mlm_head" not in path
        and not np.array_equal(x, stored[path.replace("params/", "params/branch/encoder/")])
    }
    assert changed == ({"layer_1", "layer_2", "final_norm"} if trained_layers else set())

    loaded, rows = jaxdecept.load(tmp_path), small_corpus.take(range(4))
    np.testing.assert_allclose(loaded.predict_proba(rows), trained.predict_proba(rows), atol=1e-6)
    assert loaded.streams["branch"].config == encoder.config


def test_a_long_text_is_read_whole_in_windows_of_a_usual_length_unless_longer_ones_are_asked_for(
    tiny_modernbert,
):
    corpus = jaxdecept.Corpus(texts=["x " * 5000])

    def window_lengths(**settings):
        pieces = Pieces(FeatureSettings(**settings), str(tiny_modernbert))
        pieces.fit(corpus, Shared())
        return [len(window) for window in pieces.encode(corpus, Shared())[0]]

    assert window_lengths() == [1002] * 5
    assert window_lengths(max_pieces=8192) == [5002]
