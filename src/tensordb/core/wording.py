"""Options and commands in messages, written as the caller would type them.

The library never writes a flag into a message itself. It calls `option`, which gives
``overwrite=True`` to a Python program, and ``--overwrite`` to the command line.
"""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

# The flags whose keyword is not simply the same word.
_KEYWORDS = {
    "-b": "batch_size",
    "-c": "columns",
    "-o": "path",
    "-s": "steps",
    "--folder": "folders",
    "--from": "format",
    "--name": "names",
    "--plugin": "plugins",
    "--to": "format",
}

# Not a context variable, because the threads and forked workers of a job must see it too.
_for_command_line = False


def is_for_command_line() -> bool:
    return _for_command_line


@contextmanager
def for_command_line(enabled: bool = True) -> Iterator[None]:
    """Make the messages of this process name flags rather than keywords."""
    global _for_command_line
    before, _for_command_line = _for_command_line, enabled
    try:
        yield
    finally:
        _for_command_line = before


def option(flag: str, value: object = None, *, keyword: str | None = None) -> str:
    """An option, with the value to give it. True stands for a flag that takes no value.

    >>> option("--on-error", "skip"), option("--overwrite", True), option("--schema")
    ('on_error="skip"', 'overwrite=True', 'schema=')
    >>> with for_command_line():
    ...     option("--on-error", "skip"), option("--overwrite", True), option("--schema")
    ('--on-error skip', '--overwrite', '--schema')
    """
    if _for_command_line:
        return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
    if flag.startswith("--no-"):
        return f"{flag.removeprefix('--no-')}=False"
    keyword = keyword or _KEYWORDS.get(flag) or flag.removeprefix("--").replace("-", "_")
    # In tensordb.write, format= is the format of the output.
    where = " (in tensordb.open)" if flag == "--from" else ""
    return f"{keyword}={'' if value is None else _literal(value)}{where}"


def command(name: str, *paths: str | os.PathLike[str]) -> str:
    """A command, or the function of the same name.

    >>> command("clean", "my data")
    'tensordb.clean("my data")'
    """
    if _for_command_line:
        return shlex.join(["tensordb", name, *map(str, paths)])
    return f"tensordb.{name}({', '.join(map(_literal, paths))})"


def worded(for_shell: str, for_python: str) -> str:
    """One of two texts, where the advice differs in more than the name of an option."""
    return for_shell if _for_command_line else for_python


def _literal(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return repr(text) if '"' in text else json.dumps(text, ensure_ascii=False)
    return repr(value)
