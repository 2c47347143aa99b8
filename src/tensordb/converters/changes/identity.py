"""The fingerprints by which ``--resume`` finds an append or an edit in a dataset's history.

They hash every value and file. An ordinary job's fingerprint only samples its sources, so it could
mistake one week's rows for another's.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.converters.fingerprint import fingerprint_of
from tensordb.core.errors import TensorDBError, without_notes
from tensordb.engine.recipe import Recipe
from tensordb.io import storage
from tensordb.io.files import entries_below
from tensordb.io.globs import as_path, expand_pattern
from tensordb.io.phases import phase
from tensordb.steps.row_hashes import HASH, Compared, hashing

if TYPE_CHECKING:
    from tensordb.converters.job import Job


def append_fingerprint(recipe: Recipe) -> str:
    """Hash the sources' values and the steps. File names and formats do not count."""
    columns = None if recipe.steps else recipe.columns  # A step may need any.
    stored = Recipe(
        recipe.source, (), columns, recipe.rows, skipping=True, may_skip_all=True
    ).flow()
    hashes, values = hashing(stored.schema, list(map(Compared, stored.schema))), hashlib.sha256()
    with phase("hashing the new rows") as progress, without_notes():
        for batch in stored.batches(progress=progress):
            values.update(hashes(batch).columns[HASH.name].tobytes())
    chosen = _with_contents(recipe.steps, recipe.plugins), recipe.columns, recipe.seed
    return fingerprint_of([values.hexdigest(), stored.schema.to_json(), chosen])


def edit_fingerprint(job: Job) -> str:
    """Hash the edit, not the data. The steps are not bound, as they may not fit its result."""
    selection = asdict(replace(job.selection, steps=(), max_errors=None))
    classes = job.sources.classes and _content_hash(job.sources.classes)
    steps = _with_contents(job.selection.steps, job.plugins)
    return fingerprint_of([selection, steps, job.sources.schema, classes])


def _with_contents(steps: Sequence[str], plugins: Sequence[Path]) -> list[str]:
    """The steps with a hash in place of each file that they name, and a hash of each plugin."""
    if not steps:
        return []
    from tensordb.steps.language.file_names import with_files_moved

    code = (_content_hash(str(plugin)) for plugin in plugins)
    return [*with_files_moved(steps, _content_hash, plugins), *code]


def _content_hash(pattern: str) -> str:
    content, path = hashlib.sha256(), as_path(pattern)
    with suppress(OSError, TensorDBError), without_notes():  # Binding the step reports these.
        tops = [path] if storage.exists(path) else expand_pattern(pattern)
        for name, _ in sorted(entry for top in tops for entry in entries_below(top)):
            if storage.is_file(name):
                with storage.open_stream(Path(name)) as file:
                    for block in iter(partial(file.read, 1 << 20), b""):
                        content.update(block)
    return content.hexdigest()
