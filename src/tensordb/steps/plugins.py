"""The user's own steps: ``@tensordb.step``, and loading the files that hold them."""

from __future__ import annotations

import hashlib
import inspect
import marshal
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

from tensordb.core.errors import MissingError, TensorDBError, UsageError
from tensordb.steps import registry
from tensordb.steps.registry import PLUGINS, Definition
from tensordb.steps.user_code import Returns, UserFunction, explain

_Function = TypeVar("_Function", bound=Callable[..., Any])

_loaded: dict[str, list[Definition]] = {}
"""The steps of each file that has been run, by the name of its module."""


@overload
def step(function: _Function, /) -> _Function: ...
@overload
def step(*, returns: Returns | None = None) -> Callable[[_Function], _Function]: ...
def step(function: Any = None, /, *, returns: Returns | None = None) -> Any:
    """Make a function a step, under its own name.

    In a chain (``x |= f``) it gets one value and returns one. Called bare (``f()``) it gets one
    row as a dict, and returns a row, None or a list of rows, or yields rows. Further parameters
    take the arguments in the step's text.

    `returns` declares the result: ``"float32[-1,4]"`` for a value, or all the columns of a row, as
    in ``["box=float32[4]", "label=int32"]``. Without it, the first row's result sets the schema.
    """
    if function is None:
        return partial(step, returns=returns)
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise UsageError(
            f"@tensordb.step goes on a named function, not on {function!r:.60}",
            hint="Write @tensordb.step or @tensordb.step(returns=…) above a def",
        )
    user = UserFunction(function, returns)
    definition = Definition(function, PLUGINS, user.on_rows, user.on_values)
    existing = registry.find(definition.name)
    if existing is not None and existing.group != PLUGINS:
        raise UsageError(f"{definition.name} is a built-in step", hint="Give yours another name")
    if not inspect.signature(function).parameters:
        raise UsageError(
            f"{definition.name} has no parameter", hint="Let its first one take the value or row"
        )
    registry.register(definition)
    return function


def load_plugin(path: Path | str) -> None:
    """Run a Python file for the steps that it defines, once a process unless it changes."""
    file = Path(path).resolve()
    try:
        source = file.read_bytes()
    except OSError as error:
        raise MissingError(
            f"cannot read the plugin ({error.strerror})", place=path, hint="Name a Python file"
        ) from None
    name = f"tensordb_plugin_{hashlib.sha256(bytes(file) + source).hexdigest()[:16]}"
    if name not in _loaded:
        _loaded[name] = _run(name, file, source)
    for definition in _loaded[name]:
        registry.register(definition)


def code_of_script_steps(texts: Sequence[str]) -> Iterator[bytes]:
    """The code of each user's step that `texts` mention, and that no plugin file holds."""
    words = set(re.findall(r"\w+", " ".join(texts)))
    for definition in registry.definitions():
        function = definition.function
        in_script = definition.group == PLUGINS and function.__module__ not in _loaded
        if in_script and definition.name in words:
            try:
                yield inspect.getsource(function).encode()
            except OSError:  # It was typed at a prompt.
                yield marshal.dumps(function.__code__, 2)


def _run(name: str, file: Path, source: bytes) -> list[Definition]:
    before = registry.definitions()
    # Dataclasses and pickle look a module up by its name.
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Last, so that its neighbours hide no package.
    try:
        exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        place, what = explain(error, str(file))
        if isinstance(error, TensorDBError):
            raise UsageError(error.cause, place=place, hint=error.hint) from error
        raise UsageError(
            f"the plugin failed to load: {what}", place=place, hint="Correct the plugin"
        ) from error
    return [definition for definition in registry.definitions() if definition not in before]
