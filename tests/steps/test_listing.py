import json

import numpy as np
import pytest
from click.testing import CliRunner

from tensordb.cli.steps import command
from tensordb.core.batch import Batch
from tensordb.engine.recipe import Recipe
from tensordb.formats.memory import BatchSource
from tensordb.steps import registry
from tests.steps.running import encoded

BUILT_IN = {step.name: step for step in registry.definitions() if step.group != registry.PLUGINS}


def steps(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def test_every_step_is_listed_with_its_arguments():
    listing = steps()
    assert all(f"  {step.usage}\n" in listing for step in registry.definitions())
    names = {entry["name"] for entry in json.loads(steps("--json"))["steps"]}
    assert {"resize", "round", "where", "shuffle", "slice", "bucket"} <= names


def test_one_step(cli):
    assert 'like: "mindspore" or "pillow"' in steps("letterbox")
    assert json.loads(steps("take", "--json"))["usage"] == "take(index, axis=0)"
    assert "Did you mean 'resize'" in cli.fails("steps", "resise")


def test_headings_are_bold_only_on_a_terminal():
    assert steps().startswith("Values\n")
    assert steps("take").startswith("take(index, axis=0)\n")
    assert CliRunner().invoke(command, color=True).output.startswith("\x1b[1mValues\x1b[0m\n")


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_example_in_the_help_runs(name, here):
    if "needs the opencv extra" in BUILT_IN[name].help:
        pytest.importorskip("cv2")
    (here / "preprocessor_config.json").write_text('{"size": 4}')
    (here / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    (here / "labels.json").write_text('{"cat": 0}')
    example = BUILT_IN[name].help.rpartition("\n\nExample: ")[2]
    assert name in example
    pixels = np.ones((2, 8, 8, 3), np.uint8)
    data = {
        "image": [encoded(picture) for picture in pixels],
        "pixels": pixels,
        "x": np.ones((2, 4), np.float32),
        "tokens": [[1], [2, 3]],
        "boxes": np.ones((2, 3, 4)),
        "label": [1, 3],
        "name": ["cat", "dog"],
    }
    assert list(Recipe(BatchSource(Batch(data)), [example]).flow().batches())
