import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import jaxdecept

ROOT = Path(jaxdecept.__file__).parent
PUBLIC = [".".join(path.parent.relative_to(ROOT.parent).parts) for path in sorted(ROOT.rglob("__init__.pyi"))]
WITH_EXAMPLES = [
    ".".join(path.with_suffix("").relative_to(ROOT.parent).parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_explains_all_of_its_arguments(package):
    module = importlib.import_module(package)
    unexplained = []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value))):
            text = value.__doc__ or ""
            assert text and not text.startswith(f"{name}("), name  # the latter is a dataclass's own
            arguments = inspect.signature(value).parameters.keys() - {"parent", "name"}  # Flax adds these
            unexplained += [f"{name}: {each}" for each in arguments if not re.search(rf"\b{each}\b", text)]
    assert unexplained == []


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, attempted > 0) == (0, True)
