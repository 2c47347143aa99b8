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
from tensordb.steps.user_code import Returns, UserFunction, describe_exception

_Function = TypeVar("_Function", bound=Callable[..., Any])

_RESERVED = frozenset(
    """
    add argmax bucket cast center_crop chw clip constant crop decode div drop encode flip gamma hwc
    letterbox log luma mix mul noise normalize one_hot pad patches remap rename repeat rescale
    reshape resize round shard shuffle size slice source_id split sub take threshold to_tensor
    transpose trunc unbatch where
    """.split()  # noqa: SIM905
)
"""The steps of the first release. A user's step replaces any later one of the same name, so that
adding a step never breaks a plugin. This list must therefore never grow."""

_loaded: dict[str, list[Definition]] = {}
"""The steps of each file that has been run, by the name of its module."""


@overload
def step(function: _Function, /) -> _Function: ...
@overload
def step(*, returns: Returns | None = None) -> Callable[[_Function], _Function]: ...
def step(function: Any = None, /, *, returns: Returns | None = None) -> Any:
    """Register a function as a step, under the function's name. Use it as a decorator.

    In a chain, as in ``"x |= f"``, the function gets one row's value and returns a value. On its
    own, as in ``"f()"``, it gets one row as a dict, and returns a row, None or a list of rows, or
    yields rows. Any further parameters take the arguments in the step's text.

    The function gets copies, which it may write to. It must always give the same result for the
    same row. An exception that it raises makes that row a bad row.

    Args:
        function: The function, which is returned unchanged.
        returns: The dtype and shape of the result: ``"float32[-1,4]"`` for a value, or all the
            columns of a row, as in ``["box=float32[4]", "label=int32"]``. By default, they are
            taken from the first row's result, so give them if shapes vary.

    Example:
        >>> @tensordb.step
        ... def power(x, exponent=2):
        ...     return x**exponent
        >>> @tensordb.step(returns=["i=int64"])
        ... def count_up(row):
        ...     return [{"i": i} for i in range(row["x"])]
        >>> _ = tensordb.write({"x": np.array([1, 2, 3])}, "numbers.npz")
        >>> tensordb.open("numbers.npz", steps="x |= power(3)").load()["x"].tolist()
        [1, 8, 27]
        >>> tensordb.open("numbers.npz", steps="count_up()").load()["i"].tolist()
        [0, 0, 1, 0, 1, 2]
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
    if definition.name in _RESERVED:
        raise UsageError(f"{definition.name} is a built-in step", hint="Give yours another name")
    if not inspect.signature(function).parameters:
        raise UsageError(
            f"{definition.name} has no parameter", hint="Let its first one take the value or row"
        )
    registry.register_plugin(definition)
    return function


def load_plugin(path: Path | str) -> None:
    """Run a Python file and register its steps. It runs once per process, unless it changes."""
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
        registry.register_plugin(definition)


def code_of_script_steps(texts: Sequence[str]) -> Iterator[bytes]:
    """Yield the code of each user's step that `texts` mention and that no plugin file defines."""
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
        place, what = describe_exception(error, str(file))
        if isinstance(error, TensorDBError):
            raise UsageError(error.cause, place=place, hint=error.hint) from error
        raise UsageError(
            f"the plugin failed to load: {what}", place=place, hint="Correct the plugin"
        ) from error
    return [definition for definition in registry.definitions() if definition not in before]
