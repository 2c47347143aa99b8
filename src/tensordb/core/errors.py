"""What can go wrong, always said the same way: the place, the cause and the hint."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar

from tensordb.core.location import Location, as_location
from tensordb.core.location import Place as Place
from tensordb.core.urls import shown
from tensordb.core.wording import option

Kind = Literal["damaged", "unsupported", "over a limit", "environment", "usage"]
_collected_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_Error = TypeVar("_Error", bound="TensorDBError")


class BadRows(NamedTuple):
    """Which of the `rows` that a failed call was given are bad. See `core/bad_rows.py`."""

    rows: Any
    failures: dict[int, TensorDBError]


class TensorDBError(Exception):
    """The base of every error that tensordb raises on purpose.

    It reads as ``place: cause. Hint.`` Programs should use its fields rather than that text:
    `kind`, and `path`, `row`, `key` and `column`, each None where it is not known.

    Args:
        cause: What is wrong, without a full stop.
        place: Where it is wrong, such as a path.
        hint: What to do about it, without a full stop.
        kind: Replaces the `kind` of the error's class.
        or_skip: Whether the message also offers to skip such rows.
        cure: An alias of `hint`.

    Example:
        >>> try:
        ...     tensordb.Batch({"x": [1, 300]}, ["x=uint8"])
        ... except tensordb.TensorDBError as error:
        ...     print(error.kind, error.column, error.cause, sep="; ")
        unsupported; x; uint8 cannot hold the value 300
    """

    kind: Kind = "usage"
    """``damaged`` input, valid input that is ``unsupported`` or ``over a limit``, a problem of the
    ``environment`` (permissions, disks, packages), or a mistake in ``usage``."""
    _bad_rows: BadRows | None = None

    def __init__(
        self,
        cause: str,
        *,
        place: Place | None = None,
        hint: str | None = None,
        kind: Kind | None = None,
        or_skip: bool = False,
        cure: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = None if place is None else as_location(place)
        self.hint = hint or cure
        self.kind = kind or self.kind
        self.or_skip = or_skip

    @classmethod
    def from_error(cls: type[_Error], error: TensorDBError) -> _Error:
        """Copy an error into this class, as when a bad file is one bad row of a dataset."""
        or_skip = error.or_skip and issubclass(cls, RecordError)
        return cls(
            error.cause, place=error.place, hint=error.hint, kind=error.kind, or_skip=or_skip
        )

    @property
    def cure(self) -> str | None:
        """An alias of `hint`."""
        return self.hint

    @cure.setter
    def cure(self, hint: str | None) -> None:
        self.hint = hint

    @property
    def path(self) -> str | None:
        """The file or folder that has the problem."""
        return self.place.path if self.place else None

    @property
    def row(self) -> int | None:
        """The number of the row that has the problem, counted from 0."""
        return self.place.row if self.place else None

    @property
    def key(self) -> str | None:
        """The key of the row that has the problem."""
        return self.place.key if self.place else None

    @property
    def column(self) -> str | None:
        """The name of the column that has the problem."""
        return self.place.column if self.place else None

    def __str__(self) -> str:
        text = f"{self.place}: {self.cause}" if self.place else self.cause
        hint = self.hint
        if self.or_skip:
            hint = f"{hint}, or skip" if hint else "Skip"
            hint += f" such rows with {option('--on-error', 'skip')}"
        return shown(f"{text}. {hint}{'' if hint.endswith('?') else '.'}" if hint else text)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause,), {**self.__dict__, "_bad_rows": None}

    def __copy__(self: _Error) -> _Error:
        """The same error without its traceback and its named rows, which keep batches alive."""
        copied = type(self).__new__(type(self))
        copied.args, copied.__dict__ = self.args, {**self.__dict__, "_bad_rows": None}
        return copied

    def at(self: _Error, place: Place) -> _Error:
        """Put `place` in front of whatever place is already known."""
        self.place = self.place.within(place) if self.place else as_location(place)
        self._bad_rows = None  # Their errors lack this place.
        return self


class UsageError(TensorDBError, ValueError):
    """An argument or option that cannot be right."""


class MissingError(TensorDBError, FileNotFoundError):
    """A path that should exist and does not."""

    kind: Kind = "environment"


class FormatError(TensorDBError):
    """A file that is unrecognised, unfinished, or damaged beyond single rows."""

    kind: Kind = "damaged"


class UnsupportedError(FormatError):
    """A file that may be valid, but is of a kind or version that cannot be read."""

    kind: Kind = "unsupported"


class UncheckableError(FormatError):
    """A check that other damage prevents, which is not itself damage."""


class RecordError(TensorDBError, ValueError):
    """One bad row among good ones: the only kind that ``--on-error skip`` skips."""

    kind: Kind = "damaged"


class SchemaError(TensorDBError, ValueError):
    """Columns, dtypes or shapes that do not fit where they are wanted."""


class ColumnError(SchemaError):
    """One named column that is not as it was declared or asked for."""

    _column = ""

    @property
    def column(self) -> str:
        return self._column

    def about(self, column: str) -> ColumnError:
        self._column = column
        return self


class UnknownColumnError(ColumnError, KeyError):
    """A column name that the schema lacks."""


class StepError(UsageError):
    """A mistake in the text of a step."""


class LimitError(TensorDBError):
    """Input beyond one of the limits in `tensordb.core.limits`."""

    kind: Kind = "over a limit"


ROW_ERRORS = (RecordError, LimitError)
"""The errors that one row can cause, and for which it can be skipped."""


class SkipLimitError(TensorDBError):
    """More bad rows than ``--max-errors`` allows, or no good one. It describes the first."""

    kind: Kind = "damaged"


class OutputError(TensorDBError):
    """An output that cannot be written."""

    kind: Kind = "environment"


class OutputExistsError(OutputError, FileExistsError):
    """An output that is already there."""

    kind: Kind = "usage"


class WorkerError(TensorDBError):
    """A worker that died, or a cluster that does not answer."""

    kind: Kind = "environment"


class RemoteError(TensorDBError):
    """A server that fails or refuses. No row is skipped for this, since the data may be fine."""

    kind: Kind = "environment"


class MissingExtraError(TensorDBError, ImportError):  # type: ignore[override]
    """An optional dependency that is not installed."""

    kind: Kind = "environment"


class TensorDBWarning(UserWarning):
    """A note about something worth knowing that does not stop the job.

    It is issued through the `warnings` module, whose filters can hide it or make it an error.

    Args:
        *args: The text of the note, as for any warning.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True) as notes:
        ...     warnings.simplefilter("always", tensordb.TensorDBWarning)
        ...     _ = tensordb.Batch({"day": np.array(["2024-01-31"], "datetime64[D]")})
        >>> print(notes[0].message)
        column 'day' is datetime64[D], read as whole numbers
    """


def notify(text: str) -> None:
    """Tell the user something: a warning in Python, a note on the command line."""
    text = shown(text)
    if (collected := _collected_notes.get()) is not None:
        collected.append(text)
    else:
        warnings.warn(text, TensorDBWarning, stacklevel=2)


@contextmanager
def without_notes() -> Iterator[list[str]]:
    """Hold back this thread's notes. The list collects them, for a caller that passes them on."""
    notes: list[str] = []
    token = _collected_notes.set(notes)
    try:
        yield notes
    finally:
        _collected_notes.reset(token)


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
            place=Location.of(error.filename if isinstance(error.filename, str) else place),
            kind="environment",
            hint="Check the path" if missing else "Check the file and its permissions",
        ) from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or nothing when none is near."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[near[0]]!r}?" if near else ""
