"""What can go wrong, always said the same way: the place, the cause and the cure."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Place = str | os.PathLike[str]
_Error = TypeVar("_Error", bound="TensorDBError")


class TensorDBError(Exception):
    """The base of every error that tensordb raises on purpose.

    Reads as ``place: cause. Cure.``; both texts are given without their full stop.
    """

    def __init__(self, cause: str, *, place: Place | None = None, cure: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = None if place is None else os.fspath(place)
        self.cure = cure

    def __str__(self) -> str:
        text = f"{self.place}: {self.cause}" if self.place else self.cause
        if not self.cure:
            return text
        return f"{text}. {self.cure}{'' if self.cure.endswith('?') else '.'}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause,), self.__dict__

    def at(self: _Error, place: Place) -> _Error:
        """Put `place` in front of whatever place is already known."""
        self.place = f"{os.fspath(place)}, {self.place}" if self.place else os.fspath(place)
        return self


class UsageError(TensorDBError, ValueError):
    """An argument or option that cannot be right."""


class MissingError(TensorDBError, FileNotFoundError):
    """A path that should exist and does not."""


class FormatError(TensorDBError):
    """A file that is foreign, unfinished or damaged as a whole."""


class UnsupportedError(FormatError):
    """A file that may be sound, but is of a kind or version that cannot be read."""


class UncheckableError(FormatError):
    """A check that other damage prevents, and so no fault of its own."""


class RecordError(TensorDBError, ValueError):
    """One bad row among good ones: the only kind that ``--on-error skip`` passes over."""


class SchemaError(TensorDBError, ValueError):
    """Columns, dtypes or shapes that do not fit where they are wanted."""


class ColumnError(SchemaError):
    """One named column that is not as it was declared or asked for."""

    column = ""

    def about(self, column: str) -> ColumnError:
        self.column = column
        return self


class UnknownColumnError(ColumnError, KeyError):
    """A column name that the schema lacks."""


class StepError(UsageError):
    """A mistake in the text of a step."""


class LimitError(TensorDBError):
    """Input beyond one of the limits in `tensordb.core.limits`."""


class OutputError(TensorDBError):
    """An output that cannot be written."""


class OutputExistsError(OutputError, FileExistsError):
    """An output that is already there."""


class WorkerError(TensorDBError):
    """A worker that died, or a cluster that does not answer."""


class MissingExtraError(TensorDBError, ImportError):
    """An optional dependency that is not installed."""


class TensorDBWarning(UserWarning):
    """Something worth knowing that does not stop the job."""


def notify(text: str) -> None:
    """Tell the user something: a warning in Python, a note on the command line."""
    warnings.warn(text, TensorDBWarning, stacklevel=2)


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Add `place` to errors from code, such as a codec, that cannot know where it is."""
    try:
        yield
    except TensorDBError as error:
        error.at(place)
        raise


@contextmanager
def reading(place: Place) -> Iterator[None]:
    """Reword the operating system's complaints about an input."""
    try:
        yield
    except OSError as error:
        if isinstance(error, TensorDBError):
            raise
        missing = isinstance(error, FileNotFoundError)
        raise (MissingError if missing else FormatError)(
            f"cannot be read: {(error.strerror or str(error)).lower()}",
            place=error.filename if isinstance(error.filename, str) else place,
            cure="Check the path" if missing else "Check the file and its permissions",
        ) from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or nothing when none is near."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[near[0]]!r}?" if near else ""
