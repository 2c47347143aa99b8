from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command
from tensordb.core.text import listed, pluralize, shortened, size_text

if TYPE_CHECKING:
    from tensordb.formats.base.models import Model
    from tensordb.formats.history import JobEntry
    from tensordb.reports.overview import Overview

_SHOWN_JOBS = 10
_SHOWN_STEPS = 3
_LONGEST_LINE = 80


@tensordb_command(
    "inspect", "tensordb inspect train_lmdb\ntensordb inspect resnet.onnx", reads=True
)
@options.sources
@options.reading
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Show a dataset's rows, columns and history, or a model's inputs and outputs.

    For most formats this reads headers and at most a few rows. Text and TFRecord files are read to
    the end, to count their rows. A model is an ONNX or MindIR file, whose weights are not read.
    """
    from tensordb.converters.job import job_from
    from tensordb.reports.overview import model_named, overview

    job = job_from(flags["patterns"], flags)
    if model := model_named(job):
        if as_json:
            console.say_json(model.to_json())
        else:
            console.say(_model(model))
        return
    recipe = job.recipe
    found = overview(recipe)
    console.tell_losses(recipe.losses_of_counting())
    if as_json:
        console.say_json(found.to_json())
    else:
        title = console.title(flags["patterns"])
        console.say(f"{title}\n{_facts(found)}\n\n{_columns(found)}")
        if found.history:
            console.say(f"\n{_history(found.history)}")


def _model(model: Model) -> str:
    facts = [("format", model.format), ("size", size_text(model.bytes))]
    lines = []
    for side, tensors in (("input", model.inputs), ("output", model.outputs)):
        lines += [("", "", ""), (side, "dtype", "shape")]
        lines += [
            (t.name, t.dtype, "unknown" if t.shape is None else str(list(t.shape))) for t in tensors
        ]
    title = console.title([str(model.path)])
    return f"{title}\n{console.table(facts, '  ')}\n{console.table(lines, '  ')}"


def _facts(found: Overview) -> str:
    # Classes are shown beside their column, since steps may drop them.
    details = {key: value for key, value in found.details.items() if key != "classes"}
    facts = [
        ("format", found.format),
        ("rows", "endless" if found.rows is None else f"{found.rows:,}"),
        ("size", size_text(found.bytes)),
        ("files", f"{found.files:,}"),
        *((key.replace("_", " "), _plain(value)) for key, value in details.items()),
    ]
    return console.table(facts, "  ")


def _plain(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return listed(value, 6) or "none"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _classes(names: tuple[str, ...]) -> str:
    return f"{pluralize(len(names), 'class', 'classes')}: {listed(names, 10)}"


def _columns(found: Overview) -> str:
    lines = [("column", "dtype", "shape", "")]
    for column in found.schema:
        first = found.first_shapes.get(column.name)
        remarks = [
            f"row 0 is {first}" if first else "",
            "optional" if column.optional else "",
            "" if column.fields is None else f"of {column.fields}",
            str(column.logical or ""),
            "" if column.classes is None else _classes(column.classes),
        ]
        shape = str(list(column.shape)) if column.shape else "scalar"
        lines.append((column.name, column.dtype, shape, ", ".join(filter(None, remarks))))
    return console.table(lines, "  ")


def _history(history: list[JobEntry]) -> str:
    """The latest jobs, numbered from the first that the dataset ever had."""
    lines, number = [("history", "")], sum(1 + job.get("cut", {}).get("jobs", 0) for job in history)
    for job in history[: -_SHOWN_JOBS - 1 : -1]:
        first, *others = (shortened(text, _LONGEST_LINE) for text in _job(job))
        lines[1:1] = [(f"{number} {job['action'][:20]}", first), *(("", text) for text in others)]
        number -= 1 + job.get("cut", {}).get("jobs", 0)
    if earlier := len(history[:-_SHOWN_JOBS]):
        lines[0] = "history", f"--json also lists {pluralize(earlier, 'earlier job')}"
    return console.table(lines, "  ")


def _job(job: JobEntry) -> list[str]:
    sources, steps, cut = job["sources"], job["steps"], job.get("cut", {})
    named = [f"{source['name']} ({pluralize(source['rows'], 'row')})" for source in sources[:1]]
    if more := len(sources[1:]) + cut.get("sources", 0):
        named.append(pluralize(more, "more source"))
    lines = [" and ".join(named), *steps[:_SHOWN_STEPS]]
    if more := len(steps[_SHOWN_STEPS:]) + cut.get("steps", 0):
        lines.append(f"and {pluralize(more, 'more step')}")
    return lines
