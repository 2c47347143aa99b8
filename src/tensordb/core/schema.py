"""Columns and their text form, such as ``image=float32[3,224,224]``."""

from __future__ import annotations

import dataclasses
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.errors import ColumnError, SchemaError, UnknownColumnError, did_you_mean
from tensordb.core.interop.logical_types import LogicalType
from tensordb.core.location import Location
from tensordb.core.text import listed, name_in_steps

INTEGER_DTYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOAT_DTYPES = ("float16", "float32", "float64")
NUMERIC_DTYPES = ("bool", *INTEGER_DTYPES, *FLOAT_DTYPES)
DTYPES = (*NUMERIC_DTYPES, "string", "bytes")
RECORDS = "records"
VARIES = -1

_LAYOUT = re.compile(r"\s*(\w+)\s*(?:[\[(]([^\])]*)[\])])?\s*(\?)?\s*")
_NESTED = re.compile(rf"(.+?)={RECORDS}\((.*)\)(\?)?", re.DOTALL)


def merged_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The narrowest shape that admits all of these, which have one rank."""
    return tuple(axis[0] if len(set(axis)) == 1 else VARIES for axis in zip(*shapes, strict=True))


def groups_above(name: str) -> Iterator[str]:
    """``a`` and ``a.b`` for ``a.b.c``."""
    return (name[:at] for at, char in enumerate(name) if char == ".")


def named_twice(names: Iterable[str]) -> SchemaError:
    """The error for column names of which one is repeated."""
    [(name, _)] = Counter(names).most_common(1)
    return SchemaError(f"column {name!r} is named twice", hint="Name each column once")


def split_columns(text: str) -> Iterator[str]:
    """Split `text` at the commas that are outside all brackets."""
    if not text:
        return
    start = depth = 0
    for at, char in enumerate(f"{text},"):
        depth += (char in "([") - (char in ")]")
        if char == "," and not depth:
            yield text[start:at]
            start = at + 1
    if depth:
        yield text[start:]


@dataclass(frozen=True)
class Column:
    """The name, the dtype and the shape of what one column holds in each row.

    Args:
        name: Any text that is not empty. A dot nests it in a group, as in ``"img.tensor"``.
        dtype: A NumPy name such as ``"float32"``, or ``"string"``, ``"bytes"`` or ``"records"``.
        shape: The shape of one row's value, with -1 for an axis that may vary.
        optional: Whether a row may hold None.
        fields: The schema of the records, where each row holds a list of ``"records"``.
        classes: The names of the labels: label ``i`` is ``classes[i]``. They are not part of the
            column's equality or of its text form.
        logical: What the elements were in Parquet or Arrow, such as timestamps or categories. Like
            `classes`, it is not part of the column's equality or of its text form.

    Example:
        >>> print(tensordb.Column("tokens", "int32", (-1,), optional=True))
        tokens=int32[-1]?
        >>> tensordb.Column.parse("image=float32[3,224,224]").nbytes
        602112
    """

    name: str
    dtype: str
    shape: tuple[int, ...] = ()
    optional: bool = False
    fields: Schema | None = None
    classes: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    logical: LogicalType | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        if not isinstance(self.name, str) or not self.name:
            raise SchemaError(f"{self.name!r} is not a column name", hint="Use non-empty text")
        if self.dtype not in (DTYPES if self.fields is None else (RECORDS,)):
            raise SchemaError(
                f"there is no dtype {self.dtype!r}",
                place=self.place,
                hint=f"Use one of {', '.join(DTYPES)}",
            )
        if self.classes is not None:
            # Only numbers can be labels, so a column that stops being numeric loses its names.
            names = tuple(self.classes) if self.dtype in NUMERIC_DTYPES else ()
            kinds = set(map(type, names))
            if isinstance(self.classes, str) or not all(issubclass(kind, str) for kind in kinds):
                raise SchemaError(
                    f"its classes must be a list of names, not {self.classes!r:.60}",
                    place=self.place,
                    hint="Give text, as in classes=[str(name) for name in names]",
                )
            plain = names if kinds <= {str} else tuple(map(str, names))  # NumPy has its own str.
            object.__setattr__(self, "classes", plain or None)
        if self.shape:
            if min(self.shape) < VARIES or self.fields is not None:
                raise SchemaError(
                    f"{list(self.shape)} is not a shape",
                    place=self.place,
                    hint="Give each axis its size, or -1 where it varies",
                )
            limits.RANK.check(len(self.shape), self.place)
            limits.ELEMENTS.check(math.prod(size for size in self.shape if size > 0), self.place)

    @classmethod
    def parse(cls, text: str) -> Column:
        """Read ``NAME=DTYPE`` or ``NAME=DTYPE[SHAPE]``; a final ``?`` makes it optional."""
        if nested := _NESTED.fullmatch(text):
            limits.NESTING.check(text.count(f"={RECORDS}("))
            fields = Schema(split_columns(nested[2]))
            return cls(nested[1].strip(), RECORDS, (), bool(nested[3]), fields)
        name, _, layout = text.rpartition("=")
        match = _LAYOUT.fullmatch(layout)
        sizes = (match[2] or "").strip().removesuffix(",").split(",") if match else []
        if sizes == [""]:
            sizes = []
        if not (name.strip() and match and all(re.fullmatch(r" *-?\d{1,18} *", s) for s in sizes)):
            raise SchemaError(
                f"cannot read {text!r} as a column",
                hint="Write NAME=DTYPE[SHAPE], as in image=float32[3,224,224] or label=int64",
            )
        return cls(name.strip(), match[1].lower(), tuple(map(int, sizes)), bool(match[3]))

    @cached_property
    def place(self) -> Location:
        """The column as the place of an error."""
        return Location.of(column=self.name)

    @property
    def in_steps(self) -> str:
        """The name as a step has to write it."""
        return name_in_steps(self.name)

    @cached_property
    def numeric(self) -> bool:
        """Whether the dtype is ``bool``, an integer or a float."""
        return self.dtype in NUMERIC_DTYPES

    @cached_property
    def is_float(self) -> bool:
        """Whether the dtype is a float of any width."""
        return self.dtype in FLOAT_DTYPES

    @cached_property
    def is_integer(self) -> bool:
        """Whether the dtype is a signed or an unsigned integer. ``bool`` is neither."""
        return self.dtype in INTEGER_DTYPES

    @cached_property
    def varies(self) -> bool:
        """Whether the size of any axis may differ from row to row."""
        return VARIES in self.shape

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of the elements: text, bytes and records are Python objects."""
        return np.dtype(self.dtype if self.numeric else object)

    @cached_property
    def nbytes(self) -> int | None:
        """The size of one row's value, where the schema alone fixes it."""
        if self.varies or self.optional or not self.numeric:
            return None
        return math.prod(self.shape) * self.numpy.itemsize

    @property
    def largest_label(self) -> int:
        """The whole number up to which a numeric column holds every one exactly."""
        if self.is_float:
            return 1 << (np.finfo(self.numpy).nmant + 1)
        return 1 if self.dtype == "bool" else int(np.iinfo(self.numpy).max)

    @property
    def layout(self) -> str:
        """The text after the equals sign: ``float32[3,224,224]``."""
        shape = f"[{','.join(map(str, self.shape))}]" if self.shape else ""
        fields = "" if self.fields is None else f"({self.fields})"
        return f"{self.dtype}{fields}{shape}{'?' if self.optional else ''}"

    def __str__(self) -> str:
        return f"{self.name}={self.layout}"

    def replace(self, **changes: Any) -> Column:
        """Return a copy with some attributes changed, as in ``replace(optional=True)``."""
        if changes.get("dtype", self.dtype) != self.dtype:
            changes.setdefault("logical", None)
        return dataclasses.replace(self, **changes)

    def class_name(self, label: float) -> str | None:
        """The name of a label, or None if it has none, as -1 never does."""
        if self.classes and 0 <= label < len(self.classes) and label == int(label):
            return self.classes[int(label)]
        return None

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether a value of this shape belongs in the column."""
        return len(shape) == len(self.shape) and all(
            wanted in (VARIES, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the column as JSON values, as a manifest stores it."""
        entry: dict[str, Any] = {"name": self.name, "dtype": self.dtype, "shape": list(self.shape)}
        if self.optional:
            entry["optional"] = True
        if self.fields is not None:
            entry["fields"] = self.fields.to_json()
        if self.classes:
            entry["classes"] = list(self.classes)
        if self.logical:
            entry["logical"] = self.logical.to_json()
        return entry

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Column:
        """Make a column from the result of `to_json`."""
        fields = Schema.from_json(entry["fields"]) if "fields" in entry else None
        optional = bool(entry.get("optional"))
        classes = entry.get("classes", [])
        if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
            raise TypeError("a column's classes must be a list of names")
        logical = LogicalType.from_json(entry["logical"]) if "logical" in entry else None
        layout = entry["name"], entry["dtype"], entry["shape"], optional, fields
        return cls(*layout, tuple(classes), logical)


KEY = Column("key", "string")
"""The column that holds the rows' keys, where they are one."""


class Schema:
    """An ordered, immutable set of columns, looked up by name or by position.

    Args:
        columns: Each a `Column`, or its text form. No two may have the same name.

    Example:
        >>> schema = tensordb.Schema(["image=uint8[28,28]", "label=int64"])
        >>> schema.names, schema["image"].shape, "label" in schema
        (('image', 'label'), (28, 28), True)
    """

    def __init__(self, columns: Iterable[Column | str] = ()) -> None:
        parsed = [Column.parse(column) if isinstance(column, str) else column for column in columns]
        self._positions = {column.name: at for at, column in enumerate(parsed)}
        if len(self._positions) < len(parsed):
            raise named_twice(column.name for column in parsed)
        self.columns = tuple(parsed)
        self.names = tuple(self._positions)

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __getitem__(self, name: str | int) -> Column:
        if not isinstance(name, str):
            return self.columns[name]
        if name not in self._positions:
            raise self._unknown(name)
        return self.columns[self._positions[name]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.columns == other.columns

    def __hash__(self) -> int:
        return hash(self.columns)

    def __str__(self) -> str:
        return ", ".join(map(str, self.columns))

    def __repr__(self) -> str:
        return f"Schema({[str(column) for column in self.columns]})"

    def get(self, name: str) -> Column | None:
        """Return the column of this name, or None if there is none."""
        return self.columns[self._positions[name]] if name in self._positions else None

    def position(self, name: str) -> int:
        """Return the number of the column of this name, counting from 0."""
        self.require([name])
        return self._positions[name]

    def select(self, names: Iterable[str]) -> Schema:
        """Return a schema of just these columns, in this order."""
        names = tuple(names)
        return self if names == self.names else Schema(self[name] for name in names)

    def require(self, names: Iterable[str]) -> None:
        """Raise `UnknownColumnError` for the first of `names` that is not a column."""
        for name in names:
            if name not in self._positions:
                raise self._unknown(name)

    def _unknown(self, name: str) -> ColumnError:
        known = f"The columns are: {listed(self.names, 40) or 'none'}"
        content = f"{name}.bytes"  # A Hugging Face picture is this and a path.
        guess = did_you_mean(content if content in self else name, self.names)
        return UnknownColumnError(
            f"there is no column {name!r}", hint=f"{known}. {guess}" if guess else known
        ).about(name)

    def with_column(self, column: Column) -> Schema:
        """Return a schema with the column of that name replaced, or else added at the end."""
        return self.with_columns([column])

    def with_columns(self, columns: Iterable[Column]) -> Schema:
        """As `with_column` for each of these in turn, but with only one copy of the schema."""
        held, added = list(self.columns), dict[str, int]()
        for column in columns:
            at = self._positions.get(column.name)
            at = added.setdefault(column.name, len(held)) if at is None else at
            held[at : at + 1] = [column]
        # Every step keeps a schema, so those that only replace columns share the names.
        schema = Schema()
        schema._positions = self._positions | added if added else self._positions
        schema.columns, schema.names = tuple(held), self.names + tuple(added)
        return schema

    def without(self, names: Iterable[str]) -> Schema:
        """Return a schema without these columns. Unknown names are ignored."""
        dropped = set(names)
        return Schema(column for column in self if column.name not in dropped)

    def group(self, name: str) -> tuple[str, ...]:
        """The names of the columns nested under `name`, such as ``img.tensor`` under ``img``."""
        # In sorted order, they lie between "img." and "img/".
        start, stop = (bisect_left(self._sorted_names, f"{name}{mark}") for mark in "./")
        return tuple(sorted(self._sorted_names[start:stop], key=self._positions.__getitem__))

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.names)

    def expand(self, names: Iterable[str]) -> tuple[str, ...]:
        """Check that `names` exist, and return them with each group replaced by its members."""
        expanded: list[str] = []
        for name in names:
            expanded += (name not in self and self.group(name)) or [self[name].name]
        return self.select(expanded).names

    def to_json(self) -> list[dict[str, Any]]:
        """Return the columns as JSON values, as a manifest stores them."""
        return [column.to_json() for column in self]

    def layouts(self) -> list[dict[str, Any]]:
        """As `to_json`, with only the keys that decide equality. Job fingerprints hash this."""
        keys = ("name", "dtype", "shape", "optional")
        return [
            {key: value for key, value in column.to_json().items() if key in keys}
            | ({} if column.fields is None else {"fields": column.fields.layouts()})
            for column in self
        ]

    @classmethod
    def from_json(cls, entries: Iterable[dict[str, Any]]) -> Schema:
        """Make a schema from the result of `to_json`."""
        return cls(Column.from_json(entry) for entry in entries)
