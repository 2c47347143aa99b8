import pickle
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.core.batch import Batch
from tensordb.core.errors import LimitError, StepError, TensorDBError
from tensordb.core.wording import for_command_line
from tensordb.steps import registry
from tensordb.steps.language.binding import call_with, parse_call
from tests.steps.running import bound, encoded, run

MANUAL = Path(__file__).parents[2] / "docs" / "steps.md"


@pytest.fixture
def data():
    return Batch(
        {
            "image": [encoded(np.full((8, 9, 3), n, np.uint8)) for n in range(3)],
            "label": np.arange(3),
            "name": ["cat", "dog", "cat"],
            "größe": np.ones((3, 2, 3), np.float32),
            "a b": np.arange(3.0),
            "img": {"id": np.arange(3)},
        }
    )


@pytest.mark.parametrize(
    ("text", "marked", "said"),
    [
        ("image |= decode | resise(256)", "resise", "Did you mean 'resize'?"),
        ("imgae |= decode", "imgae", "Did you mean 'image'?"),
        ("image |= resize(256)", "resize(256)", "put decode first"),
        ("image |= decode | resize", "resize", "either a size or a factor"),
        ("image |= decode | resize(2.5)", "2.5", "a whole number, a column, a list"),
        ("image |= decode | resize(4, metod='area')", "metod='area'", "Did you mean 'method'?"),
        ("image |= decode | resize(4, size=5)", "size=5", "given twice"),
        ("image |= decode | resize(224, 224)", "224", "[brackets]"),
        ("image |= decode('grey')", "'grey'", "Did you mean 'gray'?"),
        ("image |= decode | chw(1)", "1", "too many arguments"),
        ("image |= decode | chw | resize(4)", "resize(4)", "put hwc first"),
        ("image |= decode | chw | pad([3,9,9]) | normalize([1,2,3], 1)", "normalize", "axis=0"),
        ("image |= decode | div(255)", "div(255)", 'cast("float32")'),
        ("image |= decode | encode('xyz')", "encode('xyz')", "png"),
        ("label |= cast('in32')", "cast('in32')", "Did you mean 'int32'?"),
        ("größe |= reshape(4)", "reshape(4)", "6 elements"),
        ("größe |= flip(2)", "flip(2)", "no axis 2"),
        ("label |= where(label < 2)", "where", "a step of its own"),
        ("decode", "decode", "COLUMN |= decode"),
        ("image", "image", "shell"),
        ("image | decode", "image | decode", "image |= "),
        ("image = decode | chw", "decode", "is a step, not a column"),
        ("where(lable < 2)", "lable", "Did you mean 'label'?"),
        ("where(name == dog)", "dog", 'Text needs quotes: "dog"'),
        ("where(name < 3)", "3", "cannot compare text"),
        ("where(label)", "where(label)", "not a condition"),
        ("where(größe > 0)", "größe", "not one value a row"),
        ("label |= add(9**9**9)", "9**9**9", "too large"),
        ("label |= add(1/0)", "1/0", "divides by zero"),
        ("label |= add(open('f'))", "open('f')", "not a literal"),
        ("label |= add('a' * 9)", "'a'", "constant numbers"),
        ("label |= add(1); drop(name)", "drop(name)", "second step"),
        ("class |= log", "|", 'col["class"]'),
        ("import os", "import os", "not a step"),
    ],
)
def test_a_mistake_is_pointed_at(data, text, marked, said):
    with pytest.raises(StepError) as caught:
        bound(text, data)
    message, shown, carets = str(pickle.loads(pickle.dumps(caught.value))).split("\n")
    assert said in message
    assert shown[carets.index("^") : len(carets)].startswith(marked)


@pytest.mark.parametrize(
    "text",
    [
        'label |= cast("int32")',
        "label |= cast(int32)",
        "label|=cast(dtype=\u201cint32\u201d)",
        "  label |= add(2 * 3 - 6)\r\n   | cast('int32')\n",
        'col["label"] = img.id | cast("int32")',
        'label = col["a b"] | (trunc | cast("int32"))',
    ],
)
def test_spellings(data, text):
    result = run(data, text)
    assert result.schema.names == data.schema.names
    assert (result["label"].dtype, result["label"].tolist()) == (np.int32, [0, 1, 2])


def test_a_long_chain_is_not_nesting(data):
    assert run(data, "label |= " + " | ".join(["add(1)"] * 100))["label"][0] == 100


@pytest.mark.parametrize("inside", ["[" * 40 + "]" * 40, "-" * 50_000 + "1", "1+" * 40_000 + "1"])
def test_limits(data, inside):
    with pytest.raises((LimitError, StepError)):
        bound(f"label |= add({inside})", data)


def test_an_unknown_step_may_come_from_a_plugin():
    data = tensordb.sample("classic", 1)
    with pytest.raises(StepError, match="plugins="):
        tensordb.inspect(data, steps="image |= my_own")
    with for_command_line(), pytest.raises(StepError, match="--plugin"):
        tensordb.inspect(data, steps="image |= my_own")


def test_calls_serve_other_languages():
    def miou(classes: int, ignore: int | None = None):
        return classes, ignore

    assert parse_call("miou(19, ignore=-1)") == ("miou", [19], {"ignore": -1})
    assert parse_call("top1") == ("top1", [], {})
    assert call_with(miou, "miou(classes=20-1)") == (19, None)
    with pytest.raises(StepError, match="Did you mean 'classes'"):
        call_with(miou, "miou(clases=19)")


@pytest.mark.parametrize(
    ("text", "wanted", "needed"),
    [
        ("where(label < 5)", {"name"}, {"name", "label"}),
        ("image |= decode", {"label"}, None),
        ("x = image | decode | crop(0, 0, label, 2)", {"x", "name"}, {"image", "label", "name"}),
        ("rename({'label': 'y'})", {"y"}, {"label"}),
        ("constant('c', 1)", {"c"}, set()),
        ("patches('größe', size=1)", {"patch_top"}, {"größe"}),
    ],
)
def test_a_step_needs_no_more_than_it_reads(data, text, wanted, needed):
    step = bound(text, data)
    assert step.needs(wanted) == needed
    if needed is not None:
        assert wanted <= set(step(data.select(needed)).columns)


@pytest.mark.filterwarnings("ignore:.*(turned finite values into inf or NaN|changes nothing)")
def test_random_calls_fail_only_with_our_errors(data):
    rng = random.Random(0)
    data["ragged"] = [np.ones((n, 2), np.uint8) for n in range(3)]
    data["maybe"] = [None, np.ones(2), np.ones(0)]
    data["pixels"] = np.ones((3, 4, 5, 3), np.float32)
    words = [
        *["0", "1", "2", "-1", "0.5", "300", "1e300", "2**70", "nan", "inf", "None", "True"],
        *["[]", "[1]", "[2, 3]", "[0, -1]", "{}", "{1: 2}", "{'cat': 1}", "'int8'", "'string'"],
        *["''", "b''", "label", "name", "pixels", "ragged", "maybe", "label > 0", "1 // label"],
    ]
    columns = ["image", "label", "name", "größe", "ragged", "maybe", "pixels"]
    steps = [d for d in registry.definitions() if d.group not in ("Order", registry.PLUGINS)]
    for _ in range(6000):
        step = rng.choice(steps)
        text = (
            f"{step.name}({', '.join(rng.choices(words, k=rng.randint(0, len(step.arguments))))})"
        )
        text = f"{rng.choice(columns)} |= {text}" if step.on_values else text
        try:
            run(data, text)
        except TensorDBError:
            pass
        except Exception as error:
            pytest.fail(f"{text}: {error!r}")


def test_the_manual_lists_every_step():
    listed = re.findall(r"^\| `([^`]+)` \|", MANUAL.read_text().partition("## The steps")[2], re.M)
    steps = [d for d in registry.definitions() if d.group != registry.PLUGINS]
    assert sorted(listed) == sorted(step.usage for step in steps)
    assert all(step.summary for step in steps)


@pytest.mark.parametrize("name", ["image/encoded", "a b", "class", "it's", 'say "hi"', "img.x"])
def test_a_step_that_an_error_suggests_can_be_pasted_into_a_shell(cli, here, name):
    tensordb.write({name: np.zeros((2, 3))}, "db", format="lmdb")
    export = ["export-bin", "db", "--expect", f"{name}=float32[3]", "-o", "out"]
    suggested = cli.fails(*export).rpartition("Add ")[2].strip().removesuffix(".")
    cli.ok(*export, *shlex.split(suggested), "-q")
    assert tensordb.open("out").schema[name].dtype == "float32"
