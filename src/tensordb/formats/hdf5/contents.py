"""Everything in an HDF5 file, found without following a link out of it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import h5py
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5t

from tensordb.core import limits
from tensordb.core.errors import TensorDBError, UnsupportedError, located
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.formats.hdf5.columns import (
    ATTRIBUTE,
    HISTORY_ATTRIBUTE,
    SHAPES_SUFFIX,
    Field,
    column_of,
    fields_of,
    text,
)
from tensordb.formats.hdf5.handles import Handle, Hdf5File, damaged
from tensordb.formats.hdf5.stored import Stored

_MOST_SOFT_LINKS = 16


@dataclass
class Member:
    """A dataset that has rows."""

    stored: Stored
    fields: dict[Column, Field]
    written: Column | None
    """The column as we wrote it."""
    position: float


class Contents:
    """Names here are those of columns, with dots between the groups."""

    def __init__(self, file: Hdf5File, declared: Schema) -> None:
        self.members: dict[str, Member] = {}
        self.unreadable: dict[str, TensorDBError] = {}
        self.scalars: list[str] = []
        self.repeated_groups: list[str] = []
        """Further names of groups, which are listed only once so that a cycle of links ends."""
        self.groups_say_more = False
        """Whether any group has attributes, or is empty. The history does not count."""
        self.has_history = False
        self.file, self._declared = file, declared
        self._hard: dict[bytes, type] = {b"": h5g.GroupID}
        """What each path of hard links leads to."""
        self._links: dict[bytes, bytes | tuple[bytes, bytes]] = {}
        with file.opened(file.path) as handle:
            for path in list(self._walk(handle, b"", set())):
                self._add(handle, path)

    def additions(self) -> Iterator[str]:
        """In a file that tensordb wrote: what another program has put there."""
        if self.groups_say_more:
            yield "an empty group, or attributes of the file or of a group"
        yield from (f"the link {text(path)!r}" for path in self._links)
        yield from map(repr, [*self.repeated_groups, *self.scalars, *self.unreadable])
        yield from (
            f"the type {text(p)!r}"
            for p, kind in self._hard.items()
            if issubclass(kind, h5t.TypeID)
        )
        with self.file.opened(self.file.path) as handle:
            for name, member in self.members.items():
                dataset = h5d.open(handle.file.id, member.stored.path)
                shaped = self.members.get(name.removesuffix(SHAPES_SUFFIX), member).written
                if not member.written and not (shaped and shaped.varies and shaped.shape[1:]):
                    yield f"the dataset {name!r}"
                elif h5a.get_num_attrs(dataset) > bool(member.written):
                    yield f"attributes of {name!r}"
                elif dataset.get_create_plist().get_nfilters():
                    yield f"compression or another filter to {name!r}"

    def _place(self, path: bytes, kind: str = "dataset") -> Location:
        name = self.file.path
        label = f"{name}, {kind} {text(path[1:])!r}" if path else str(name)
        return Location.of(name, column=_dotted(path) or None, text=label)

    def _walk(self, handle: Handle, path: bytes, seen: set[object]) -> Iterator[bytes]:
        """The paths of the datasets and the links below a group, in the order that h5py has."""
        place = self._place(path, "group")
        limits.NESTING.check(path.count(b"/"), place)
        with handle.reading(place):
            group = h5g.open(handle.file.id, path or b"/")
            if (address := h5g.get_objinfo(group).objno) in seen:
                self.repeated_groups.append(_dotted(path))
                return
            seen.add(address)
            is_ordered = group.get_create_plist().get_link_creation_order()
            order = h5.INDEX_CRT_ORDER if is_ordered else h5.INDEX_NAME
            names: list[bytes] = []
            group.links.iterate(names.append, idx_type=order)
            is_ours = not path and h5a.exists(group, HISTORY_ATTRIBUTE.encode())
            self.has_history |= is_ours
            self.groups_say_more |= h5a.get_num_attrs(group) > is_ours or not names
        for name in names:
            inner = path + b"/" + name
            with handle.reading(self._place(inner)):
                if b"/" in name or name == b".":  # The library would take it for a path.
                    raise damaged("its name is not valid", self._place(inner))
                if group.links.get_info(name).type != h5l.TYPE_HARD:
                    self._links[inner] = group.links.get_val(name)
                else:
                    self._hard[inner] = type(h5o.open(group, name))
            if self._hard.get(inner) is h5g.GroupID:
                yield from self._walk(handle, inner, seen)
            else:
                yield inner

    def _resolve(self, path: bytes) -> bytes:
        """The path of hard links that `path` stands for."""
        done, left, hops = b"", path.split(b"/")[::-1], 0
        while left:
            if (name := left.pop()) in (b"", b"."):
                continue
            link = self._links.get(done + b"/" + name)
            if isinstance(link, tuple):
                raise UnsupportedError(
                    f"it is a link to another file, {text(link[0])!r}, which is not followed",
                    hint="Name that file as a source",
                )
            if link is None:
                done += b"/" + name
            elif (hops := hops + 1) > _MOST_SOFT_LINKS:
                break
            else:
                done = b"" if link.startswith(b"/") else done
                left += link.split(b"/")[::-1]
        if done not in self._hard or hops > _MOST_SOFT_LINKS:
            raise UnsupportedError("it is a link that leads nowhere", hint="Remove the link")
        return done

    def _add(self, handle: Handle, path: bytes) -> None:
        name, place = _dotted(path), self._place(path)
        if name in self.members:  # As with a dataset "a.b" beside a group "a" that holds "b".
            name = text(path)
        try:
            with handle.reading(place), located(place):
                target = self._resolve(path)
                if self._hard[target] is h5g.GroupID:
                    self.repeated_groups.append(name)
                elif self._hard[target] is h5d.DatasetID:
                    dataset = h5d.open(handle.file.id, target)
                    stored = Stored.describe(self.file, target, place, dataset)
                    self._add_dataset(name, stored, dataset)
        except TensorDBError as error:
            self.unreadable[name] = copy(error)

    def _add_dataset(self, name: str, stored: Stored, dataset: Any) -> None:
        if not stored.shape:
            self.scalars.append(name)
            return
        stored.check_size()
        member = Member(stored, {}, *_our_attribute(dataset))
        for own in fields_of(stored.dtype):
            full_name = ".".join([name, *own.names])
            told = self._declared.get(full_name) or member.written
            as_bytes = told is not None and told.dtype == "bytes"
            try:
                column = column_of(full_name, own.dtype, stored.shape[1:] + own.shape, as_bytes)
            except TensorDBError as error:
                place = Location.of(column=full_name).within(stored.place) if own.names else None
                self.unreadable[full_name] = copy(error).at(place or stored.place)
                continue
            if (written := member.written) and written.dtype == column.dtype:
                column = column.replace(classes=written.classes, logical=written.logical)
            member.fields[column] = own
        if member.fields:
            self.members[name] = member


def _our_attribute(dataset: Any) -> tuple[Column | None, float]:
    if not h5a.exists(dataset, ATTRIBUTE.encode()):
        return None, math.inf
    entry = json.loads(h5py.Dataset(dataset).attrs[ATTRIBUTE])
    return Column.from_json(entry), int(entry["position"])


def _dotted(path: bytes) -> str:
    return text(path[1:]).replace("/", ".")
