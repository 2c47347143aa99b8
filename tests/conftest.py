import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tensordb.cli.main import group
from tensordb.core import urls
from tensordb.evaluation.metrics import plugins as metrics
from tensordb.formats import registry as formats
from tensordb.steps import plugins, registry

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# Here and not in a fixture, so that every subprocess has it: a slow machine must not add to stderr.
os.environ["TENSORDB_PROGRESS_SECONDS"] = "0"


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    raw: bytes


def check_notes(stderr, expected):
    printed = [line for line in stderr.splitlines() if line.startswith("note: ")]
    unexpected = [note for note in printed if not any(text in note for text in expected)]
    assert not unexpected, f"unexpected {unexpected[0]}"
    missing = [text for text in expected if not any(text in note for note in printed)]
    assert not missing, f"no note says {missing[0]!r} in: {stderr}"


class Cli:
    """Runs the command line in this process.

    `notes` has a piece of text for each note that the command must print, or one such piece. Any
    other note fails the test. Use ``notes=...`` only where notes are beside the point and vary.
    """

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments, notes=()):
        self._capture.readouterr()
        with pytest.raises(SystemExit) as stop:
            group([str(argument) for argument in arguments], prog_name="tensordb")
        out, err = self._capture.readouterr()
        if notes is not ...:
            check_notes(err.decode(), [notes] if isinstance(notes, str) else notes)
        return Outcome(stop.value.code, out.decode(errors="replace"), err.decode(), out)

    def ok(self, *arguments, notes=()):
        outcome = self(*arguments, notes=notes)
        assert outcome.code == 0, outcome.err
        return outcome

    def fails(self, *arguments, notes=()):
        outcome = self(*arguments, notes=notes)
        assert outcome.code == 2, outcome.err or outcome.out
        assert "Traceback" not in outcome.err
        assert "bug in tensordb" not in outcome.err, outcome.err
        return outcome.err


@pytest.fixture(autouse=True)
def usual_umask():
    """Under 002, every export would have a note."""
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(autouse=True)
def own_steps(monkeypatch):
    """Steps and metrics that a test defines end with it."""
    monkeypatch.setattr(registry, "_definitions", {d.name: d for d in registry.definitions()})
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(metrics, "defined", {})


@pytest.fixture(autouse=True)
def own_urls(monkeypatch, tmp_path_factory):
    """A test reaches no real S3, and neither the hosts nor the staging of another test."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("TENSORDB_STAGING_DIR", f"{tmp_path_factory.getbasetemp()}/staging")
    monkeypatch.setattr(urls, "hosts", {})


@pytest.fixture
def cli(capfdbinary):
    return Cli(capfdbinary)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real sample files are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def example_plugin_folder(tmp_path_factory):
    """Where the example format's package is installed, apart from the environment."""
    folder = tmp_path_factory.mktemp("site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    package = Path(__file__).resolve().parents[1] / "examples/tensordb-fvecs"
    subprocess.run([*pip, "--no-build-isolation", "--target", folder, package], check=True)
    return folder


@pytest.fixture
def fresh_formats():
    """Entry points are looked for again in this test, and forgotten after it."""
    formats.forget_plugins()
    yield
    formats.forget_plugins()


@pytest.fixture
def example_plugin(example_plugin_folder, fresh_formats, monkeypatch):
    monkeypatch.syspath_prepend(example_plugin_folder)
