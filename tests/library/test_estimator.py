import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxdecept
from jaxdecept import AcousticFeatures, Estimator
from jaxdecept.classifiers.branch import BRANCHES
from jaxdecept.errors import ConfigError, DataError

FOREST = Estimator("forest", {"model.trees": 10, "train.class_weights": False})
DNN = Estimator("dnn", {"train.epochs": 2, "model.dense.width": 8, "model.dense.layers": 1})


@parametrize_with_checks([FOREST])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def frame(small_corpus):
    paths = [clip.path for clip in small_corpus.clips]
    return pd.DataFrame({"text": small_corpus.texts, "audio": paths, "label": small_corpus.labels})


def test_a_search_sets_dotted_keys(frame, small_corpus):
    search = GridSearchCV(make_pipeline(Estimator("ngram")), {"estimator__model.c": np.array([0.1, 3])})
    search.set_params(cv=GroupKFold(2)).fit(frame, frame.label, groups=small_corpus.speakers)
    assert search.best_estimator_[-1].config_.model.c == search.best_params_["estimator__model.c"]
    assert search.predict_proba(list(frame.text)).shape == (len(frame), 2)


def test_the_columns_of_predictions_follow_the_classes(frame):
    names = np.array(["truthful", "deceptive"])
    by_number = Estimator("ngram").fit(frame.text, frame.label)
    by_name = Estimator("ngram").fit(frame.text, names[frame.label])
    assert by_name.predict(frame).tolist() == names[by_number.predict(frame)].tolist()


def test_groups_are_kept_apart_in_validation(small_corpus, monkeypatch):
    speakers, tasks = np.array(small_corpus.speakers), []
    alone = jaxdecept.estimator.Task.alone
    monkeypatch.setattr(
        jaxdecept.estimator.Task, "alone", lambda *a, **k: tasks.append(alone(*a, **k)) or tasks[-1]
    )
    estimator = Estimator("ngram", {"split.train_on_validation": False})
    with sklearn.config_context(enable_metadata_routing=True):
        cross_validate(
            estimator, small_corpus.texts, small_corpus.labels, cv=GroupKFold(2), params={"groups": speakers}
        )
    assert len(tasks) == 2
    for task in tasks:
        held_out = set(task.corpus.take(task.split.validation).speakers)
        assert held_out and held_out.isdisjoint(task.train.speakers)
        assert len(task.split.test) == 0


def test_a_network_pickles_and_a_repeated_fit_compiles_nothing(small_corpus, compilations):
    x = np.random.default_rng(0).normal(size=(len(small_corpus), 5))
    fitted = clone(DNN).fit(x, small_corpus.labels)
    p = fitted.predict_proba(x)
    compilations.clear()
    again = clone(DNN).set_params(**{"seed": 1, "train.learning_rate": 0.01}).fit(x + 1, small_corpus.labels)
    assert not np.allclose(again.predict_proba(x), p)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), p)
    assert compilations == []


def test_a_pickle_brings_its_branch_to_a_worker(monkeypatch):
    pickled = pickle.dumps(DNN)
    monkeypatch.delitem(BRANCHES, "dnn")
    assert jaxdecept.read_config(pickle.loads(pickled).config).model.kind == "dnn"


def test_the_transformer_gives_what_a_model_would_compute(frame, small_corpus):
    expected = jaxdecept.features.extract(small_corpus.clips, "is09")
    table = AcousticFeatures().set_output(transform="pandas").fit_transform(frame)
    assert tuple(table.columns) == jaxdecept.features.IS09_NAMES
    np.testing.assert_array_equal(table, expected)
    piped = make_pipeline(AcousticFeatures(), clone(FOREST)).fit(frame.audio, frame.label)
    direct = clone(FOREST).fit(list(frame.audio), frame.label)
    np.testing.assert_array_equal(piped.predict_proba(frame), direct.predict_proba(frame))


def test_mistakes_name_the_mend(frame):
    with pytest.raises(NotFittedError):
        Estimator("ngram").predict(["a"])
    with pytest.raises(DataError, match="differ in length"):
        Estimator("ngram").fit(frame, frame.label[1:])
    with pytest.raises(DataError, match="no 'audio' column"):
        Estimator("hybrid").fit(frame.text, frame.label)
    with pytest.raises(ConfigError, match="frames"):
        AcousticFeatures("mfcc").fit(frame)


def test_numbered_speakers_and_ids_are_no_features(monkeypatch):
    rows, tasks = np.arange(80), []
    alone = jaxdecept.estimator.Task.alone
    monkeypatch.setattr(
        jaxdecept.estimator.Task, "alone", lambda *a, **k: tasks.append(alone(*a, **k)) or tasks[-1]
    )
    table = pd.DataFrame({"id": rows, "pitch": np.sin(rows), "speaker": rows // 4, "label": rows % 2})
    assert clone(FOREST).fit(table, table.label).predict_proba(table).shape == (80, 2)
    assert list(tasks[0].corpus.features.names) == ["pitch"]
    assert list(tasks[0].corpus.speakers) == list(map(str, table.speaker))


def test_groups_settle_who_the_speaker_is(frame, small_corpus):
    table = frame.assign(author=small_corpus.speakers, participant=range(len(frame)))
    assert len(Estimator("ngram").fit(table, table.label, groups=table.author).predict(table)) == len(table)
    with pytest.raises(DataError, match="label in y is missing"):
        Estimator("ngram").fit(["a", "b"], ["lie", None])
    with pytest.raises(ConfigError, match="must be a dict"):
        Estimator("ngram", columns="text").fit(frame, frame.label)


def test_the_model_inside_gives_the_probability_of_deceptive_whatever_the_order_of_the_classes():
    texts = ["I was at home", "honestly never"] * 6
    estimator = jaxdecept.Estimator("ngram").fit(texts, ["truthful", "deceptive"] * 6)
    assert estimator.predict(texts[:2]).tolist() == ["truthful", "deceptive"]
    p = estimator.model_.predict_proba(texts[:2])
    assert p[0] < 0.5 < p[1]
    np.testing.assert_array_equal(estimator.predict_proba(texts[:2])[:, 0], p)
