"""Rules on the source that the import contracts in pyproject.toml cannot express."""

import ast
import re

from tensordb.formats.registry import file_formats
from tests.support import ROOT

PACKAGE = ROOT / "src/tensordb"
TREES = {
    file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_text())
    for file in sorted(PACKAGE.rglob("*.py"))
}
FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]+|-[bcjos])(?![\w-])")


def texts(node):
    """The strings in the code, less docstrings and what is passed to the wording functions."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("option", "worded"):
        children.remove(node.args[0])
    if isinstance(node, ast.ClassDef) and "Options" in node.name:
        return  # Its help texts are shown by the command line alone.
    for child in children:
        yield from texts(child)


def test_the_library_writes_no_flag_into_a_message():
    """A string that is nothing but a flag is on its way to `option`, unless it is a `place`."""
    found = []
    for name, tree in TREES.items():
        if name.startswith("cli/") or name == "core/wording.py":
            continue
        places = [
            n.value for n in ast.walk(tree) if isinstance(n, ast.keyword) and n.arg == "place"
        ]
        for text in texts(tree):
            is_bare = FLAG.fullmatch(text.value) and text not in places
            if FLAG.search(text.value) and not is_bare:
                found.append(f"{name}:{text.lineno}")
    assert found == []


def test_no_code_outside_a_format_compares_with_its_name():
    names = {format.name for format in file_formats(with_plugins=False)}
    found = []
    for file, tree in TREES.items():
        if file.startswith("formats/") and file.split("/")[1] in names:
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Compare) and re.search(r"\.(format|name)\b", ast.unparse(node)):
                values = (n.value for n in ast.walk(node) if isinstance(n, ast.Constant))
                found += [f"{file}:{node.lineno}"] if names.intersection(values) else []
    assert found == []


def test_package_files_hold_no_logic():
    definitions = (ast.FunctionDef, ast.ClassDef, ast.For, ast.While, ast.Call)
    packages = {name: tree for name, tree in TREES.items() if name.endswith("__init__.py")}
    with_logic = [
        name
        for name, tree in packages.items()
        if any(isinstance(n, definitions) for n in ast.walk(tree))
    ]
    assert with_logic == []


def test_no_folder_but_the_command_line_has_many_modules():
    counts = {
        folder.parent: len(list(folder.parent.glob("*.py"))) - 1
        for folder in PACKAGE.rglob("__init__.py")
    }
    assert [folder.name for folder, count in counts.items() if count > 20] in ([], ["cli"])
