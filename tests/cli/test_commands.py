import base64
import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.evaluation.runners import leave_results
from tests.support import COMMAND


@pytest.fixture(autouse=True)
def db(here):
    x = np.arange(40, dtype=np.float32).reshape(2, 4, 5)
    x[1, 0, :3] = [np.nan, np.inf, -np.inf]
    tensordb.write(
        {"x": x, "ids": [[1], [2, 3]], "name": ["é\x1b", None], "b": [b"\0\xff", b""]}, "db", "lmdb"
    )


def test_sample_classic(cli):
    report = json.loads(cli.ok("sample", "classic", "-o", "classic", "--json").out)
    assert {"rows", "files", "bytes", "seconds"} <= report.keys()
    assert (report["rows"], report["bytes"]) == (1024, os.path.getsize("classic/data.mdb"))
    batch = tensordb.open("classic").load()
    assert str(batch.schema) == "image=float32[3,64,32], label=int64"
    assert batch["label"].tolist() == [n % 10 for n in range(1024)]
    assert batch["image"][5].tobytes() != tensordb.sample("classic", seed=1)[5]["image"].tobytes()


def test_inspect(cli):
    assert cli.ok("inspect", "db").out.split("\n\n", 1)[1] == (
        "  column  dtype    shape\n"
        "  x       float32  [4, 5]\n"
        "  ids     int64    [-1]    row 0 is [1]\n"
        "  name    string   scalar  optional\n"
        "  b       bytes    scalar\n"
        "\n"
        "  history\n"
        "  1 write  data in memory (2 rows)\n"
    )
    described = json.loads(cli.ok("inspect", "db", "--json", "-c", "ids", "--rows", "1").out)
    assert described["columns"] == [{"name": "ids", "dtype": "int64", "shape": [-1]}]
    assert (described["format"], described["rows"], described["files"]) == ("lmdb", 1, 1)


def test_dump(cli):
    assert cli.ok("dump", "db").out == (
        "row 0\n"
        "  x     float32[4,5]  [0 1 2 … 17 18 19]  min 0  max 19  mean 9.5\n"
        "  ids   int64[1]      [1]\n"
        '  name  string        "é\\x1b"\n'
        "  b     bytes         b'\\x00\\xff'\n"
        "row 1\n"
        "  x     float32[4,5]  [nan inf -inf … 37 38 39]  min 23  max 39  mean 31  1 NaN  2 Inf\n"
        "  ids   int64[2]      [2 3]\n"
        "  name  string        null\n"
        "  b     bytes         b''\n"
    )
    first, second = map(json.loads, cli.ok("dump", "db", "--json").out.splitlines())
    assert (first["name"], base64.b64decode(first["b"])) == ("é\x1b", b"\0\xff")
    assert second["x"][0] == ["NaN", "Infinity", "-Infinity", 23, 24]
    assert cli.ok("dump", "db", "-c", "ids", "--raw").raw == np.int64([1, 2, 3]).tobytes()
    assert "-c" in cli.fails("dump", "db", "--raw")


def test_quiet_debug_and_version(cli):
    quiet = cli.ok("create", "db", "-o", "copy", "-q")
    assert quiet.out + quiet.err == ""
    assert cli.ok("--version").out == f"tensordb {tensordb.__version__}\n"
    for arguments in (["--debug", "inspect", "gone"], ["inspect", "gone", "--debug"]):
        assert "Traceback" in cli(*arguments).err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<p>Not found, sorry</p>", "web page"),
        (b"\0\1\0\0Standard Jet DB\0" + bytes(99), "Microsoft Access"),
        (bytes(range(128, 256)) * 9, ""),
    ],
)
@pytest.mark.parametrize("name", ["a.mindrecord", "a.npy", "a.npz", "a.csv", "folder/data.mdb"])
def test_a_bad_file_gets_one_message_and_leaves_nothing(name, content, cause, cli):
    os.mkdir("folder")
    if content is not None:
        Path(name).write_bytes(content)
    before = sorted(os.listdir())
    source = name if content is None else name.removesuffix("/data.mdb")
    message = cli.fails("export-bin", source, "-o", "out")
    assert message.startswith(f"error: {name}")
    assert cause in message
    assert message.count("\n") == 1
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["create", "-o", "x"], "tensordb sample classic -o x"),
        (["dump", "db", "-c", "nam"], "The columns are: x, ids, name, b. Did you mean 'name'?"),
        (["dump", "db", "--rows", "2"], "there is no row 2"),
        (["dump", "db", "--rows", "1-3"], "100:200:2"),
        (["dump", "db", "--from", "lmbd"], "Did you mean 'lmdb'?"),
        (["convert", "db", "-o", "x.dat"], "--to FORMAT"),
        (["convert", "db", "--to", "mnist", "-o", "x"], "read but not written"),
        (["create", "db", "-o", "db/data.mdb/x"], "cannot be written"),
        (["export-bin", "db", "-o", "out"], "row 1, column 'name'"),
        (["inspct", "db"], "Did you mean 'inspect'?"),
    ],
)
def test_mistakes_say_what_to_do(arguments, words, cli):
    assert words in cli.fails(*arguments)


def test_a_closed_pipe_is_silent():
    tensordb.write(tensordb.sample("classic", 50), "big", "lmdb")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "dump", "big", "--json"], **pipes) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    "arguments",
    [
        "compare twos ones",
        "score twos --truth ones.npy -m mae --max mae=0",
        "diff ones.npy twos.npy",
    ],
)
def test_a_closed_pipe_does_not_hide_a_failed_check(arguments):
    for name, value in (("ones", 1), ("twos", 2)):
        np.save(name, np.full((1, 3), value, np.float32))
        leave_results(name, np.load(f"{name}.npy"))
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, *arguments.split()], stdout=writer).returncode == 1
    os.close(writer)


def test_a_name_that_the_locale_cannot_spell_is_explained():
    leave_results("spelled", np.float32([[0, 1]] * 2), ["a.bin", "é.bin"])
    Path("spelled.json").write_text('{"a.jpg": 1, "\\u00e9.jpg": 1}')
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*COMMAND, "score", "spelled", "--truth", "spelled.json", "-m", "top1"]
    done = subprocess.run(command, env=ascii_only, capture_output=True, text=True)
    # Some systems spell file names in UTF-8 whatever the locale.
    assert "Set PYTHONUTF8=1" in done.stderr or "top1  1" in done.stdout


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "sample", "classic", "-o", "shown"]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"/1024" in shown
    assert b"rows/s" in shown


def test_shell_completion():
    def complete(*words):
        asked = {"COMP_WORDS": " ".join(["tensordb", *words]), "COMP_CWORD": str(len(words))}
        env = {**os.environ, **asked, "_TENSORDB_COMPLETE": "bash_complete"}
        return subprocess.run(COMMAND, env=env, capture_output=True, text=True).stdout.split()

    assert complete("exp") == ["plain,export-bin"]
    assert complete("export-bin", "--last") == ["plain,--last-batch"]
    assert complete("convert", "--to", "m") == ["plain,mindrecord"]
    assert complete("dump", "--from", "m") == ["plain,mindrecord", "plain,mnist"]
    assert complete("steps", "lett") == ["plain,letterbox"]
    assert complete("inspect", "d") == ["file,d"]
