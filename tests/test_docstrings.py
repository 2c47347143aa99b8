"""The examples in docstrings run, and every public name has one."""

import doctest
import importlib
import inspect

import numpy as np
import pytest

import tensordb
from tests.model_files import linear
from tests.support import ROOT

SOURCE = ROOT / "src"
WITH_EXAMPLES = sorted(
    ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for file in SOURCE.rglob("*.py")
    if ">>>" in file.read_text()
)
PUBLIC = {name: getattr(tensordb, name) for name in tensordb.__all__}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    names = {"np": np, "tensordb": tensordb}
    found = doctest.DocTestFinder().find(importlib.import_module(name), extraglobs=names)
    examples = [test for test in found if test.examples]
    assert examples
    for test in examples:
        (tmp_path / test.name).mkdir()
        monkeypatch.chdir(tmp_path / test.name)
        linear("model.onnx")
        assert not any(example.options.get(doctest.SKIP) for example in test.examples), test.name
        assert doctest.DocTestRunner().run(test).failed == 0, test.name


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example(name):
    assert ">>>" in PUBLIC[name].__doc__


@pytest.mark.parametrize("name", [n for n, value in PUBLIC.items() if inspect.isfunction(value)])
def test_every_argument_is_typed_and_described(name):
    function = PUBLIC[name]
    borrowed = [tensordb.Job, tensordb.Job.run, tensordb.score]
    described = "".join(
        other.__doc__ for other in borrowed if f"`{other.__name__}" in function.__doc__
    )
    described += function.__doc__ + (tensordb.Job.run.__doc__ if name in ("write", "edit") else "")
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert f"{parameter.name}: " in described, parameter.name


def test_the_package_lists_what_it_exports():
    assert dir(tensordb) == sorted(tensordb.__all__)
