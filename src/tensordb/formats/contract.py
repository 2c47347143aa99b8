"""`Format`: everything that the rest of tensordb knows about a format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tensordb.core.options import Options
from tensordb.io import storage

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Format(ABC):
    """One way of storing rows.

    A format needs a `name`, `detect` and `open`, and `sink` if it can be written. All else has a
    default that suits a format of one file. Every format's module is imported to recognise a path,
    so it should import its reader and writer only inside the methods that need them.
    """

    name: ClassVar[str]
    """What ``--from`` and ``--to`` call it, in lower case."""
    title: ClassVar[str] = ""
    """What people call it, if that is not its name."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of an output's name that choose this format."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Other names, each with the dialect that it stands for."""
    has_dialects: ClassVar[bool] = False
    """Whether ``NAME:DIALECT`` is accepted. The format checks the dialect itself."""
    read_options: ClassVar[type[Options]] = Options
    write_options: ClassVar[type[Options]] = Options

    # ---- Reading

    guesses: ClassVar[bool] = False
    """Whether the schema is guessed from the values, so that files of one dataset may differ."""
    main_column: ClassVar[str | None] = None
    """The column that ``NAME=PATH`` takes when there are several."""
    sorts_classes: ClassVar[bool] = False
    """Whether classes are numbered in the order of their names, rather than as stored."""
    reads_files: ClassVar[bool] = True
    """If not, `open` gets the SOURCE argument as it is, and nothing is looked for on the disk."""
    is_repeatable: ClassVar[bool] = True
    """Whether a later run can get the same rows again, which resuming a job depends on."""

    @abstractmethod
    def detect(self, probe: Probe) -> bool:
        """Whether a file or folder is in this format, even if damaged: `open` reports damage."""

    @abstractmethod
    def open(self, path: Path, options: ReadOptions) -> Source:
        """The dataset at `path`. With ``--from``, that may be one that `detect` would refuse."""

    def open_files(
        self, paths: Sequence[Path], options: ReadOptions, guessed: bool
    ) -> Sequence[Source]:
        """Where a file is one row: the rows of all these files. Empty to open each on its own.

        `guessed` says that the format was detected from a few of the files, and not named.
        """
        return ()

    def open_parts(self, folder: Probe, options: ReadOptions) -> Sequence[Source]:
        """The files of a folder that they make one dataset of, in order. Empty for other folders.

        It is asked only of a folder that the user names and that no format detects.
        """
        return ()

    def names_rows(self, probe: Probe) -> bool:
        """Whether a file is its own where rows are wanted by name, as for a truth or a lookup.

        Such a file may otherwise be in no format, or pass for another text format.
        """
        return False

    def align(self, sources: Sequence[Source]) -> None:  # noqa: B027
        """Make several of its sources agree before their rows are concatenated."""

    # ---- Finding its datasets among other files

    in_sets: ClassVar[bool] = False
    """Whether any one file stands for a set of them, which then counts once."""
    has_manifest: ClassVar[bool] = False
    """Whether its folders hold a ``tensordb.json``. No other format is tried on such a folder."""
    is_text: ClassVar[bool] = False
    """Whether a note or a settings file may pass for it, unless its suffix says otherwise."""
    named_only: ClassVar[bool] = False
    """Whether a folder's entry is tried only if it has one of the `suffixes`, and only if the
    folder holds no other dataset."""
    holds_results: ClassVar[bool] = False
    """Whether a folder of a model's result files passes for one of its datasets."""
    beside_data: ClassVar[Literal["data", "metadata", "figure"]] = "data"
    """What one of its files is likely to be, in a folder that holds other data too."""
    empty_file: ClassVar[Literal["damage", "shard", "dataset"]] = "damage"
    """What a file with no content is. A ``shard`` is valid only beside shards that have some."""
    companion_endings: ClassVar[tuple[str, ...]] = ()
    """How the names end of files that only serve another file, such as an index or a lock."""

    def main_file(self, companion: Path) -> Path | None:
        """The file that one with a `companion_endings` name serves, or None if it serves none."""
        return None

    def find(self, path: Path) -> Path | None:
        """The file that a dataset called `path` starts with, when nothing has that name."""
        return None

    def check_folder(self, folder: Probe) -> None:  # noqa: B027
        """Raise if a folder that no format detects holds the remains of one of its datasets."""

    # ---- Writing

    dtypes: ClassVar[tuple[str, ...] | None] = None
    """The dtypes that it can hold. Others are refused before `sink` is called; None allows all."""
    gzips: ClassVar[bool] = False
    """Whether an output whose name ends in ``.gz`` is compressed. For more, set `compressions`."""
    hidden_columns: ClassVar[tuple[str, ...]] = ()
    """Columns that its sink receives, if the rows have them, even when the user leaves them out."""
    writes_buckets: ClassVar[bool] = False
    """Whether its sink wants the rows sorted by bucket when there is a ``bucket`` step."""

    def sink(self, path: Path, spec: OutputSpec, options: Any) -> Sink:
        """The sink for an output. `options` is an instance of `write_options`."""
        raise NotImplementedError

    def completed_spec(self, spec: OutputSpec, options: Any) -> OutputSpec:
        """Called once for a job, before `sink`, to read the files that `options` name.

        It may fill in `OutputSpec.settings`, and change dtypes that `Sink.encode` then converts to.
        """
        return spec

    @property
    def compressions(self) -> tuple[str, ...]:
        """The endings of an output's name that make its sink compress it."""
        return (".gz",) if self.gzips else ()

    @property
    def is_writable(self) -> bool:
        return type(self).sink is not Format.sink

    def needs_row_count(self, options: Any) -> bool:
        """Whether the sink needs `OutputSpec.rows` even where counting takes an extra pass."""
        return False

    def check_distributable(self, path: Path, options: Any) -> None:  # noqa: B027
        """Raise if this output cannot be written with ``--cluster`` or ``--part``."""

    def owned_files(self, path: Path) -> Iterable[str | Path]:
        """The files of one complete dataset at `path`, which ``--overwrite`` may delete.

        `path` is a file that it detects, or any folder.
        """
        return () if storage.is_dir(path) else [path]

    def files_in_use(self, path: Path) -> Iterable[Path]:
        """Its files at `path` that another program is writing to, and that must not be replaced."""
        return ()

    # ---- Appending and editing

    def keeps_history(self, dialect: str | None) -> bool:
        """Whether its outputs store `OutputSpec.history`, which appending and editing rest on."""
        return False

    def stored_dtype(self, dtype: str) -> str:
        """What a column of this dtype is read back as, in a format that widens some."""
        return dtype

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        """The output that is called `path`, or that the shard `path` is of, if tensordb wrote it.

        None for anything else. It raises if the output is damaged, or if another program has added
        something that writing it again would lose.
        """
        return None

    # ---- Verifying

    file_per_column: ClassVar[bool] = False
    """Whether each column of a row has its own file, so that one row may have several errors."""
    audits_pictures: ClassVar[bool] = False
    """Whether `Source.audit` decodes every picture, so that `verify` need not."""
    one_shard_options: ClassVar[Mapping[str, Any]] = {}
    """The `read_options` with which one of its `shards` opens without the others."""

    def shards(self, path: Path) -> list[Path]:
        """The shards of a dataset that does not open, going by their names."""
        return []

    def repair(self, source: Source) -> list[Path] | None:
        """For ``--repair-index``: the files that it rewrote, or None if it has no index."""
        return None
