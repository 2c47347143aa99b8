"""Each flag of each command changes something on some input, or says that it cannot.

The flags come from Click, so a new one fails here until it has a case.
"""

import os
import pickle
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import lmdb
import numpy as np
import pytest

import tensordb
from tensordb.cli.main import COMMANDS, group
from tensordb.codecs import pictures
from tensordb.converters import run
from tensordb.converters.executors import cluster, local
from tensordb.core.errors import WorkerError
from tensordb.engine import flow
from tensordb.evaluation.compare import comparison
from tensordb.evaluation.infer import runtimes
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tensordb.steps import plugins, registry
from tests.model_files import identity, linear
from tests.support import tree

# A command runs in an empty folder, beside the inputs.
TEMPLATES = {
    "create": "{sources} -o out",
    "export-bin": "{sources} -o out",
    "convert": "{sources} -o out_lmdb",
    "edit": "mine -c label,key",
    "run": "../job.json -o out",
    "sample": "llnet --count 4 -o out_lmdb",
    "finalize": "out",
    "clean": "out",
    "inspect": "{sources}",
    "dump": "{sources}",
    "stats": "{sources}",
    "preview": "{sources} -o out.png",
    "steps": "",
    "verify": "{sources}",
    "diff": "{sources} ../other_lmdb",
    "overlap": "{sources} {sources}",
    "infer": "../x_inputs --model ../m.onnx -o out",
    "compare": "../shifted ../results --schema golden=float32",
    "score": "../results {truths} -c label -m mae --schema result=float32",
    "stitch": "../patches -c image -o out",
}


class Case(NamedTuple):
    value: str = ""
    """What follows the flag."""
    others: str = ""
    sources: str = "../good_lmdb"
    before: str = ""
    """A command that prepares the folder; ``again`` is the one under test, without the flag."""
    arguments: str = ""
    """Replaces the template."""


def also_as(format, value, others=""):
    return [Case(value, others), Case(value, f"{others} --to {format}")]


FAILING = """-s 'label |= mul(100) | cast("uint8")' -s 'where(label >= 0)'"""
NOISY = """-s 'n = label | cast("float32") | noise(9)' -s 'where(n > 0)'"""
COUNTING = "-s 'where(label >= 0)' -s 'shuffle(1)'"
SLICED = "export-bin ../good_lmdb -o out --part 0/1"
PATCH_RESULTS = "../patch_results --schema result=uint8[2,2] -o out"
JOINED = "image=../good_lmdb::image label=../{}_lmdb::label"

# A flag has to make a difference in one of its cases.
CASES = {
    "--output": [Case("other.png"), Case("other_lmdb")],
    "--to": [Case("npz"), Case("npy")],
    "--key-format": also_as("lmdb", "{index:04d}"),
    "--compact": also_as("lmdb", ""),
    "--shards": also_as("lmdb", "2"),
    "--batch-size": also_as("bin", "2"),
    "--last-batch": also_as("bin", "drop", "-b 3"),
    "--name": [
        *also_as("bin", "a{index}.bin"),
        Case(
            "a{index}.bin",
            arguments="../named --like ../patches.npz --schema result=uint8[2,2] -o out",
        ),
    ],
    "--first-index": [
        *also_as("bin", "1"),
        Case("1", arguments="../from_one --like ../patches.npz --schema result=uint8[2,2] -o out"),
    ],
    "--folder": also_as("bin", "label=y"),
    "--npy": also_as("bin", "label=y"),
    "--expect": also_as("bin", "label=int8"),
    "--model": [
        *also_as("bin", "../label.onnx"),
        Case("../doubling.onnx", arguments="../x_inputs --model ../m.onnx -o out"),
        Case("../two.onnx"),
        Case("../two.onnx", "-s 'result = b_out'"),
    ],
    "--info": also_as("bin", "list"),
    "--boxes": [Case("b", "-s 'b = image * 1'")],
    "--masks": [Case("twin_image", "-s 'twin_image = image'")],
    "--common": [Case(arguments="../fewer ../results --schema golden=float32")],
    "--per-class": [Case(others="-m accuracy --as-declared")],
    "--columns": [Case("image")],
    "--rows": [Case("1:")],
    "--step": [
        Case("'where(label > 1)'"),
        Case("'image |= mul(0)'"),
        Case("""'x = label | mul(100) | cast("uint8")'"""),
    ],
    "--schema": [
        Case("result=float32", arguments="../shifted ../results --schema golden=int32"),
        Case("label=int64 --schema image=uint8[4,4]", sources="../plain"),
        Case("result=uint8[2,2]", arguments="../patch_results --like ../patches -o out"),
        Case("label=int64?"),
    ],
    "--from": [
        Case("csv", sources="../column.txt"),
        Case("csv", arguments="../column.txt ../column.txt"),
        Case("csv:no-header", "--files column_0", "../list.txt"),
    ],
    "--by-position": [
        Case(sources="../good_lmdb ../renamed_lmdb", others="--rows :4"),
        Case(sources="../renamed_lmdb"),
        Case(sources="../first_lmdb ../second_lmdb"),
    ],
    "--join": [
        Case("key", sources=JOINED.format("reversed")),
        Case("key", sources="../reversed_lmdb"),
        Case("key", "--on-error skip", JOINED.format("short")),
        Case("key", sources=JOINED.format("short")),
    ],
    "--key-replace": [
        Case("x_=", "--join key", JOINED.format("prefixed")),
        Case("x_=", "--join key", "../prefixed_lmdb"),
    ],
    "--files": [
        Case("image", sources="../list.csv"),
        Case("image", "-s 'image |= decode'", "../list.csv"),
        Case("image", arguments="../list.csv ../list.csv"),
    ],
    "--classes": [
        Case("../classes.txt", "-s 'where(label >= 1)'", "../pictures"),
        Case("../classes.txt", FAILING.replace("100", "200"), "../pictures"),
        Case("../classes.txt"),
    ],
    "--only-shards": [Case(sources="../set0"), Case(sources="../lone0")],
    "--database": [
        Case("extra", sources="../with_named"),
        Case("extra", arguments="../with_named ../with_named"),
    ],
    "--item": [Case("0", sources="../splits.pkl")],
    "--engine": [Case("mindspore", sources="../set0")],
    "--no-checksums": [
        Case(sources="../edited"),
        Case(arguments="../edited --model ../label.onnx -o out"),
        Case(arguments="../edited_patches -c image -o out"),
    ],
    "--on-error": [Case("skip", FAILING)],
    "--max-errors": [Case("0", f"{FAILING} --on-error skip")],
    "--plugin": [
        Case("../plugin.py", "-s 'image |= doubled'"),
        Case("../plugin.py"),
        Case("../plugin.py", arguments="../plugged.json -o out.npz"),
    ],
    "--seed": [Case("1"), Case("1", NOISY), Case("1", f"{NOISY} -s 'shuffle(1)'")],
    "--workers": [Case("3", "-j 1"), Case("3", f"-j 1 {COUNTING}")],
    "--overwrite": [Case(before="again")],
    "--append": [Case(before="again")],
    "--resume": [Case(before="again")],
    "--dry-run": [Case(before=SLICED), Case()],
    "--read-back": [Case()],
    "--sync": also_as("bin", ""),
    "--cluster": [Case("local"), Case("local", "--shards 2")],
    "--part": [Case("0/2"), Case("0/2", "--shards 2")],
    "--json": [Case(), Case(before=SLICED)],
    "--save-pipeline": [Case("job.json")],
    "--quiet": [Case(), Case(others="--plugin ../noting.py"), Case(before=SLICED)],
    "--debug": [
        Case(others="--plugin nowhere.py"),
        Case(),
        Case(others="--to npz --shards 2"),
        Case(arguments="../unclean"),
        Case(arguments="nowhere nowhere"),
        Case(arguments="nowhere --model nowhere -o out"),
    ],
    "--source": [Case("../other_lmdb")],
    "--count": [Case("2")],
    "--by-class": [Case(sources="../reversed_lmdb", others="--count 2")],
    "--limit": [Case("1")],
    "--raw": [Case(others="-c label")],
    "--per-channel": [Case("0")],
    "--repair-index": [Case(sources="../no_index")],
    "--atol": [Case("999")],
    "--rtol": [Case("999")],
    "--label": [Case("twin", "-c image")],
    "--step-a": [Case("'image |= mul(0)'")],
    "--step-b": [Case("'image |= mul(0)'")],
    "--truth": [Case("../second_named_lmdb", sources="../first_lmdb")],
    "--column": [Case("twin")],
    "--metric": [Case("rmse")],
    "--min": [Case("mae=99"), Case("cosine=2")],
    "--max": [Case("mae=0"), Case("max_error=0")],
    "--worst": [Case("1")],
    "--output-index": [Case("1"), Case("1", "--like ../patches", arguments=PATCH_RESULTS)],
    "--like": [Case("../patches", arguments=PATCH_RESULTS)],
    "--peak": [Case("300")],
    "--as-declared": [
        Case(arguments="../results --truth ../good_lmdb -c label -m mae --schema result=int32"),
        Case(arguments="../int_patch_results --like ../patches --to npy -o out"),
    ],
}
CASES["--name"].append(
    Case(
        "a{index}.bin",
        arguments="../named_results --truth ../good_lmdb -c label -m mae --schema result=float32",
    )
)
CASES["--first-index"].append(
    Case(
        "1",
        arguments="../one_based --truth ../good_lmdb -c label -m mae --schema result=float32",
    )
)
CASES["--batch-size"] += [
    Case(
        "4", arguments="../one_result --truth ../good_lmdb -c label -m mae --schema result=float32"
    ),
    Case(
        "16",
        arguments="../one_patch_result --like ../patches.npz --schema result=uint8[2,2] -o out",
    ),
]
STOPS_THE_JOB = {"--expect", "--max-errors", "--engine", "--cluster", "--debug"}
"""For all others, being refused is no effect."""
CANNOT_HAVE_AN_EFFECT = {
    ("create", "--sync"): "--sync",
    ("verify", "--on-error"): "--on-error skip",
    ("verify", "--max-errors"): "--on-error skip --max-errors 0",
}
ALWAYS_REFUSED = {
    ("overlap", "--join"): "--join key",
    ("overlap", "--key-replace"): "--key-replace a=b",
}


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def make_inputs():
    images = np.random.default_rng(0).integers(1, 100, size=(4, 4, 4), dtype=np.uint8)
    labels, keys = np.arange(4), list("abcd")
    good = tensordb.Batch({"image": images, "label": labels, "twin": labels * 2, "key": keys})
    datasets = {
        "good": good,
        "other": {**good.columns, "label": labels + 1},
        "reversed": good[::-1],
        "short": good[:3],
        "first": good[:2],
        "second_named": good[2:],
        "second": dict(zip("wxyz", good[2:].columns.values(), strict=True)),
        "renamed": dict(zip("wxyz", good.columns.values(), strict=True)),
        "prefixed": {**good.columns, "key": [f"x_{key}" for key in keys]},
    }
    for name, data in datasets.items():
        tensordb.write(data, f"{name}_lmdb")
    for name in ("set", "lone", "no_index"):
        wide = {"image": images.astype(np.int32), "label": labels}
        tensordb.write(wide, name, "mindrecord", shards=None if name == "no_index" else 2)
    with lmdb.open("with_named", max_dbs=1) as environment:
        for database, count in ((environment.open_db(b"extra"), 4), (None, 3)):
            with environment.begin(database, write=True) as transaction:
                for row in range(count):
                    fields = {"image": images[row], "label": row + count}
                    transaction.put(b"%d" % row, pickle.dumps(fields))
    put("splits.pkl", pickle.dumps(((images, labels), (images[:2], labels[:2]))))
    os.remove("no_index.db")
    os.remove("lone1")
    cut = {"steps": ['patches("image", 2, 2)', "twin = image | mul(2)"], "columns": None}
    for name in ("patches", "edited_patches"):
        tensordb.write({"image": images}, name, "bin", **cut)
    tensordb.write({"image": images}, "patches.npz", **cut)
    tensordb.write(good, "edited", "bin")
    for manifest in (Path(name, "tensordb.json") for name in ("edited", "edited_patches")):
        manifest.write_text(manifest.read_text().replace('"fingerprint": "', '"fingerprint": "0'))
    for row, key in enumerate(keys):
        put(
            f"pictures/{'cat' if row < 2 else 'dog'}/{key}.png", pictures.encode(images[row], "png")
        )
        put(f"plain/image/{row}.bin", images[row].tobytes())
        put(f"plain/label/{row}.bin", labels[row].tobytes())
    for folder, count, dtype in (("results", 4, "f4"), ("patch_results", 16, "4u1")):
        for row, output in np.ndindex(count, 2):
            put(
                f"{folder}/{row:07d}_{output}.bin",
                np.full(1, row * 3 + output * 9, dtype).tobytes(),
            )
    for row in range(16):
        put(f"named/a{row}_0.bin", bytes([row] * 4))
        put(f"int_patch_results/{row:07d}_0.bin", np.full(4, row, np.int32).tobytes())
        put(f"from_one/{row + 1:07d}_0.bin", bytes([row] * 4))
    for row in range(4):
        put(f"named_results/a{row}_0.bin", np.float32(row).tobytes())
        put(f"one_based/{row + 1:07d}_0.bin", np.float32(row).tobytes())
    put("one_result/0000000_0.bin", labels.astype(np.float32).tobytes())
    put("one_patch_result/0000000_0.bin", bytes(range(64)))
    for row, output in np.ndindex(4, 2):
        put(f"shifted/{row:07d}_{output}.bin", np.float32(row * 3 + output * 9 + 1).tobytes())
        put(f"fewer/{row // 2:07d}_{output}.bin", np.float32(row).tobytes())
    identity("label.onnx", ("label", "int32", ["n"]))
    identity("two.onnx", ("a", "float32", [1]), ("b", "float32", [1]))
    identity("m.onnx", ("x", "float32", [1, 4]))
    linear("doubling.onnx", batch=1)
    tensordb.write({"x": images[0]}, "x_inputs", "bin", model="m.onnx")
    put("classes.txt", "ant\ncat\ndog\n")
    put("column.txt", "label\n0\n1\n2\n3\n")
    put("list.txt", "pictures/cat/a.png\n")
    put("list.csv", "image,label\n" + "".join(f"pictures/cat/a.png,{n}\n" for n in range(4)))
    put("plugin.py", "import tensordb\n@tensordb.step\ndef doubled(x):\n    return x * 2\n")
    put(
        "noting.py", "import tensordb, warnings\nwarnings.warn('hello', tensordb.TensorDBWarning)\n"
    )
    put(
        "job.json", '{"version": 1, "sources": ["good_lmdb"], "output": {"path": "x", "to": "bin"}}'
    )
    put("plugged.json", '{"version": 1, "sources": ["good_lmdb"], "steps": ["label |= doubled"]}')
    put(".unclean.tensordb-partial/lock/in_the_way", "")


@pytest.fixture
def observe(cli, here, monkeypatch):
    """Runs a command in a new folder, and returns all that a flag could change."""
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))
    make_inputs()
    events = []
    built_in = {step.name: step for step in registry.definitions()}

    def watch(owner, name, describe):
        original = getattr(owner, name)

        def watched(*arguments):
            events.append((name, describe(*arguments)))
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)

    def no_cluster(*_):
        raise WorkerError("a cluster was asked for")

    watch(os, "fsync", lambda _: None)
    watch(run, "read_back", lambda *_: None)
    watch(flow, "map_ahead", lambda function, items, threads, affordable: threads)
    watch(runtimes, "load", lambda model, threads: threads)
    watch(comparison, "Pool", lambda function, workers: workers)
    monkeypatch.setattr(comparison, "_TASK_FILES", 2)
    watch(local, "Pool", lambda function, workers: workers)
    monkeypatch.setattr(cluster, "connected", no_cluster)

    def observe(command, case, flag=""):
        os.chdir(tempfile.mkdtemp(dir=here))
        truths = " ".join(f"--truth {source}" for source in case.sources.split())
        arguments = case.arguments or TEMPLATES[command].format(sources=case.sources, truths=truths)
        plain = f"{command} {arguments} {case.others}"
        if command == "edit" and os.path.isdir(case.sources):
            shutil.copytree(case.sources, "mine")
        if case.before:
            cli(*shlex.split(plain if case.before == "again" else case.before), notes=...)
        events.clear()
        with monkeypatch.context() as patch:  # Steps that a plugin defines must not stay.
            patch.setattr(registry, "_definitions", dict(built_in))
            patch.setattr(plugins, "_loaded", {})
            outcome = cli(*shlex.split(f"{plain} {flag}"), notes=...)
        assert "bug in tensordb" not in outcome.err, f"{plain} {flag}"
        notes = re.findall(r"^note: .*\n", outcome.err, re.MULTILINE)
        text = re.sub(r"[0-9.]+ s\b|\"seconds\": .*|note: .*\n", "", outcome.out + outcome.err)
        return outcome.code, (text, tree("."), list(events)), notes

    return observe


def has_an_effect(observe, command, flag, case):
    code, result, notes = observe(command, case)
    new_code, new_result, new_notes = observe(command, case, f"{flag} {case.value}")
    if flag == "--quiet":
        return new_code != 2 and (result, notes) != (new_result, new_notes)
    if flag in STOPS_THE_JOB:
        return result != new_result and (flag == "--debug" or code != 2)
    return new_code != 2 and (code, result) != (new_code, new_result)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_has_an_effect_or_a_note(observe, command):
    found = group.get_command(click.Context(group), command)
    options = found.get_params(click.Context(found, help_option_names=[]))
    flags = [
        next(o for o in p.opts if o[:2] == "--") for p in options if isinstance(p, click.Option)
    ]
    without_effect = []
    for flag in flags:
        if given := CANNOT_HAVE_AN_EFFECT.get((command, flag)):
            code, _, notes = observe(command, Case(), given)
            assert code == 0 and any(flag in note and "no effect" in note for note in notes), flag
        elif given := ALWAYS_REFUSED.get((command, flag)):
            code, (said, *_), _ = observe(command, Case(), given)
            assert code == 2 and flag in said, flag
        elif not any(has_an_effect(observe, command, flag, case) for case in CASES[flag]):
            without_effect.append(flag)
    assert without_effect == []
