"""Runs the examples on a page of the manual, from top to bottom, in the current folder.

A ``console`` block has commands after ``$ ``, each followed by what it prints. A command must exit
with 0 unless the next one is ``echo $?``. An ``sh`` block has commands whose output is not shown. A
``python`` block prints nothing, or what a ``text`` block right after it shows.

A comment on the line above a block changes that: ``<!-- file: NAME -->`` saves the block as a file,
``<!-- not run: REASON -->`` skips it, and ``<!-- needs a framework -->`` leaves it to the interop
suite.
"""

import io
import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from tensordb.cli.main import group
from tests.model_files import classifier
from tests.support import COMMAND, ROOT

_BLOCK = re.compile(
    r"(?:^<!-- (?P<mark>[^\n]*) -->\n)?^```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<printed>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
_LINE = r"((?:.*\\\n)*.+)\n"
_PRELUDE = f'tensordb() {{ {shlex.join(COMMAND)} "$@"; }}\n'
_PRELUDE += f'python() {{ {shlex.quote(COMMAND[0])} "$@"; }}\n'


def save_pictures(folder, names, mode="RGB"):
    random = np.random.default_rng(0)
    for number, name in enumerate(names):
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        coarse.resize((80 + 8 * number, 60), Image.NEAREST).convert(mode).save(path)


def photos():
    names = [f"{kind}/{kind}{n}.jpg" for kind in ("cat", "dog") for n in range(1, 11)]
    save_pictures("photos", names)


def photos_and_masks():
    photos()
    save_pictures("more_photos", ["dog/dog11.jpg", "fox/fox1.jpg"])
    save_pictures("val_photos", ["dog/dog12.jpg"])
    save_pictures("img", ["a_img.jpg", "b_img.jpg"])
    save_pictures("gt", ["a_gt.png", "b_gt.png"], "L")


def weekly_photos():
    """The photos of three weeks, with a copy in the wrong class and one that is in two sets."""
    first = [
        f"week1/{kind}/farm{n % 5}_{kind}{n}.png" for kind in ("cat", "dog") for n in range(10)
    ]
    second = [
        f"week2/{kind}/farm{n}_{kind}{n}.png" for kind in ("dog", "fox") for n in range(5, 10)
    ]
    save_pictures(".", [*first, *second, "test/cat/a.png", "test/dog/b.png", "test/fox/c.png"])
    shutil.copy("week1/cat/farm3_cat3.png", "week2/dog/farm3_again.png")
    shutil.copy("week2/fox/farm7_fox7.png", "test/fox/d.png")


def arrays():
    photos()
    np.save("x.npy", np.zeros((100, 3, 8, 8), np.float32))
    np.save("y.npy", np.arange(100, dtype=np.int64) % 10)


def photos_and_model():
    save_pictures("photos", [f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(10)])
    classifier("model.onnx")
    Path("preprocessor_config.json").write_text('{"size": 32}')


def examples_folder():
    shutil.copytree(ROOT / "examples/llnet", "examples/llnet")


PAGES = {
    "README.md": examples_folder,
    "docs/tutorial.md": None,
    "docs/pack-pictures.md": photos_and_masks,
    "docs/convert.md": arrays,
    "docs/check-a-model.md": photos_and_model,
    "docs/prepare-inputs.md": photos,
    "docs/score-results.md": photos,
    "docs/check-a-dataset.md": photos,
    "docs/maintain-a-dataset.md": weekly_photos,
    "docs/train-from-python.md": photos,
    "docs/python.md": None,
    "docs/run-jobs.md": None,
    "docs/steps.md": photos,
}
"""The pages that run, each with what makes the data that it takes to be the reader's own."""


def comparable(text):
    """Mask times and total sizes, which depend on the machine and on compression libraries."""
    return re.sub(r"[\d.]+ (s|B|kB|MB)\b", "…", text)


def execute(command):
    """Return a command's exit status, and its stdout and stderr together."""
    words = shlex.split(command.replace("\\\n", " "), comments=True)
    if words[0] == "tensordb" and not {">", "|", "&&"} & set(words):
        # Starting Python anew for each command would take most of the time.
        output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with redirect_stdout(output), redirect_stderr(output):
            try:
                group(words[1:], prog_name="tensordb")
            except SystemExit as stop:
                return stop.code, output.buffer.getvalue().decode()
    ran = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", _PRELUDE + command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    return ran.returncode, ran.stdout


def session(commands):
    """Run commands, and return them with their real output as in a ``console`` block."""
    transcript, status = "", 0
    for command, following in zip(commands, [*commands[1:], ""], strict=True):
        if command == "echo $?":
            output = f"{status}\n"
        else:
            status, output = execute(command)
            assert status == 0 or following == "echo $?", f"{command}\n{output}"
        transcript += f"$ {command}\n{output}"
    return transcript


def run(name, frameworks=False):
    """Return the page with the real output of its examples, and the Python names they define."""
    names = {"__name__": "__main__"}

    def run_block(block):
        mark, language, code = block["mark"] or "", block["language"], block["code"]
        if mark.startswith("not run: ") or (mark == "needs a framework" and not frameworks):
            pass
        elif mark.startswith("file: "):
            Path(mark.removeprefix("file: ")).write_text(code, "utf-8")
        elif language == "sh":
            session(re.findall(_LINE, code))
        elif language == "console":
            return replaced(block, "code", session(re.findall(rf"(?m)^\$ {_LINE}", code)))
        elif language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            if block["printed"] is not None:
                return replaced(block, "printed", printed.getvalue())
            assert not printed.getvalue(), f"the page does not show what this prints:\n{code}"
        return block[0]

    if PAGES.get(name):
        PAGES[name]()
    return _BLOCK.sub(run_block, (ROOT / name).read_text("utf-8")), names


def replaced(block, group, text):
    if comparable(text) == comparable(block[group]):
        return block[0]
    start, end = block.span(group)
    return block.string[block.start() : start] + text + block.string[end : block.end()]
