"""Declaring a format's own options. Flags, keywords, pipeline keys and checks come from this.

>>> class MyOptions(Options):
...     level = Number("How hard to compress.", least=1)
>>> MyOptions(level=3).level, MyOptions().level, MyOptions.level.flag
(3, None, '--level')
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, TypeVar, overload

from tensordb.core.errors import UsageError
from tensordb.core.wording import option, worded

_Value = TypeVar("_Value")


class Option(Generic[_Value]):
    """One option. Its attribute's name is its keyword, and with dashes its flag."""

    json_type: ClassVar[type]
    """What a pipeline file holds for it."""
    default: Any = None

    def __init__(
        self, help: str, *, metavar: str | None = None, flag: str = "", short: str = ""
    ) -> None:
        self.help, self.metavar, self.flag, self.short = help, metavar, flag, short

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flag = self.flag or f"--{name.replace('_', '-')}"

    @overload
    def __get__(self, options: None, owner: type) -> Option[_Value]: ...
    @overload
    def __get__(self, options: Options, owner: type) -> _Value: ...
    def __get__(self, options: Options | None, owner: type) -> Any:
        return self if options is None else options.given.get(self.name, self.default)

    def __str__(self) -> str:
        return option(self.flag, True if self.json_type is bool else None, keyword=self.name)

    def check(self, value: Any) -> _Value:
        """The value in its one stored form, from any form that Python or a flag may give."""
        raise NotImplementedError


class Switch(Option[bool]):
    """A flag without a value, which is off unless it is given."""

    json_type, default = bool, False

    def check(self, value: Any) -> bool:
        return bool(value)


class Number(Option[int | None]):
    """An integer of at least `least`."""

    json_type = int

    def __init__(self, help: str, *, least: int = 0, short: str = "") -> None:
        super().__init__(help, metavar="N", short=short)
        self.least = least

    def check(self, value: Any) -> int | None:
        return check_int(value, self.name, self.least)


class Text(Option[str | None]):
    """Any text."""

    json_type = str

    def check(self, value: Any) -> str | None:
        return as_text(value)


class File(Text):
    """The name of a file that is read. A job moves and fingerprints it as it does its sources."""


class Choice(Text):
    """One of a few words."""

    def __init__(self, help: str, choices: Sequence[str], default: str | None = None) -> None:
        super().__init__(help)
        self.choices, self.default = choices, default

    def check(self, value: Any) -> str | None:
        return check_choice(value, str(self), self.choices)


class TextList(Option[tuple[str, ...]]):
    """A flag that may be repeated."""

    json_type, default = list, ()

    def check(self, value: Any) -> tuple[str, ...]:
        return as_texts(value)


class ByColumn(Option[Mapping[str, str]]):
    """Text for some columns: a dict in Python, and a repeated ``COLUMN=TEXT`` flag."""

    json_type = dict
    default: Mapping[str, str] = {}

    def check(self, value: Any) -> Mapping[str, str]:
        if isinstance(value, Mapping):
            return {column: as_text(text) for column, text in value.items()}
        return dict(map(self.split, as_texts(value)))

    def split(self, item: str) -> tuple[str, str]:
        column, _, text = item.partition("=")
        if not (column and text):
            raise UsageError(
                f"{item!r} is not COLUMN=NAME",
                place=str(self),
                hint="Write the column's name, then =, then the value",
            )
        return column, text


class Options:
    """The checked values of the options that a subclass declares."""

    def __init__(self, **values: Any) -> None:
        declared = self.declared()
        checked = {name: declared[name].check(v) for name, v in values.items() if is_given(v)}
        self.given = {name: v for name, v in checked.items() if v != declared[name].default}
        """The values that are not at their defaults. A job's fingerprint covers just these."""

    @classmethod
    def declared(cls) -> dict[str, Option[Any]]:
        """The options by keyword, those of the class itself first."""
        members = (member for owner in cls.__mro__ for member in vars(owner).values())
        return {member.name: member for member in members if isinstance(member, Option)}


def is_given(value: Any) -> bool:
    """None, False and an empty collection all mean that an option was left out."""
    is_empty = isinstance(value, Mapping | list | tuple) and not value
    return not (value is None or value is False or is_empty)


def check_int(number: Any, keyword: str, least: int = 0) -> int | None:
    """A plain int from any kind of integer. None stays None."""
    if number is not None and (not isinstance(number, Integral) or int(number) < least):
        name = option(f"--{keyword.replace('_', '-')}").removesuffix("=")
        raise UsageError(f"{name} cannot be {number!r}", hint=f"Give an integer, {least} or more")
    return None if number is None else int(number)


def check_choice(value: Any, place: str, choices: Sequence[str]) -> str:
    if value not in choices:
        known = ", ".join(worded(choice, f'"{choice}"') for choice in choices)
        raise UsageError(f"invalid value {value!r}", place=place, hint=f"Choose one of {known}")
    return str(value)


def as_texts(value: Any) -> tuple[str, ...]:
    """None, one item or several, as text. A mapping gives ``NAME=VALUE`` items."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return tuple(f"{name}={as_text(item)}" for name, item in value.items())
    # A dataset is iterable, but would be read from end to end only to be refused.
    is_several = hasattr(value, "__iter__") and not hasattr(value, "schema")
    return tuple(map(as_text, value if is_several and not isinstance(value, str) else [value]))


def as_text(item: Any) -> str:
    """Text, a path or a `Column`, as text."""
    from tensordb.core.schema import Column

    if not isinstance(item, str | os.PathLike | Column):
        raise UsageError(f"expected text or a path, not {item!r:.60}", hint="Check the arguments")
    return os.fspath(item) if isinstance(item, os.PathLike) else str(item)
