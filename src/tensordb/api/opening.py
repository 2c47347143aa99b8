"""`tensordb.open`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordb.api.dataset import Dataset
from tensordb.converters.job import (
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    SourceArgument,
    Texts,
    job_from,
)


def open(
    source: SourceArgument | Dataset,
    columns: Texts | None = None,
    *,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int | None = None,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    **options: Any,
) -> Dataset:
    """Open a dataset in any format, to read its rows by number.

    Rows are read when they are asked for. Opening reads all the data only to count the rows of a
    text or TFRecord file, or when steps or ``on_error="skip"`` drop or add rows.

    Args:
        source: A path or a glob; a list of those, whose rows are concatenated; a dict of
            column names to paths, whose columns are joined; or a `Dataset`.
        columns: The columns to keep, in this order. By default, all.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write({"x": [0.5, 1.5, 2.5], "label": [0, 1, 0]}, "data_lmdb")
        >>> dataset = tensordb.open("data_lmdb", steps=["where(label == 0)"])
        >>> len(dataset), float(dataset[1]["x"])
        (2, 2.5)
    """
    # Absolute, so that the dataset survives a change of folder, here or in a worker.
    recipe = job_from(source, locals()).absolute().recipe
    return Dataset.of(recipe, source if isinstance(source, Dataset) else None)
