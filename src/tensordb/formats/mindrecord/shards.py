"""The files of a set: their names, finding them from any one, and which an output replaces."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensordb.core.errors import FormatError, MissingError, TensorDBError, UsageError
from tensordb.core.text import listed, natural_order, pluralize, printable
from tensordb.formats.mindrecord.format import MindRecordReading, detect, holds_index, index_of
from tensordb.formats.mindrecord.header import Header, SetHeader, read_header
from tensordb.formats.mindrecord.pages import Group
from tensordb.io import storage
from tensordb.io.files import is_taken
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
    """Raise unless the file's name, which its header and index store as text, is UTF-8."""
    try:
        path.name.encode()
    except UnicodeEncodeError:
        cause = "MindSpore needs a file name that is valid UTF-8"
        raise UsageError(cause, place=path, hint="Give the file another name") from None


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
                hint="Put the right file back, "
                f"or read single files with {MindRecordReading.only_shards}",
            )
        shards.append(Shard(member, header.groups))
    return named.common, shards


def find_members(path: Path, header: Header) -> list[Path]:
    members = member_paths(path, header)
    missing = [member.name for member in members if not storage.is_file(member)]
    if missing and os.path.islink(path):
        return find_members(Path(os.path.realpath(path)), header)
    if missing:
        raise MissingError(
            f"its set of {len(members):,} lacks {pluralize(len(missing), 'shard')}: "
            f"{printable(listed(missing, 5))}",
            place=path,
            hint="Put all shards in one folder, "
            f"or read just the named ones with {MindRecordReading.only_shards}",
        )
    return members


def member_paths(path: Path, header: Header) -> list[Path]:
    """Where the shards should be. `path` is always one of them, even if it was renamed."""
    names = [address.replace("\\", "/").rpartition("/")[2] for address in header.addresses]
    if names[header.number] != path.name and len(names) > 1:
        # Shards that were renamed together keep their numbers.
        number = shard_names("", len(names))[header.number]
        renamed = shard_names(path.name.removesuffix(number), len(names))
        others = (path.parent / name for name in renamed if name != path.name)
        if path.name.endswith(number) and any(map(storage.is_file, others)):
            names = renamed
    names[header.number] = path.name
    return [path.parent / name for name in names]


def numbered(folder: Path, stem: str, suffix: str = "") -> list[Path]:
    """The files that are called `stem`, then a number, then `suffix`."""
    pattern = re.compile(f"{re.escape(stem)}[0-9]+{re.escape(suffix)}")
    try:
        names = [name for name in storage.names(folder) if pattern.fullmatch(name)]
    except OSError:
        return []
    return [folder / name for name in sorted(names, key=natural_order)]


def files_of(shards: list[Shard]) -> Iterator[Path]:
    for shard in shards:
        yield shard.path
        if storage.is_file(index_of(shard.path)):
            yield index_of(shard.path)


def siblings_of(shard: Path) -> list[Path]:
    """The files numbered like this one. FileWriter's ``parallel_writer`` makes each its own set."""
    stem = shard.name.rstrip(_DIGITS)
    return [] if stem == shard.name else numbered(shard.parent, stem)


def files_in_the_way(path: Path, new_names: Sequence[str]) -> list[Path]:
    """What has one of the new names, and the older set of this name with any number of shards."""
    data = [path, *_older_shards(path), *map(path.with_name, new_names)]
    return list(filter(is_taken, dict.fromkeys([*data, *map(index_of, data)])))


def set_files(path: Path, new_names: Sequence[str]) -> Iterator[Path]:
    """The files of the older set, and indexes that have lost their data."""
    for shard in (path, *_older_shards(path)):
        if storage.is_file(shard) and detect(Probe(shard)):
            yield index_of(shard)
            if shard != path:
                yield shard
    for index in map(index_of, [*_older_shards(path), *map(path.with_name, new_names)]):
        if storage.is_file(index) and holds_index(Probe(index)):
            yield index


def _older_shards(path: Path) -> list[Path]:
    """Find the shards by their headers, as `train2024` beside `train` may be another dataset."""
    shards: dict[Path, None] = {}
    for candidate in numbered(path.parent, path.name):
        if candidate not in shards:
            members = listed_shards(candidate)
            if [member.name for member in members] == shard_names(path.name, len(members)):
                shards.update(dict.fromkeys(members))
    return list(shards)


def listed_shards(shard: Path) -> list[Path]:
    """The shards that its header lists, or only itself if the header cannot be read."""
    try:
        return member_paths(shard, read_header(shard))
    except (TensorDBError, OSError):
        return [shard]
