import re
import shlex

import click
import pytest

import tensordb
from tensordb.cli.main import COMMANDS, group
from tensordb.core import limits
from tensordb.formats.registry import file_formats
from tests import reference
from tests.examples import manual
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


def anchors_of(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return {reference.anchor(heading) for heading in re.findall(r"^#+ (.+)", text, re.MULTILINE)}


def links_of(page):
    """The file and the anchor of each local link."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("name", reference.GENERATED)
def test_the_generated_page_is_current(name):
    assert (ROOT / name).read_text() == reference.generated(name), "run: make docs"


def test_the_api_page_has_every_export_and_only_the_public_methods_of_a_job():
    headings = re.findall(r"^#+ (.+)", reference.generated("docs/api.md"), re.MULTILINE)
    assert {*tensordb.__all__, "Report", "Overview", "Score", "RowLosses"} <= set(headings)
    methods = [heading.removeprefix("Job.") for heading in headings if heading.startswith("Job.")]
    assert methods == ["with_output", "run", "save", "load", "to_text", "from_text"]


def test_a_shared_option_has_one_description():
    flags = [flags for records in reference.shared_options().values() for flags, _ in records]
    assert len(flags) == len(set(flags))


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
    for path, anchor in links_of(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors_of(path), f"{path}#{anchor}"


def test_every_page_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in links_of(page) if path != page}
    assert set(PAGES) - linked <= {ROOT / "README.md"}


@pytest.mark.parametrize("name", manual.PAGES)
def test_the_examples_run_and_print_what_the_page_shows(here, name):
    assert manual.run(name)[0] == (ROOT / name).read_text(), "run: make docs"


def test_every_format_and_limit_is_in_the_manual():
    formats, bounds = ((ROOT / f"docs/{n}.md").read_text() for n in ("formats", "limits"))
    assert [
        entry.name
        for entry in file_formats(with_plugins=False)
        if f"| `{entry.name}` |" not in formats
    ] == []
    variables = [item.variable for item in vars(limits).values() if isinstance(item, limits.Limit)]
    assert [variable for variable in variables if variable not in bounds] == []
