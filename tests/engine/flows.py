"""Sources and flows for the tests of the engine."""

from pathlib import Path

from tensordb import Job
from tensordb.core.schema import Schema
from tensordb.engine.recipe import Recipe
from tensordb.formats.memory import source_of


def text(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def flow_of(source, skipping=False, **options):
    """The flow for paths, or for data in memory."""
    if isinstance(source, str | list):
        return Job(source, on_error="skip" if skipping else "stop", **options).recipe.flow()
    return Recipe(source_of(source, Schema(), None), skipping=skipping, **options).flow()
