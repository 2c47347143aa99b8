import re
import shlex
import shutil

import click
import pytest

import tensordb
from tensordb.cli.main import COMMANDS, group
from tensordb.core import limits
from tensordb.formats.registry import file_formats
from tests import reference
from tests.support import ROOT, blocks

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def commands_in(text):
    for line in text.replace("\\\n", " ").splitlines():
        if re.match(r"\s*(\$ )?tensordb ", line):
            words = shlex.split(line.strip().removeprefix("$ "), comments=True)
            ends = [at for at, word in enumerate(words) if word in (">", "|", "&&")]
            yield words[1 : min(ends, default=None)]


def parse(words):
    context = click.Context(group)
    group.get_command(context, words[0]).make_context(words[0], words[1:], context)


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.reference(), "run: make docs"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name):
    examples = list(commands_in(reference.help_of(name).partition("Example:")[2]))
    assert name in [words[0] for words in examples]
    for words in examples:
        parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for block in blocks(page, "(?:sh|console)"):
        for words in commands_in(block):
            if not any("$" in word for word in words):
                parse(words)
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_python_page_runs(here):
    shutil.copy(ROOT / "examples/llnet/val.mindrecords", here)
    page, names = ROOT / "docs/python.md", {}
    for block in blocks(page, "python"):
        if not re.search(r"to_(torch|jax|mindspore)", block):  # The interop suite runs those.
            exec(block, names)
    assert [name for name in tensordb.__all__ if name not in page.read_text()] == []


def test_every_format_and_limit_is_in_the_manual():
    formats, reliability = ((ROOT / f"docs/{n}.md").read_text() for n in ("formats", "reliability"))
    assert [
        entry.name
        for entry in file_formats(with_plugins=False)
        if f"| `{entry.name}` |" not in formats
    ] == []
    variables = [item.variable for item in vars(limits).values() if isinstance(item, limits.Limit)]
    assert [variable for variable in variables if variable not in reliability] == []
