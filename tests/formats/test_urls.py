"""URLs that need no S3: a web server on 127.0.0.1, and fsspec's own view of the local disk."""

import json
import os
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.io.remote import connections, server
from tests.formats.test_contract import NOTES_OF_RANDOM_VALUES, WRITABLE, batch_for
from tests.s3.proxy import serving
from tests.support import assert_same, tree

pytestmark = [
    pytest.mark.usefixtures("here"),
    NOTES_OF_RANDOM_VALUES,
]
ROWS = np.random.default_rng(0).random((3000, 512), dtype=np.float32)


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url, self.requests, self.sent = f"http://127.0.0.1:{self.server_port}", [], 0
        self.sends_ranges, self.fault = True, lambda request: None

    def handle_error(self, request, client_address):
        """A client may hang up once it has what it wants."""


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_head(self):
        self.server.requests.append(self.path)
        if status := self.server.fault(self):
            return self.send_error(status)
        if not (self.server.sends_ranges and "Range" in self.headers):
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        data = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.server.sent += len(data)
        self.wfile.write(data)


@pytest.fixture
def site(here, monkeypatch):
    monkeypatch.setattr(connections, "_servers", {})
    monkeypatch.setattr(server, "RETRY_SECONDS", 0.5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    np.save("x.npy", ROWS)
    with serving(Site(here)) as site:
        yield site


@pytest.mark.parametrize("sends_ranges", [True, False])
@pytest.mark.parametrize("name", ["db_lmdb", "a b#.mindrecord", "rows.parquet", "inputs"])
def test_a_dataset_on_a_web_server(name, sends_ranges, site):
    site.sends_ranges = sends_ranges
    options = {"format": "bin", "batch_size": 500} if name == "inputs" else {}
    tensordb.write({"data": ROWS}, name, **options)
    dataset = tensordb.open(f"{site.url}/{name.replace('#', '%23')}")
    assert (dataset[2900]["data"] == ROWS[2900]).all()
    assert (dataset.load()["data"] == ROWS).all()
    assert len(site.requests) < 250


def test_one_row_is_a_small_download(site):
    assert (tensordb.open(f"{site.url}/x.npy")[2000]["data"] == ROWS[2000]).all()
    assert site.sent < 300_000


def test_a_glob_goes_through_index_pages(site):
    Path("parts/a b").mkdir(parents=True)
    for number in range(3):
        np.save(f"parts/a b/{number} é.npy", ROWS[number : number + 1])
    assert (tensordb.open(f"{site.url}/parts/*/*.npy").load()["data"] == ROWS[:3]).all()


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_failure_is_retried_and_a_lasting_one_is_named(status, site, cli):
    site.fault = lambda request: status if len(site.requests) % 5 < 2 else None
    assert (tensordb.open(f"{site.url}/x.npy")[7]["data"] == ROWS[7]).all()
    site.fault = lambda request: status
    error = cli.fails("inspect", f"{site.url}/x.npy")
    assert f"{site.url}/x.npy: the request failed, and so did its retries (HTTP {status})" in error


def test_a_missing_file_a_refusal_and_a_server_that_is_not_there(site, cli):
    assert f"{site.url}/y.npy: there is no such file" in cli.fails("inspect", f"{site.url}/y.npy")
    site.fault = lambda request: 403
    assert "access is denied (HTTP 403)" in cli.fails("inspect", f"{site.url}/x.npy?sig=old")
    site.shutdown()
    site.server_close()
    assert "so did its retries" in cli.fails("inspect", f"{site.url}/x.npy")


def test_a_file_that_changes_is_an_error(site):
    dataset = tensordb.open(f"{site.url}/x.npy")
    np.save("x.npy", ROWS + 1)
    os.utime("x.npy", (0, 0))
    with pytest.raises(tensordb.TensorDBError, match="changed, replaced or removed"):
        dataset[2000]
    assert (dataset[0]["data"] == ROWS[0]).all()  # What was downloaded before is untouched.
    assert (tensordb.open(f"{site.url}/x.npy")[2000]["data"] == ROWS[2000] + 1).all()


@pytest.mark.parametrize("secret", ["?token=hunter2/x&a=b", "me:hunter2@"])
def test_a_secret_reaches_the_server_and_nothing_else(secret, site, cli):
    def url(name):
        if secret.startswith("?"):
            return f"{site.url}/{name}{secret}"
        return f"{site.url}/{name}".replace("//", f"//{secret}")

    site.fault = lambda r: None if r.path.endswith(secret) or r.headers["Authorization"] else 401
    Path("names.csv").write_text("label,name\n0,cat\n1,dog\n")
    Path("classes.txt").write_text("cat\ndog\n")
    Path("bad.jsonl").write_text('{"a": 1}\n{"a"\n')
    np.save("y.npy", [0, 1])
    lookup = f'lookup("{url("names.csv")}", on=label)'
    outcomes = [
        cli.ok("inspect", url("x.npy")),
        cli.ok("inspect", url("x.npy"), "--json"),
        cli.ok("verify", url("x.npy"), "--json"),
        cli.ok("diff", url("x.npy"), "x.npy"),
        cli.ok("diff", url("x.npy"), "x.npy", "--json"),
        cli.ok("stats", url("y.npy")),
        cli.ok("dump", f"label={url('y.npy')}::data", "-s", lookup),
        cli.ok(
            "create",
            f"label={url('y.npy')}",
            "--classes",
            url("classes.txt"),
            "-o",
            "db",
            notes=...,
        ),
        cli("verify", url("bad.jsonl"), "--json"),
        cli("verify", url("bad.jsonl")),
        cli("dump", url("bad.jsonl")),
        cli("dump", url("absent.npy")),
        cli("dump", "y.npy", "-s", lookup + " oops"),
        cli("create", url("x.npy"), "-o", "db2", "--save-pipeline", "job.json"),
        cli("create", "label=y.npy", "-s", lookup, "-o", "db2", "--save-pipeline", "job.json"),
    ]
    for outcome in outcomes:
        said = outcome.out + outcome.err
        assert "hunter2" not in said
        assert "#" not in said
        assert "http:/1" not in said
    assert "dog" in outcomes[6].out
    assert all("is not saved in a pipeline" in outcome.err for outcome in outcomes[-2:])
    assert not any(b"hunter2" in data for data in tree(".").values())
    assert "hunter2" not in repr(tensordb.open(url("x.npy"))) + repr(tensordb.Job(url("x.npy")))


def test_two_queries_are_two_files(site):
    np.save("y.npy", ROWS + 1)

    def choose(request):
        request.path = request.path.replace("/file?name=", "/")

    site.fault = choose
    both = tensordb.open({name: f"{site.url}/file?name={name}.npy" for name in "xy"})
    assert (both[5]["y"] == both[5]["x"] + 1).all()


def test_a_url_in_a_data_file_is_not_followed(site, cli):
    Path("list.csv").write_text(f"path,label\n{site.url}/x.npy,1\n")
    assert "cannot load" in cli.fails("dump", "list.csv", "--files", "path")
    assert site.requests == []


@pytest.mark.parametrize("name", ["lmdb-compact-shards", "bin", "mindrecord", "images", "parquet"])
def test_another_file_system_is_written_and_read(name, here):
    holds = WRITABLE[name]
    for rows in (12, 5):
        batch = batch_for(rows, rows, holds)
        for path in ("plain/out", f"local://{here}/far/out"):
            tensordb.write(batch, path, holds.to, overwrite=True, **holds.options)
        assert tree("far") == tree("plain")
        assert sorted(os.listdir("far")) == sorted(os.listdir("plain"))
        assert_same(tensordb.open(path).load(), tensordb.open("plain/out").load())


def test_a_file_url_and_a_folder_with_a_colon_are_local(here, cli):
    Path("run:").mkdir()
    np.save("a b.npy", ROWS[:2])
    cli.ok("convert", (here / "a b.npy").as_uri(), "-o", "run:/x.npz")
    assert len(tensordb.open("run://x.npz")) == len(np.load("run:/x.npz")["data"]) == 2


def test_a_saved_pipeline_keeps_its_urls(site, cli):
    Path("jobs").mkdir()
    job = ["convert", f"{site.url}/x.npy", "-o", "out.npz", "--save-pipeline", "jobs/job.json"]
    cli.ok(*job, "--dry-run", notes="saved")
    assert json.loads(Path("jobs/job.json").read_text())["sources"] == [f"{site.url}/x.npy"]
    subprocess.run([sys.executable, "-m", "tensordb", "run", "jobs/job.json"], check=True)
    assert (np.load("out.npz")["data"] == ROWS).all()


def test_urls_that_cannot_be_used(site, cli, monkeypatch):
    before = tree(".")
    assert "a web server is only read" in cli.fails("create", "x.npy", "-o", f"{site.url}/db")
    assert "use s3:// and set AWS_ENDPOINT_URL" in cli.fails("inspect", "obs://bucket/x.npy")
    saving = ["create", "x.npy", "-o", "db", "--save-pipeline"]
    for place in ("s3://bucket/job.json", "-"):
        assert "only a dataset can be written to" in cli.fails(*saving, place)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert "pip install '.[s3]'" in cli.fails("inspect", "s3://bucket/x.npy")
    assert tree(".") == before


def test_names_with_a_percent_sign_or_an_escaped_slash(site):
    Path("odd").mkdir()
    for number, name in enumerate(["a b", "a%20b", "c+d?"]):
        np.save(f"odd/{name}.npy", [number])
    assert sorted(tensordb.open(f"{site.url}/odd/*.npy").load()["data"]) == [0, 1, 2]
    for number, typed in enumerate(["a%20b", "a%2520b", "c+d%3F"]):
        job = tensordb.Job.from_text(tensordb.Job(f"{site.url}/odd/{typed}.npy").to_text())
        assert job.recipe.source.read_row(0, ["data"]) == {"data": number}
    assert len(tensordb.open(f"{site.url}/odd%2Fa%20b.npy")) == 1
    assert "/odd%2Fa%20b.npy" in site.requests


def test_access_that_is_lost_in_mid_job_skips_no_row(site, cli):
    tensordb.write(tensordb.sample("classic", 12), "inputs", "bin")
    site.fault = lambda request: 403 if "/inputs/image/0000005.bin" in site.requests else None
    error = cli.fails("create", f"{site.url}/inputs", "-o", "db", "--on-error", "skip")
    assert "access is denied" in error
    assert not Path("db").exists()


@pytest.mark.parametrize(
    "url", ["http://me:hunter2@127.0.0.1:9/a?b=hunter2", "s3://id:a/hunter2@b/c"]
)
def test_a_misplaced_secret_is_not_repeated(url, cli):
    commands = [[url], ["clean", "a", url], ["convert", "a", "-o", "b", "--join", url]]
    if url.startswith("s3"):
        commands.append(["inspect", url])
    for command in commands:
        assert "hunter2" not in cli.fails(*command)
