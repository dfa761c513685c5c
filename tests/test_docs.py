import re
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict

from jaxdecept import read_config

DOCS = Path(__file__).parents[1] / "docs"


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / "library.md").read_text("utf-8"), re.S):
        exec(example, names)
    assert names["scores"]["accuracy"] > 0.82  # beyond what either modality allows alone
    assert 0 < names["p"][0] < 1
    grads = names["grads"]
    for gradient in grads["encoder"]["layer_0"]["expand"]["kernel"], grads["BiLSTM_0"]["backward"]["kernel"]:
        assert 0 < np.abs(gradient).max() < np.inf


def test_every_setting_is_documented():
    text = "".join((DOCS / page).read_text("utf-8") for page in ("configs.md", "data.md", "experiments.md"))
    keys = [
        key
        for name in ("hybrid", "ngram", "forest")
        for key in flatten_dict(read_config(name).to_table(), sep=".")
    ]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key.split('.', 1)[-1]}`", text)] == []
