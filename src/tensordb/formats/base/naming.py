"""File names and keys from patterns such as ``{index:07d}.bin``."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from string import Formatter

from tensordb.core.errors import SchemaError, UsageError
from tensordb.core.wording import option
from tensordb.io import storage

LONGEST_NAME = 255
_FILE_TYPE = re.compile(
    r"\.(bin|np[yz]|raw|dat|txt|csv|json|xml|mat|pkl|pt|h5"
    r"|jpe?g|png|bmp|gif|webp|tiff?|p[gp]m|dcm|nii|wav|flac|mp[34]|avi)$",
    re.IGNORECASE,
)
_DIGITS = re.compile(r" *[0-9]{1,20}")
_PLAIN = r"((?:[^{}]|\{column\})*)"
_ONE_INDEX = re.compile(_PLAIN + r"\{index(?::(0?[1-9][0-9]*)?d?)?\}" + _PLAIN)


def stem_of(key: str) -> str:
    """A key without its folders and its last extension."""
    name = key.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] or name


def has_file_type(name: str) -> bool:
    """Whether a name certainly ends in an extension, as ``a.png`` does and ``a.left`` may not."""
    return _FILE_TYPE.search(name) is not None


def cautious_stem_of(key: str) -> str:
    """The stem of a key that may be a stem already, and so keeps all but a known extension."""
    return stem_of(key if has_file_type(key) else f"{key}.")


def is_plain_name(name: str) -> bool:
    """Whether `name` is one visible entry of a folder, and so cannot lead out of it."""
    return (
        name.isprintable()
        and name[:1] not in ("", ".")
        and "/" not in name
        and "\\" not in name
        and len(name.encode()) <= LONGEST_NAME
    )


class Pattern:
    """A format string whose fields are limited to a few plain names."""

    def __init__(
        self, text: str, flag: str, fields: Collection[str], keyword: str | None = None
    ) -> None:
        """`flag` and `keyword` name the option that gave the pattern, as for `option`."""
        self.text, self._flag, self._keyword = text, flag, keyword
        hint = f"Use {', '.join(f'{{{name}}}' for name in fields)}, as in '{{index:07d}}'"
        try:
            pieces = list(Formatter().parse(text))
            self.fields = {name for _, name, _, _ in pieces if name is not None}
            if unknown := self.fields - set(fields):
                raise ValueError(f"it has no field {{{min(unknown)}}}")
            specs = [spec or "" for _, _, spec, _ in pieces]
            if any("{" in spec or sum(map(str.isdigit, spec)) > 4 for spec in specs):
                raise ValueError("a field's width is not a small number")
            text.format(**{name: 2**63 if name == "index" else name for name in fields}).encode()
        except (ValueError, OverflowError) as error:
            raise self._error(f"cannot use the pattern {text!r}: {error}", hint) from None

    def _error(self, cause: str, hint: str) -> UsageError:
        return UsageError(cause, place=option(self._flag, keyword=self._keyword), hint=hint)


def index_formatter(text: str, **fixed: str) -> Callable[[int], str]:
    """The pattern as a function of `index`. Usual ones go through ``%``, which is much faster."""
    if match := _ONE_INDEX.fullmatch(text):
        before, after = (part.format(**fixed).replace("%", "%%") for part in match.group(1, 3))
        return f"{before}%{match[2] or ''}d{after}".__mod__
    return partial(_format_index, text, fixed)


def _format_index(text: str, fixed: dict[str, str], index: int) -> str:
    return text.format(index=index, **fixed)


class FileNames(Pattern):
    """The names of one column's files: `{index}`, `{column}`, and `{stem}` of the row's key.

    A pattern with neither an index nor a stem `is_fixed`, and serves for a single file.
    """

    def __init__(
        self,
        text: str,
        column: str,
        keyword: str | None = None,
        stem: Callable[[str], str] = stem_of,
    ) -> None:
        super().__init__(text, "--name", ("index", "column", "stem"), keyword)
        self.column, self._stem = column, stem
        self.by_stem = "stem" in self.fields
        self.is_fixed = not self.fields & {"index", "stem"}
        if not is_plain_name(self._format(0, "stem")):
            hint = "Leave out slashes, control codes and a leading dot"
            raise self._error(f"the pattern {text!r} does not give plain file names", hint)

    def check_keys(self, has_keys: bool) -> None:
        if self.by_stem and not has_keys:
            hint = "Use {index}, or a source with keys, such as a folder of pictures"
            raise self._error("these rows have no keys to take a {stem} from", hint)

    def check_count(self, files: int) -> None:
        if self.is_fixed and files > 1:
            hint = "Put {index} or {stem} in it"
            raise self._error(f"the pattern {self.text!r} gives every file the same name", hint)

    def numbered_files(self, folder: Path, known: Container[object] = ()) -> Iterator[str]:
        """The paths in `folder` whose names some decimal index gives, apart from `known` ones."""
        if self.by_stem or self.is_fixed or not storage.is_dir(folder):
            return
        name_of = index_formatter(self.text, column=self.column)
        pairs = enumerate(zip(name_of(1), name_of(2 * 10**19), strict=False))
        start = next((at for at, (small, large) in pairs if small != large), 0)
        prefix = os.path.join(folder, "")
        for name in (name for name in storage.names(folder) if prefix + name not in known):
            if (digits := _DIGITS.match(name, start)) and name_of(int(digits[0])) == name:
                yield prefix + name

    def names(self, indices: Iterable[int], keys: Sequence[str] | None = None) -> list[str]:
        """A name for each index; `keys` are needed, one a file, where the pattern has a stem."""
        if self.is_fixed:
            indices = list(indices)
            self.check_count(len(set(indices)))
        if not self.by_stem:
            return list(map(index_formatter(self.text, column=self.column), indices))
        assert keys is not None
        names = list(map(self._format, indices, map(self._stem, keys)))
        for name, key in zip(names, keys, strict=True):
            if not is_plain_name(name):
                raise SchemaError(
                    f"the key {key!r} gives {name!r}, which is not a plain file name",
                    hint="Name the files by {index} instead",
                )
        return names

    def _format(self, index: int, stem: str) -> str:
        return self.text.format(index=index, column=self.column, stem=stem)
