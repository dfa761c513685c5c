import tomllib

import jax
import numpy as np
import pytest

from jaxdecept import Batch, read_config
from jaxdecept.config.reading import preset_names
from jaxdecept.errors import ConfigError
from jaxdecept.models import AcousticDNN, FrameBLSTM, SingleBranch
from jaxdecept.runs import identity


@pytest.mark.parametrize("name", preset_names())
def test_presets_survive_saving_and_only_paper_ones_cut_or_fetch_glove(name):
    config = read_config(name)
    assert read_config(tomllib.loads(config.to_toml())) == config == read_config(config)
    if not name.startswith("paper/"):
        assert not (config.features.truncate or config.features.max_frames or config.features.glove)
        assert (config.split.by, config.split.undersample) == ("speaker", "none")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 3}, "Did you mean 'train.epochs'"),
        ({"model.dense.widht": 3}, "Did you mean 'model.dense.width'"),
        ({"model.encoder": "x"}, "Unknown setting 'model.encoder'"),
        ({"model.kind": "hybird"}, "Did you mean 'hybrid'"),
        ({"train.epochs": 0}, "train.epochs = 0.*>= 1"),
        ({"train.epochs": "many"}, "Expected `int`"),
        ({"train.parallel": "pmpa"}, "Did you mean 'pmap'"),
        ({"train.learning_rate": float("inf")}, "finite"),
        ({"model.dense.dropout": [0.1, 0.2, 0.3]}, "3 values for 2 layers"),
        ({"train.accumulate": 999}, "empty parts"),
        ({"train": 3}, "must be a table"),
        ({"train.epochs.x": 3}, "not a table"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(ConfigError, match=message):
        read_config("dnn", overrides)


def test_files_load_as_editors_save_them_or_name_the_line(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'\xef\xbb\xbfseed = 4\r\n[model]\r\nkind = "dnn"\r\n')
    assert read_config(path).seed == 4
    path.write_text("[model]\nkind = dnn")
    with pytest.raises(ConfigError, match=r"mine\.toml.*line 2"):
        read_config(path)
    with pytest.raises(ConfigError, match="Did you mean 'paper/hybrid'"):
        read_config("paper/hybird")


def parameters(branch, **inputs):
    shapes = jax.eval_shape(SingleBranch(branch).init, jax.random.key(0), Batch.from_padded(**inputs))
    return sum(x.size for x in jax.tree.leaves(shapes["params"]))


def test_paper_presets_have_the_papers_sizes():
    blstm = FrameBLSTM(read_config("paper/blstm-mfcc").model.lstm)
    assert parameters(blstm, sequences=np.zeros((1, 2, 13)), lengths=[2]) == 553_473 + 513
    dnn = AcousticDNN(read_config("paper/dnn").model.dense)
    assert parameters(dnn, acoustic=np.zeros((1, 384))) == (384 + 5 * 1095 + 6 * 3 + 2) * 1095 + 2


def test_a_stored_is13_run_keeps_its_back_end_though_its_preset_has_changed():
    for preset, is_refused in ("paper/dnn-is13", False), ("paper/dnn", True):
        stored = read_config(preset, {"features.backend": "reference"}).to_table()
        assert bool(identity.config_changes(stored, read_config(preset))) == is_refused
        assert identity.stored_config(stored, read_config(preset)).features.backend == "reference"


def test_a_back_end_that_the_user_chose_is_a_change_to_a_stored_is13_run():
    preset = "paper/dnn-is13"
    stored = read_config(preset, {"features.backend": "reference"}).to_table()
    for chosen in (
        read_config(preset, {"features.backend": "jax"}),
        read_config(read_config(preset), {"features": {"acoustic": "is13", "backend": "jax"}}),
        read_config({"preset": preset, "features": {"backend": "jax"}}),
    ):
        assert identity.config_changes(stored, chosen) == [
            "features.backend was 'reference' and is now 'jax'"
        ]
    for left_alone in read_config(read_config(preset)), read_config({"preset": preset, "seed": 0}):
        assert identity.config_changes(stored, left_alone) == []
        assert "formerly" not in left_alone.to_toml()
