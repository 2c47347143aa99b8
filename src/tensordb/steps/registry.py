"""The registry of steps. The text of a step can call nothing but what is registered here."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from tensordb.core.errors import StepError, did_you_mean
from tensordb.core.wording import worded
from tensordb.steps.base import FileName, Step
from tensordb.steps.chain import Chain
from tensordb.steps.language.arguments import describe, signature_of, usage
from tensordb.steps.operands import Operand

GROUPS = {
    "tensordb.steps.builtin.casting": "Values",
    "tensordb.steps.builtin.nulls": "Values",
    "tensordb.steps.builtin.numbers": "Values",
    "tensordb.steps.builtin.scores": "Values",
    "tensordb.steps.builtin.shapes": "Shapes",
    "tensordb.steps.builtin.joining": "Shapes",
    "tensordb.steps.builtin.images.cropping": "Shapes",
    "tensordb.steps.builtin.images.pictures": "Pictures",
    "tensordb.steps.builtin.images.warping": "Pictures",
    "tensordb.steps.builtin.images.colours": "Pictures",
    "tensordb.steps.builtin.images.preprocessing": "Pictures",
    "tensordb.steps.builtin.images.patches": "Patches and darkening",
    "tensordb.steps.builtin.images.darkening": "Patches and darkening",
    "tensordb.steps.builtin.boxes": "Boxes",
    "tensordb.steps.builtin.texts": "Text",
    "tensordb.steps.builtin.rows": "Rows and columns",
    "tensordb.steps.builtin.lookups": "Rows and columns",
    "tensordb.steps.builtin.order": "Order",
    "tensordb.steps.builtin.sorting": "Order",
    "tensordb.steps.builtin.sharding": "Order",
    "tensordb.steps.builtin.splitting": "Order",
    "tensordb.steps.builtin.mixing": "Order",
    "tensordb.steps.builtin.buckets": "Order",
}
"""The modules that hold built-in steps, and the heading that each is listed under."""
PLUGINS = "Plugins"

RowStep = Callable[..., Step]
ValueStep = Callable[..., Chain]
_Row = TypeVar("_Row", bound=RowStep)
_Value = TypeVar("_Value", bound=ValueStep)


@dataclass(frozen=True)
class Definition:
    """A registered step. A plugin has both forms, and the step's text decides which is used."""

    function: Callable[..., Any]
    """Gives the name, the summary and, after its first parameter, the arguments."""
    group: str
    on_rows: RowStep | None = None
    on_values: ValueStep | None = None

    @property
    def name(self) -> str:
        """A built-in step may end in an underscore, so as not to shadow Python's own names."""
        name = self.function.__name__
        return name if self.group == PLUGINS else name.removesuffix("_")

    @property
    def signature(self) -> inspect.Signature:
        return signature_of(self.function, 1)

    @property
    def reads_files(self) -> bool:
        return any(p.annotation is FileName for p in self.signature.parameters.values())

    @property
    def joins_columns(self) -> bool:
        """Whether it takes further columns, so that it may also be written as ``step(a, b)``."""
        return any(p.annotation is Operand for p in self.signature.parameters.values())

    @property
    def usage(self) -> str:
        return usage(self.name, self.signature)

    @property
    def help(self) -> str:
        return (inspect.getdoc(self.function) or "").replace("``", "").replace("`", "")

    @property
    def summary(self) -> str:
        return " ".join(self.help.partition("\n\n")[0].split())

    @property
    def kind(self) -> str:
        return "plugin" if self.group == PLUGINS else "rows" if self.on_rows else "value"

    @property
    def arguments(self) -> dict[str, str]:
        """What each argument takes, in words."""
        return {name: describe(p.annotation) for name, p in self.signature.parameters.items()}


_definitions: dict[str, Definition] = {}


def _register(definition: Definition) -> None:
    _definitions[definition.name] = definition


def register_plugin(definition: Definition) -> None:
    _load_built_in()  # First, or one of them could replace the plugin.
    _register(definition)


def row_step(function: _Row) -> _Row:
    """Register ``function(context, …)`` as a step that stands alone and acts on rows."""
    _register(Definition(function, GROUPS[function.__module__], on_rows=function))
    return function


def value_step(function: _Value) -> _Value:
    """Register ``function(chain, …)`` as a step that goes in a chain."""
    _register(Definition(function, GROUPS[function.__module__], on_values=function))
    return function


@cache
def _load_built_in() -> None:
    for module in GROUPS:
        importlib.import_module(module)


def find(name: str) -> Definition | None:
    _load_built_in()
    return _definitions.get(name)


def named(name: str) -> Definition:
    """Return the step with this name, or raise `StepError`."""
    definition = find(name)
    if definition is None:
        hint = worded(
            "'tensordb steps' lists them, and your own need --plugin FILE.py",
            "The manual lists them, and your own need @tensordb.step or plugins=",
        )
        guess = did_you_mean(name, _definitions)
        raise StepError(f"there is no step {name!r}", hint=f"{hint}. {guess}" if guess else hint)
    return definition


def definitions() -> list[Definition]:
    """Return every step, in the order of `GROUPS`, with plugins last."""
    _load_built_in()
    order = [*GROUPS, PLUGINS]
    return sorted(
        _definitions.values(),
        key=lambda d: order.index(PLUGINS if d.group == PLUGINS else d.function.__module__),
    )
