import json
import sys

import numpy as np
import pytest

from tensordb.core.errors import MissingError, RecordError, SchemaError, StepError, UsageError
from tensordb.steps import registry
from tensordb.steps.plugins import load_plugin, step
from tests.steps.running import batch_of, identical, run


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_definitions", {d.name: d for d in registry.definitions()})
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def data():
    return batch_of({"x": np.arange(6, dtype=np.float32).reshape(3, 2), "n": [2, 0, 1]})


def test_a_value_plugin_takes_arguments_and_cannot_harm_its_input(data):
    @step
    def scaled(x, by: float, *, offset=0):
        x *= by
        return x + offset

    before = data["x"].copy()
    identical(run(data, "y = x | scaled(1/2, offset=1) | flip(0)")["y"], before[:, ::-1] / 2 + 1)
    identical(data["x"], before)
    with pytest.raises(StepError, match="Did you mean 'offset'"):
        run(data, "x |= scaled(2, ofset=1)")


def test_a_result_that_varies_needs_returns(data):
    def upto(n):
        return np.arange(n)

    step(upto)
    with pytest.raises(SchemaError, match=r"row 1.*returns="):
        run(data, "n |= upto")
    step(returns="int32[-1]")(upto)
    result = run(data, "n |= upto")["n"]
    assert (result.dtype, result.tolist()) == (np.int32, [[0, 1], [], [0]])
    step(returns="int32[2]")(upto)
    with pytest.raises(RecordError, match="not as its returns= says"):
        run(data, "n |= upto")


@pytest.mark.parametrize(
    "returns",
    [None, "x=float32[2], i=int64", ["x=float32[2]", "i=int64"], {"x": "float32[2]", "i": "int64"}],
)
def test_a_row_plugin_gives_any_number_of_rows(data, returns):
    @step(returns=returns)
    def copies(row):
        for i in range(row["n"]):
            row["x"] += 10
            yield {"x": row["x"], "i": i}

    data.row_keys = np.array(["a", "b", "c"], dtype=object)
    result = run(data, "copies()")
    assert result["x"].tolist() == [[10, 11], [20, 21], [14, 15]]
    assert result.row_keys.tolist() == ["a", "a", "c"]
    assert result.origin["row"].tolist() == [0, 0, 2]
    assert data["x"][0].tolist() == [0, 1]


def test_a_filter_may_drop_the_first_row_and_pass_varying_columns_on():
    @step
    def longer(row, than):
        return row if len(row["t"]) > than else None

    data = {"t": [[1], [1, 2], [1, 2, 3]]}
    assert run(data, "longer(1)")["t"].tolist() == data["t"][1:]
    assert run(data, "longer(0)")["t"].tolist() == data["t"]


def test_a_file_runs_once_and_its_errors_name_the_line(tmp_path, data, capsys):
    file = tmp_path / "mine.py"
    file.write_text(
        "from tensordb.steps.plugins import step\n"
        "print('loaded')\n"
        "@step\n"
        "def inverse(n):\n"
        "    return 1 / int(n)\n"
    )
    load_plugin(file)
    load_plugin(file)
    assert capsys.readouterr().out == "loaded\n"
    with pytest.raises(RecordError, match=r"mine\.py, line 5: inverse raised ZeroDivisionError"):
        run(data, "n |= inverse")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("def (", "SyntaxError"),
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("@step\ndef resize(x): ...", "built-in step"),
        ("@step(returns='float33')\ndef f(x): ...", "no dtype"),
    ],
)
def test_a_broken_file(tmp_path, line, said):
    file = tmp_path / "mine.py"
    with pytest.raises(MissingError):
        load_plugin(file)
    file.write_text(f"from tensordb.steps.plugins import step\n{line}\n")
    with pytest.raises(UsageError, match=rf"mine\.py, line [23]: .*{said}"):
        load_plugin(file)


@pytest.mark.parametrize("returns", [None, "int64[2]"])
def test_a_misfit_names_its_column_once(data, returns):
    @step(returns=returns)
    def upto(n):
        return np.arange(n)

    with pytest.raises((SchemaError, RecordError)) as caught:
        run(data, "n |= upto")
    assert str(caught.value).count("column 'n'") == 1


def test_what_a_plugin_prints_stays_out_of_the_results(cli, here):
    np.savez("in.npz", n=np.arange(3, dtype=np.uint8))
    (here / "loud.py").write_text(
        "import tensordb\nprint('loading')\n"
        "@tensordb.step\ndef loud(n):\n    print(f'seen {n}')\n    return n\n"
    )
    listing = cli.ok("steps", "loud", "--plugin", "loud.py", "--json")
    assert (json.loads(listing.out)["name"], listing.err) == ("loud", "loading\n")
    flags = ("in.npz", "--plugin", "loud.py", "-s", "n |= loud")
    assert cli.ok("dump", *flags, "--raw").raw == bytes([0, 1, 2])
    outcome = cli.ok("convert", *flags, "-o", "out.npz", "--json")
    assert json.loads(outcome.out)["rows"] == 3
    assert "seen 2" in outcome.err
