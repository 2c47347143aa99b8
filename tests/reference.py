"""The command reference, made from the real ``--help``. Run this module to rewrite it."""

import click

from tensordb.cli.main import COMMANDS, group
from tests.support import ROOT

PAGE = ROOT / "docs/commands.md"
MARK = "<!-- Below here, `make docs` writes the page from --help. -->\n"


def help_of(name):
    parent = click.Context(
        group, info_name="tensordb", terminal_width=100, **group.context_settings
    )
    command = group.get_command(parent, name)
    return command.get_help(click.Context(command, parent, name))


def reference():
    sections = (f"\n### {name}\n\n```text\n{help_of(name)}\n```\n" for name in COMMANDS)
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference())
