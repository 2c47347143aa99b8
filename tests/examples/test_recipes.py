"""The shipped pipeline files are the documented commands."""

import json

import pytest

from tests.examples.cards import CARDS, PROJECT, prepare

RECIPES = PROJECT / "examples/recipes"


def test_every_file_has_a_card():
    assert {path.stem for path in RECIPES.iterdir()} == {make.__name__ for make in CARDS.values()}


@pytest.mark.parametrize("title", CARDS)
def test_the_file_is_what_the_command_saves(cli, here, title):
    command = prepare(title)[0]
    shipped = RECIPES / f"{CARDS[title].__name__}.json"
    cli.ok(*command, "--save-pipeline", "saved.json", "--dry-run", notes="saved the pipeline")
    assert json.loads(shipped.read_text()) == json.loads((here / "saved.json").read_text())
    cli.ok("run", shipped, "--source", command[1], "-o", command[-1], "--dry-run")
