"""Whether new rows belong in a dataset, and how their labels are numbered there."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from operator import ne
from typing import TYPE_CHECKING

from tensordb.converters.changes.dataset import Existing
from tensordb.core.errors import SchemaError, located, notify
from tensordb.core.inference.widening import with_common_types
from tensordb.core.interop.logical_types import common_type
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import command, option
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.base.conform import conform
from tensordb.formats.base.labels import extended, renumbered
from tensordb.formats.base.views import Renamed
from tensordb.formats.registry import formats_of
from tensordb.formats.source import Source
from tensordb.sources.class_list import label_column
from tensordb.steps.base import Transform

if TYPE_CHECKING:
    from tensordb.converters.job import Job


def read_as_its_columns(job: Job, dataset: Existing) -> Recipe:
    """The job's rows. Where their types would be guessed, as in a CSV, the dataset gives them."""
    recipe = job.recipe
    guesses = all(format.guesses for format in formats_of(recipe.source))
    # Steps may change any column, and data that was given open cannot be opened again.
    if not guesses or recipe.steps or not job.sources.patterns:
        return recipe
    guessed, declared = recipe.source.schema, Schema(job.sources.schema)
    known = (c for c in dataset.source.schema.without(declared.names) if c.name in guessed)
    if not (others := [str(column) for column in known if column != guessed[column.name]]):
        return recipe
    return job.changed(sources=replace(job.sources, schema=(*job.sources.schema, *others))).recipe


def schema_after(dataset: Existing, recipe: Recipe) -> Schema:
    """The dataset's schema once it has the new rows. Only class names and categories are added."""
    old, new = dataset.source.schema, recipe.flow().schema
    with located(dataset.path):
        _check_names(old, new)
        if recipe.class_list is None and len(dataset.source):
            _check_labels_in_steps(old, recipe)
    listed_label = None if recipe.class_list is None else label_column(new)
    columns = []
    for column in old:
        with located(Location.of(dataset.path, column=column.name)):
            theirs = new[column.name]
            stored = theirs.replace(dtype=dataset.format.stored_dtype(theirs.dtype))
            _check_layout(column, stored, recipe)
            column = _with_classes(dataset, column, theirs, is_listed=theirs == listed_label)
            columns.append(column)
    # Plain values take the dataset's logical type, and categories are merged.
    typed = Schema(new[c.name] if new[c.name].logical or c.fields else c for c in columns)
    return with_common_types([Schema(columns), typed])


def fitted(new: Source, schema: Schema) -> Source:
    """The new rows in the columns of `schema`. A value that does not fit is an error when read."""
    source: Source = Renamed(new, {name: name for name in schema.names})
    for column in schema:
        if column.classes:
            source = renumbered(source, column)
    # A dtype that still differs is one that the format widens to the dataset's.
    if casts := [_cast_to(c) for c in schema if c.dtype != source.schema[c.name].dtype]:
        source = as_source(Recipe(source, casts).flow(), None)
    return conform(source, schema)


def _cast_to(column: Column) -> str:
    return f'{column.in_steps} |= cast("{column.dtype}")'


def _check_names(old: Schema, new: Schema) -> None:
    lacking, extra = old.without(new.names), new.without(old.names)
    if not (len(lacking) or len(extra)):
        return
    causes = [f"lack {listed(lacking)}"] if len(lacking) else []
    causes += [f"have {listed(extra)}, which it does not"] if len(extra) else []
    if len(lacking) and len(extra):
        step = f'rename({{"{extra.names[0]}": "{lacking.names[0]}"}})'
        hint = f"If only the names differ, add {option('-s', step)}"
    elif len(lacking):
        hint = "Add what is missing with a step, such as constant or lookup"
    else:
        hint = f"Leave that out with {option('-c')}, or first add it with {command('edit')}"
    raise SchemaError(f"the new rows {', and '.join(causes)}", hint=hint)


def _check_labels_in_steps(old: Schema, recipe: Recipe) -> None:
    """Labels are matched by name after the steps, which is too late for a step that uses them."""
    flow = recipe.flow()
    used: Set[str] = {column.name for column in flow.schema if not column.classes}
    for step in reversed(recipe.bound_steps):
        if isinstance(step, Transform) and (needed := step.needs(used)) is not None:
            used = needed
    for column in recipe.source.schema:
        if not column.classes or column.name not in used:
            continue
        ours = (old.get(column.name) or Column(column.name, "bytes")).classes or ()
        if not ours or any(map(ne, ours, column.classes)):
            raise SchemaError(
                f"a step uses the numbers of {column.place}, which count the classes of the new "
                f"rows ({listed(column.classes, 5)}), and may not be the dataset's",
                hint=f"Give every job the same list of names, with {option('--classes', 'FILE')}",
            )


def _check_layout(old: Column, new: Column, recipe: Recipe) -> None:
    sizes = zip(old.shape, new.shape, strict=False)
    are_labels = old.classes and new.classes  # They are renumbered, whatever their dtype.
    if (old.dtype != new.dtype and not are_labels) or old.fields != new.fields:
        hint = f"Convert the new rows with {option('-s', _cast_to(old))}"
        if any(format.guesses for format in formats_of(recipe.source)):
            hint = f"Read the new rows as that, with {option('--schema', str(old))}"
    elif len(old.shape) != len(new.shape) or any(VARIES not in p and p[0] != p[1] for p in sizes):
        hint = (
            "Give the new rows its shape with a step such as resize or pad, "
            f"or write both to a new dataset with {command('convert')}"
        )
    elif old.logical and new.logical and not common_type(old.logical, new.logical):
        raise SchemaError(
            f"it is {old.logical} here, and {new.logical} in the new rows",
            hint="Save the new rows with the same type",
        )
    else:
        return
    raise SchemaError(f"it is {old.layout} here, and {new.layout} in the new rows", hint=hint)


def _with_classes(dataset: Existing, old: Column, new: Column, is_listed: bool) -> Column:
    if old.classes and new.classes:
        classes = extended(old.classes, [new.classes])
        if len(classes) - 1 > old.largest_label:
            raise SchemaError(
                f"{old.dtype} cannot count {pluralize(len(classes), 'class', 'classes')}",
                hint=f"First give it a wider dtype, with {command('edit')} and the cast step",
            )
        if added := classes[len(old.classes) :]:
            notify(f"{dataset.path}: {old.place} gains classes, which come last: {listed(added)}")
        return old.replace(classes=classes)
    if old.classes:
        raise SchemaError(
            "it has class names, and the new rows have only numbers",
            hint=f"If those count its classes, add {option('--classes', str(dataset.path))}. "
            "Otherwise give that option a file of their names",
        )
    if new.classes and len(dataset.source) and not is_listed:
        raise SchemaError(
            "the new rows have class names, and it has only numbers",
            hint=f"Say which names its numbers count with {option('--classes', 'FILE')}",
        )
    if new.classes and len(dataset.source):
        notify(
            f"{dataset.path} stores no class names, so its labels are taken to count the given ones"
        )
    return old.replace(classes=new.classes)
