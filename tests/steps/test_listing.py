import json

from click.testing import CliRunner

from tensordb.cli.steps import command
from tensordb.steps import registry


def steps(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def test_every_step_is_listed_with_its_arguments():
    listing = steps()
    assert all(f"  {step.usage}\n" in listing for step in registry.definitions())
    names = {entry["name"] for entry in json.loads(steps("--json"))["steps"]}
    assert {"resize", "round", "where", "shuffle", "slice", "bucket"} <= names


def test_one_step(cli):
    assert 'like: "mindspore" or "pillow"' in steps("resize")
    assert json.loads(steps("pad", "--json"))["usage"] == "pad(shape, value=0)"
    assert "Did you mean 'resize'" in cli.fails("steps", "resise")
