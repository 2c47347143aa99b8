"""The files of a set: what they are called, and finding them all from any one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensordb.core.errors import FormatError, MissingError, TensorDBError, UsageError
from tensordb.core.text import listed, natural_order, pluralize, printable
from tensordb.formats.mindrecord.format import detect, holds_index, index_of
from tensordb.formats.mindrecord.header import Header, SetHeader, read_header
from tensordb.formats.mindrecord.pages import Group
from tensordb.io.probe import Probe

_DIGITS = "0123456789"


@dataclass(frozen=True)
class Shard:
    path: Path
    groups: list[Group]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)


def shard_names(name: str, count: int) -> list[str]:
    """Names as FileWriter gives them."""
    if count == 1:
        return [name]
    return [f"{name}{number:0{len(str(count - 1))}}" for number in range(count)]


def require_utf8_name(path: Path) -> None:
    """A shard's name is stored as text in its header and its index. Its folder's name is not."""
    try:
        path.name.encode()
    except UnicodeEncodeError:
        raise UsageError(
            "MindSpore needs a file name that is valid UTF-8",
            place=path,
            hint="Give the file another name",
        ) from None


def base_name(address: str) -> str:
    return address.replace("\\", "/").rpartition("/")[2]


def open_set(
    path: Path, only_this: bool = False, header_of: Callable[[Path], Header] = read_header
) -> tuple[SetHeader, list[Shard]]:
    """Every shard of the set that `path` belongs to, in order."""
    named = header_of(path)
    if only_this:
        return named.common, [Shard(path, named.groups)]
    shards = []
    for number, member in enumerate(find_members(path, named)):
        header = named if number == named.number else header_of(member)
        place = (header.number, len(header.addresses))
        if header.common != named.common or place != (number, len(named.addresses)):
            raise FormatError(
                f"this is not shard {number} of the set that {path.name} belongs to",
                place=member,
                hint="Put the right file back, or read single files with --only-shards",
            )
        shards.append(Shard(member, header.groups))
    return named.common, shards


def find_members(path: Path, header: Header) -> list[Path]:
    members = member_paths(path, header)
    missing = [member.name for member in members if not os.path.isfile(member)]
    if missing and path.is_symlink():
        return find_members(path.resolve(), header)
    if missing:
        raise MissingError(
            f"its set of {len(members):,} lacks {pluralize(len(missing), 'shard')}: "
            f"{printable(listed(missing, 5))}",
            place=path,
            hint="Put all shards in one folder, or read just the named ones with --only-shards",
        )
    return members


def member_paths(path: Path, header: Header) -> list[Path]:
    """Where the shards should be. `path` is always one of them, even if it was renamed."""
    names = [base_name(address) for address in header.addresses]
    if names[header.number] != path.name and len(names) > 1:
        # Shards that were renamed together keep their numbers.
        number = shard_names("", len(names))[header.number]
        renamed = shard_names(path.name.removesuffix(number), len(names))
        others = (path.parent / name for name in renamed if name != path.name)
        if path.name.endswith(number) and any(map(os.path.isfile, others)):
            names = renamed
    names[header.number] = path.name
    return [path.parent / name for name in names]


def numbered(folder: Path, stem: str, suffix: str = "") -> list[Path]:
    """The files that are called `stem`, then a number, then `suffix`."""
    pattern = re.compile(f"{re.escape(stem)}[0-9]+{re.escape(suffix)}")
    try:
        names = [name for name in os.listdir(folder) if pattern.fullmatch(name)]
    except OSError:
        return []
    return [folder / name for name in sorted(names, key=natural_order)]


def files_of(shards: list[Shard]) -> Iterator[Path]:
    for shard in shards:
        yield shard.path
        if index_of(shard.path).is_file():
            yield index_of(shard.path)


def siblings_of(shard: Path) -> list[Path]:
    """FileWriter's ``parallel_writer`` makes numbered files that are each a set of their own."""
    stem = shard.name.rstrip(_DIGITS)
    return [] if stem == shard.name else numbered(shard.parent, stem)


def files_in_the_way(path: Path, new_names: Sequence[str]) -> list[Path]:
    """What has one of the new names, and the older set of this name with any number of shards."""
    data = [path, *_older_shards(path), *map(path.with_name, new_names)]
    return list(filter(os.path.lexists, dict.fromkeys([*data, *map(index_of, data)])))


def set_files(path: Path, new_names: Sequence[str]) -> Iterator[Path]:
    """The files of the older set, and indexes that have lost their data."""
    for shard in (path, *_older_shards(path)):
        if shard.is_file() and detect(Probe(shard)):
            yield index_of(shard)
            if shard != path:
                yield shard
    for index in map(index_of, [*_older_shards(path), *map(path.with_name, new_names)]):
        if index.is_file() and holds_index(Probe(index)):
            yield index


def is_one_of_several_shards(path: Path) -> bool:
    return len(_members(path)) > 1


def _older_shards(path: Path) -> list[Path]:
    """Judged by the headers, as `train2024` beside `train` may well be a dataset of its own."""
    shards: dict[Path, None] = {}
    for candidate in numbered(path.parent, path.name):
        if candidate not in shards:
            members = _members(candidate)
            if [member.name for member in members] == shard_names(path.name, len(members)):
                shards.update(dict.fromkeys(members))
    return list(shards)


def _members(shard: Path) -> list[Path]:
    try:
        return member_paths(shard, read_header(shard))
    except (TensorDBError, OSError):
        return [shard]
