"""The generated parts of the manual. Run this module (`make docs`) to rewrite them.

They are the command reference, the Python API page, and the output that the examples show.
"""

import ast
import inspect
import os
import re
import tempfile
import textwrap
from functools import cache, cached_property

import click

import tensordb
from tensordb.cli.command import SHARED_HEADINGS
from tensordb.cli.main import COMMANDS, group
from tests.examples import manual
from tests.support import ROOT

MARK = "<!-- `make docs` writes the rest of this page. -->\n"


def table(header, rows):
    """A Markdown table, without the columns that are empty."""
    filled = [at for at in range(len(header)) if any(row[at] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    cells = ([line[at].replace("|", "\\|") for at in filled] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def fenced(language, text):
    return f"```{language}\n{textwrap.dedent(text).strip()}\n```"


def prose(text):
    """Turn help or a docstring into Markdown, in which a bare ``<column>`` would be a tag."""
    parts = text.replace("``", "`").split("`")
    parts[::2] = [re.sub(r"([<*])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


# The command reference


def context_of(name):
    parent = click.Context(
        group, info_name="tensordb", terminal_width=100, **group.context_settings
    )
    return click.Context(group.get_command(parent, name), parent, name)


def help_of(name):
    context = context_of(name)
    return context.command.get_help(context)


def options_of(name):
    """Each heading of a command's help, with a (flags, help) pair for each option under it."""
    context = context_of(name)
    return {
        heading: [record for param in params if (record := param.get_help_record(context))]
        for heading, params in context.command.option_groups(context).items()
    }


def shared_options():
    found = {heading: [] for heading in SHARED_HEADINGS}
    for name in COMMANDS:
        for heading, records in options_of(name).items():
            if heading != "Options":
                known = found.setdefault(heading, [])
                known += [record for record in records if record not in known]
    return found


def option_table(records):
    def meaning(text):
        return prose(re.sub(r"\[x>=(\d+)\]", r"[at least \1]", " ".join(text.split())))

    return table(["Option", "Meaning"], [[f"`{flags}`", meaning(text)] for flags, text in records])


def anchor(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def long_flags(records):
    return ", ".join(f"`{re.search(r'--[a-z-]+', flags)[0]}`" for flags, _ in records)


def command_section(name, shared):
    context, options = context_of(name), options_of(name)
    command = context.command
    yield f"### {name}"
    yield fenced("text", " ".join(["tensordb", name, *command.collect_usage_pieces(context)]))
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        # Click's mark for a paragraph whose lines are to stay as they are.
        yield fenced("text", paragraph[2:]) if paragraph.startswith("\b") else prose(paragraph)
    if own := options.pop("Options", None):
        yield option_table(own)
    taken = []
    for heading, records in options.items():
        others = [record for record in shared[heading] if record not in records]
        link = f"[{heading}](#{anchor(heading)})"
        if not others:
            taken.append(link)
        elif len(others) < len(records):
            taken.append(f"{link} (except {long_flags(others)})")
        else:
            taken.append(f"{link} (only {long_flags(records)})")
    yield f"Shared options: {'; '.join(taken)}."
    yield fenced("sh", command.epilog.partition("Example:\n")[2])


def command_reference():
    shared = shared_options()
    yield "## Shared options"
    for heading, records in shared.items():
        yield f"### {heading}"
        yield option_table(records)
    yield "## The commands"
    for name in COMMANDS:
        yield from command_section(name, shared)


# The Python API

JOB_METHODS = ("with_output", "run", "save", "load", "to_text", "from_text")
INTERNAL = {
    "Batch": {"of", "recast", "place_of", "set_cell", "origin"},
    "Column": {"place", "in_steps", "largest_label"},
    "Dataset": {"of", "source", "continued_by"},
    "Pipeline": {"recipe"},
    "Schema": {"expand", "layouts"},
    "TensorDBError": {"from_error", "at", "or_skip", "place"},
    "RowLosses": {"add", "lines", "notify"},
    "Verification": {"add", "describe_declined"},
    "Damage": {"of"},
}
"""Members that only tensordb itself has a use for."""


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("tensordb.")


def classes_in(annotation, module):
    """Our classes that an annotation names. It is not evaluated, as it may name a lazy import."""
    for dotted in re.findall(r"[A-Za-z_][\w.]*", str(annotation)):
        value = module
        for part in dotted.split("."):
            value = getattr(value, part, None)
        if is_ours(value):
            yield value


@cache
def declared_attributes(owner):
    """The attributes that a class's body or its ``__init__`` and ``_open`` set, from its source."""
    body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].body
    setters = [node for node in body if getattr(node, "name", "") in ("__init__", "_open")]
    found = {}
    for nodes, prefix in [(body, ""), *((setter.body, "self.") for setter in setters)]:
        for node, following in zip(nodes, [*nodes[1:], None], strict=True):
            if isinstance(node, ast.AnnAssign):
                targets, annotation = [node.target], ast.unparse(node.annotation)
            elif isinstance(node, ast.Assign) and prefix:
                targets, annotation = getattr(node.targets[0], "elts", node.targets), ""
            else:
                continue
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            doc = following.value.value if is_text else ""
            for target in map(ast.unparse, targets):
                name = target.removeprefix(prefix)
                if target.startswith(prefix) and name.isidentifier():
                    found.setdefault(name, (annotation, doc, inspect.getmodule(owner)))
    return found


def members(owner):
    """A class's public attributes, as (annotation, docstring, module), and its public methods."""
    attributes, methods = {}, {}
    for base in filter(is_ours, reversed(owner.__mro__)):
        attributes = declared_attributes(base) | attributes
        for name, value in vars(base).items():
            if isinstance(value, property | cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                returned = getter.__annotations__.get("return", "")
                attributes[name] = returned, getter.__doc__ or "", inspect.getmodule(base)
            elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
                methods[name] = getattr(owner, name)
    if owner is tensordb.Job:
        return {}, {name: methods[name] for name in JOB_METHODS}
    hidden = INTERNAL.get(owner.__name__, ())
    return tuple(
        {name: value for name, value in found.items() if name[0] != "_" and name not in hidden}
        for found in (attributes, methods)
    )


def result_classes(public):
    """The classes that the public names return, and those in their attributes."""
    found = list(public)
    for value in found:
        attributes, methods = members(value) if inspect.isclass(value) else ({}, {"": value})
        annotations = [(annotation, module) for annotation, _, module in attributes.values()]
        for function in methods.values():
            annotations.append(
                (function.__annotations__.get("return"), inspect.getmodule(function))
            )
        for annotation, module in annotations:
            found += [c for c in dict.fromkeys(classes_in(annotation, module)) if c not in found]
    return sorted(found[len(public) :], key=lambda owner: owner.__name__)


def type_name(annotation):
    """Leave out the internal module in front of a class."""
    return re.sub(r"\b(?!np\.)[a-z_]+\.(?=[A-Z])", "", str(annotation))


def signature(name, function):
    """The call with its defaults. The types of arguments are left to their descriptions."""
    found = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in found.parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(inspect.Signature(parameters)).replace("'", '"')
    if not inspect.isclass(function) and found.return_annotation not in (found.empty, "Any"):
        text += f" -> {type_name(found.return_annotation)}"
    return fenced("py", textwrap.fill(text, 100, subsequent_indent="    "))


def docstring(value):
    """The paragraphs of a docstring, with ``Args:`` as a table and examples as code."""
    text = inspect.cleandoc(value.__doc__ or "")
    if text.startswith(f"{value.__name__}("):  # What a dataclass or a named tuple has by default.
        return
    for paragraph in filter(None, re.split(r"\n\n(?=\S)", text)):
        title, _, rest = paragraph.partition("\n")
        rest = textwrap.dedent(rest)
        if title in ("Args:", "Attributes:", "Raises:"):
            entries = (entry.partition(": ") for entry in re.split(r"\n(?=\S)", rest))
            rows = [[f"`{name}`", prose(" ".join(text.split()))] for name, _, text in entries]
            first = {"Args:": "Argument", "Attributes:": "Attribute", "Raises:": "Raises"}[title]
            yield table([first, "Meaning"], rows)
        elif title.startswith(">>>"):
            yield fenced("pycon", paragraph)
        elif title in ("Example:", "Examples:"):
            yield fenced("pycon", rest)
        elif title in ("Returns:", "Yields:"):
            yield f"**{title}** {prose(rest)}"
        else:
            yield prose(paragraph)


def class_section(owner, is_exported):
    name = owner.__name__
    yield f"### {name}"
    if is_exported and owner is not tensordb.Dataset and not issubclass(owner, Exception):
        yield signature(f"tensordb.{name}", owner)
    yield from docstring(owner)
    attributes, methods = members(owner)
    rows = [
        [f"`{key}`", annotation and f"`{type_name(annotation)}`", prose(" ".join(doc.split()))]
        for key, (annotation, doc, _) in attributes.items()
    ]
    if rows:
        yield table(["Attribute", "Type", "Meaning"], rows)
    for key, method in methods.items():
        yield f"#### {name}.{key}"
        yield signature(f"{name}.{key}", method)
        yield from docstring(method)


def api_reference():
    public = [getattr(tensordb, name) for name in tensordb.__all__]
    functions = list(filter(inspect.isfunction, public))
    classes, results = list(filter(inspect.isclass, public)), result_classes(public)
    contents = {"Functions": functions, "Classes": classes, "Results": results}
    yield "\n".join(
        f"- **{title}:** " + ", ".join(f"[{v.__name__}](#{anchor(v.__name__)})" for v in values)
        for title, values in contents.items()
    )
    yield "## Functions"
    for function in functions:
        yield f"### {function.__name__}"
        yield signature(f"tensordb.{function.__name__}", function)
        yield from docstring(function)
    yield "## Classes"
    for owner in classes:
        yield from class_section(owner, is_exported=True)
    yield "## Results"
    yield "The functions and methods above return these. You do not create them yourself."
    for owner in results:
        yield from class_section(owner, is_exported=False)


GENERATED = {"docs/commands.md": command_reference, "docs/api.md": api_reference}


def generated(name):
    introduction = (ROOT / name).read_text("utf-8").partition(MARK)[0]
    return introduction + MARK + "".join(f"\n{block}\n" for block in GENERATED[name]())


def main():
    for name in GENERATED:
        (ROOT / name).write_text(generated(name), "utf-8")
    os.umask(0o022)  # As in the tests. Under 002, every export would have a note.
    for name in manual.PAGES:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            (ROOT / name).write_text(manual.run(name)[0], "utf-8")
            os.chdir(ROOT)


if __name__ == "__main__":
    main()
