"""The names of the files that steps read, which change when a job is saved or moved."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import LimitError, StepError
from tensordb.steps import registry
from tensordb.steps.base import FileName
from tensordb.steps.language.arguments import match_parameters
from tensordb.steps.language.syntax import StepText
from tensordb.steps.plugins import load_plugin


def with_files_moved(
    steps: Sequence[str], move: Callable[[str], str], plugins: Sequence[Path] = ()
) -> tuple[str, ...]:
    """Return the text of the steps with `move` applied to the name of each file in them."""
    moved = tuple(_moved(step, move) for step in steps)
    if moved == tuple(steps) or not plugins:
        return moved
    for plugin in plugins:  # Its step of the same name may take something else than a file.
        load_plugin(plugin)
    return with_files_moved(steps, move)


def _moved(step: str, move: Callable[[str], str]) -> str:
    try:
        text = StepText(step)
        names = [(node, text.literal(node)) for node in _file_arguments(text)]
    except (StepError, LimitError):
        return step  # Binding it will report the mistake.
    encoded = text.text.encode()
    for node, name in sorted(names, key=lambda pair: -pair[0].col_offset):
        if isinstance(name, str):
            quoted = json.dumps(move(name), ensure_ascii=False).encode(errors="backslashreplace")
            encoded = encoded[: node.col_offset] + quoted + encoded[node.end_col_offset :]
    return encoded.decode() if names else step


def _file_arguments(text: StepText) -> Iterator[ast.expr]:
    for node in ast.walk(text.statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            definition = registry.find(node.func.id)
            if definition is not None and definition.reads_files:
                arguments = match_parameters(text.call(node), definition.signature)
                yield from (value for _, p, value in arguments if p.annotation is FileName)
