"""Bad rows that are skipped, and the limit on how many of them a job may have."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tensordb.core.errors import SkipLimitError, TensorDBError, UsageError
from tensordb.core.text import pluralize
from tensordb.core.wording import option

_LIMIT = re.compile(r"(?P<rows>[0-9]{1,18})|(?P<percent>[0-9]{0,3}\.?[0-9]{1,18}) *%")


class SkippedRow(str):
    """The message for a skipped row, with the `error` that it came from."""

    error: TensorDBError
    position: int

    @classmethod
    def of(cls, error: TensorDBError, position: int) -> SkippedRow:
        """`error` should be a copy, as a traceback would keep a batch alive."""
        skipped = cls(f"{error.place}: {error.cause}")
        skipped.error, skipped.position = error, position
        return skipped


@dataclass(frozen=True)
class ErrorBudget:
    """The limit on the skipped rows of one flow."""

    limit: int | str | None = None
    """The `max_errors` option: a number of rows, a percentage, or None for any number."""
    source_rows: int = 0
    spent: int = 0
    """The rows that earlier passes over the data have skipped."""

    def check(self, skipped: int, example: Sequence[str], positions: int = 0) -> None:
        """Raise `SkipLimitError`, about the first of `example`, if too many rows were skipped.

        Steps can add rows, so a percentage applies to the larger of `source_rows` and `positions`.
        """
        total = self.spent + skipped
        if skipped and total > allowed_errors(self.limit, max(self.source_rows, positions)):
            limit = option("--max-errors", self.limit)
            raise _too_many(f"more rows are bad than {limit} allows", example)

    def check_something_is_left(self, rows: int, skipped: int, example: Sequence[str]) -> None:
        """Raise `SkipLimitError` if rows were skipped and none is left."""
        if skipped and not rows:
            others = " or was filtered out" if self.spent + skipped < self.source_rows else ""
            failed = pluralize(skipped, "failure")
            raise _too_many(f"every row failed{others} ({failed})", example)


def allowed_errors(limit: int | str | None, rows: int) -> Fraction | float:
    """Return how many of `rows` may be bad. `limit` must be None, ``N`` or ``N%``."""
    if limit is None:
        return float("inf")
    match = _LIMIT.fullmatch(str(limit).strip())
    if match is None or Fraction(match["percent"] or 0) > 100:
        raise UsageError(
            f"invalid value {limit!r}",
            place=option("--max-errors"),
            hint="Give a number of rows, such as 10, or a percentage, such as 0.5%",
        )
    return Fraction(match["rows"]) if match["rows"] else Fraction(match["percent"]) * rows / 100


def _too_many(cause: str, skipped: Sequence[str]) -> SkipLimitError:
    first = skipped[0]
    if not isinstance(first, SkippedRow):  # It came from an earlier run's receipt.
        return SkipLimitError(f"{cause}. The first is {first}")
    error = SkipLimitError.from_error(first.error)
    error.cause += f"; {cause}"
    return error
