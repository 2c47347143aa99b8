"""Whether new rows belong in a dataset, and how their labels are numbered there."""

from __future__ import annotations

from tensordb.converters.changes.dataset import Existing
from tensordb.core.errors import SchemaError, located, notify
from tensordb.core.inference.widening import with_common_types
from tensordb.core.interop.logical_types import common_type
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import command, option
from tensordb.formats.base.conform import conform
from tensordb.formats.base.labels import extended, renumbered
from tensordb.formats.base.views import Renamed
from tensordb.formats.source import Source
from tensordb.sources.class_list import label_column


def schema_after(dataset: Existing, new: Schema, has_class_list: bool) -> Schema:
    """The dataset's schema once it has the new rows. Only class names and categories are added."""
    old = dataset.source.schema
    with located(dataset.path):
        _check_names(old, new)
    listed_label = label_column(new) if has_class_list else None
    columns = []
    for column in old:
        with located(Location.of(dataset.path, column=column.name)):
            theirs = new[column.name]
            _check_layout(column, theirs)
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
    return conform(source, schema)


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


def _check_layout(old: Column, new: Column) -> None:
    sizes = zip(old.shape, new.shape, strict=False)
    are_labels = old.classes and new.classes  # They are renumbered, whatever their dtype.
    if (old.dtype != new.dtype and not are_labels) or old.fields != new.fields:
        step = f'{old.in_steps} |= cast("{old.dtype}")'
        hint = f"Convert the new rows with {option('-s', step)}"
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
