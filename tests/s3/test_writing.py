"""Outputs on a real S3 server."""

import json
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.formats.test_contract import NOTES_OF_RANDOM_VALUES, WRITABLE, batch_for
from tests.s3 import seaweed
from tests.s3.proxy import DROP
from tests.support import COMMAND, tree

pytestmark = NOTES_OF_RANDOM_VALUES
# The output, its options, and other names by which someone might try to open it.
JOBS = {
    "lmdb": ("db", ["--to", "lmdb", "--shards", 2], ["db/shard-*"]),
    "export": ("inputs", ["--to", "bin", "-b", 3], ["inputs/image/*.bin"]),
    "pictures": ("pictures", ["--to", "images"], ["pictures/**/*.png"]),
    "mindrecord": ("set.mindrecord", ["--shards", 2], ["set.mindrecord*"]),
    "parquet": ("set.parquet", ["--shards", 2], ["set-*.parquet"]),
    "npz": ("set.npz", [], []),
}


@pytest.fixture(autouse=True)
def sources(here):
    for name, seed in (("new.npz", 0), ("old.npz", 1)):
        images = np.random.default_rng(seed).integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
        np.savez(name, image=images.astype(np.uint8))


def job(name, remote, source="new.npz"):
    output, options, _ = JOBS[name]
    widen = ["-s", 'image |= cast("int32")'] if name == "mindrecord" else []
    place = f"{remote}/{output}" if isinstance(remote, str) else remote / output
    return ["convert", source, "-o", place, *widen, *map(str, options), "--workers", "1"]


def written_locally(cli, name, source):
    cli.ok(*job(name, f"from-{source}", source))
    return tree(Path(f"from-{source}"))


def changes(proxy):
    return [request for request in proxy.requests if request.method not in ("GET", "HEAD")]


def fail_from(proxy, count, fault=lambda: DROP):
    """Let `count` requests that change something through, and none after them."""
    seen = []

    def decide(method, path):
        if method not in ("GET", "HEAD"):
            seen.append(path)
        return fault() if len(seen) > count else None

    proxy.fault = decide


def assert_nothing_partial_opens(name, remote, *allowed):
    output, _, others = JOBS[name]
    for pattern in (output, *others):
        try:
            dataset = tensordb.open(remote / pattern)
        except tensordb.TensorDBError:
            continue
        visible = {n: data for n, data in remote.content().items() if ".tensordb-" not in n}
        assert visible in allowed, f"{pattern} opens, with {len(dataset)} rows"


@pytest.mark.parametrize("name", [name for name in WRITABLE if name != "fvecs"])
def test_an_upload_equals_the_local_output_and_is_replaced_only_when_asked(name, remote):
    holds = WRITABLE[name]
    for rows, overwrite in ((12, False), (5, True)):
        batch, output = batch_for(rows, rows, holds), f"out{holds.suffix}"
        if overwrite:
            before = remote.content()
            with pytest.raises(FileExistsError, match="overwrite=True"):
                tensordb.write(batch, remote / output, holds.to, **holds.options)
            assert remote.content() == before
        for path in (f"local/{output}", remote / output):
            tensordb.write(batch, path, holds.to, overwrite=overwrite, **holds.options)
        assert remote.content() == tree(Path("local"))
    assert not Path("staging").exists()


@pytest.mark.parametrize(
    ("name", "replaces"),
    [("lmdb", False), ("pictures", False), ("parquet", False), ("export", True), ("npz", True)],
)
def test_a_connection_lost_at_any_request(name, replaces, remote, proxy, cli, impatient):
    new = written_locally(cli, name, "new.npz")
    old = written_locally(cli, name, "old.npz") if replaces else {}
    stop = 0
    while True:
        remote.key += "x"
        if replaces:
            remote.files.put("from-old.npz/", remote / "", recursive=True)
        command = [*job(name, remote), "--overwrite"]
        proxy.requests.clear()
        fail_from(proxy, stop)
        if cli(*command).code == 0:
            break
        proxy.fault = lambda method, path: None
        assert_nothing_partial_opens(name, remote, old, new)
        if stop % 3 == 2:
            cli.ok("clean", remote / JOBS[name][0], notes=...)
            assert remote.content() in (old, new)
        else:
            if stop % 3 == 1:  # As when the job is run again in a new container.
                shutil.rmtree("staging")
            cli.ok(*command, "--resume")
            assert remote.content() == new
        assert not list(Path("staging").glob("*/*"))
        stop += 1 if stop < 4 or name == "npz" else 2
    assert stop > 4


@pytest.mark.parametrize("keeps_staging", [True, False])
def test_after_a_kill_resume_uploads_only_what_is_missing(keeps_staging, remote, proxy, cli):
    tensordb.write(tensordb.sample("classic", 60), "in_lmdb")
    command = ["export-bin", "in_lmdb", "-o", remote / "inputs"]
    with subprocess.Popen([*COMMAND, *command]) as process:
        fail_from(proxy, 70, lambda: process.kill() or DROP)
    assert process.returncode == -signal.SIGKILL
    proxy.fault = lambda method, path: None
    assert "unfinished" in cli.fails("inspect", remote / "inputs")
    arrived = {name for name in remote.content() if name.endswith(".bin")}
    assert 40 < len(arrived) < 120
    if not keeps_staging:
        shutil.rmtree("staging")
    cli.ok(*command, "--resume")
    uploads = Counter(r.path for r in changes(proxy) if r.path.endswith(".bin"))
    assert all(uploads[f"/{remote.key}/{name}"] == 1 for name in arrived)
    assert [r.path for r in changes(proxy) if ".tensordb-" not in r.path][-1].endswith(
        "inputs/tensordb.json"
    )
    cli.ok("diff", "in_lmdb", remote / "inputs")
    proxy.requests.clear()
    assert "Nothing to do" in cli.ok(*command, "--resume").out
    assert changes(proxy) == []


def test_failed_uploads_are_retried(remote, proxy, cli, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    tensordb.write({"x": np.random.default_rng(0).random((5000, 500))}, "big.npz")
    seen = []
    proxy.fault = lambda *request: 503 if seen.append(request) or len(seen) % 9 == 0 else None
    cli.ok("convert", "big.npz", "-o", remote / "db.mdb")
    proxy.fault = lambda method, path: None
    cli.ok("diff", "big.npz", remote / "db.mdb")


@pytest.mark.parametrize("name", JOBS)
def test_overwrite_deletes_only_the_old_output(name, remote, cli):
    output = JOBS[name][0]
    notes = f"{output}/image/notes.txt" if "." not in output else output
    if "." not in output:
        cli.ok(*job(name, remote, "old.npz"))
    remote.files.pipe_file(remote / notes, b"%PDF-1.7 my thesis")
    before = remote.content()
    assert "already exists" in cli.fails(*job(name, remote), "--overwrite")
    assert remote.content() == before


def test_an_export_leaves_other_files_in_its_folder_alone(remote, cli):
    remote.files.pipe_file(remote / "inputs/notes.txt", b"mine\n")
    cli.ok(*job("export", remote, "old.npz"))
    cli.ok(*job("export", remote), "--overwrite")
    assert remote.content()["inputs/notes.txt"] == b"mine\n"


def test_a_source_is_not_replaced(remote, cli):
    remote.upload("new.npz")
    url = remote / "new.npz"
    assert "a source of this job" in cli.fails("convert", url, "-o", url, "--overwrite")


@pytest.mark.parametrize("replaces", [False, True])
def test_a_file_that_arrives_during_the_upload_is_not_lost(replaces, remote, proxy, cli):
    if replaces:
        cli.ok(*job("npz", remote, "old.npz"))

    def intrude(method, path):
        if method == "PUT" and path.endswith("journal.json"):
            remote.files.pipe_file(remote / "set.npz", b"mine")

    proxy.fault = intrude
    assert "something else has written here" in cli.fails(*job("npz", remote), "--overwrite")
    assert remote.content() == {"set.npz": b"mine"}


def test_two_jobs_do_not_mix(remote, proxy, cli, impatient, monkeypatch):
    fail_from(proxy, 4)
    cli.fails(*job("pictures", remote, "old.npz"))
    proxy.fault = lambda method, path: None
    monkeypatch.setenv("TENSORDB_STAGING_DIR", "on another machine")
    before = remote.content()
    for flag in ("--overwrite", "--resume"):
        assert "another job is uploading" in cli.fails(*job("pictures", remote), flag)
    assert remote.content() == before
    assert ".tensordb-upload" in cli.ok("clean", remote / "pictures").out
    assert remote.content() == {}


def test_slices_are_finalized(remote, cli):
    for part in ("0/2", "1/2"):
        assert remote.content() == {}
        cli.ok(*job("lmdb", remote), "--part", part)
    cli.ok("finalize", remote / "db")
    cli.ok("diff", "new.npz", remote / "db")


def test_a_saved_pipeline_has_the_urls_and_no_credentials(remote, cli):
    remote.upload("new.npz")
    urls = remote / "new.npz", remote / "db"
    cli.ok(
        "create",
        urls[0],
        "-o",
        urls[1],
        "--save-pipeline",
        "jobs/job.json",
        "--dry-run",
        notes="saved",
    )
    saved = json.loads(Path("jobs/job.json").read_text())
    assert (*saved["sources"], saved["output"]["path"]) == urls
    assert json.loads(cli.ok("run", "jobs/job.json", "--json").out)["path"] == urls[1]
    stored = b"".join([*remote.content().values(), Path("jobs/job.json").read_bytes()])
    assert seaweed.KEY.encode() not in stored
    assert seaweed.SECRET.encode() not in stored


@pytest.mark.parametrize(("replaces", "stop"), [(False, 2), (True, 4)])
def test_anothers_file_is_not_taken_for_a_stopped_upload(
    replaces, stop, remote, proxy, cli, impatient
):
    if replaces:
        cli.ok(*job("npz", remote, "old.npz"))
    fail_from(proxy, stop)
    cli.fails(*job("npz", remote), "--overwrite")
    proxy.fault = lambda method, path: None
    theirs = bytes(len(written_locally(cli, "npz", "new.npz")["set.npz"]))
    remote.files.pipe_file(remote / "set.npz", theirs)
    assert "something else has written" in cli.fails(*job("npz", remote), "--overwrite", "--resume")
    cli("clean", remote / "set.npz")
    assert remote.content()["set.npz"] == theirs


def test_a_late_request_replaces_nothing(remote, proxy, cli):
    def overtake(method, path):
        if method == "PUT" and path.endswith("/set.npz"):
            remote.files.pipe_file(remote / "set.npz", b"mine")

    proxy.fault = overtake
    assert "something else has written" in cli.fails(*job("npz", remote))
    assert remote.content()["set.npz"] == b"mine"


def test_of_two_jobs_that_start_at_once_one_is_refused(remote, proxy, cli):
    journal = {"fingerprint": "0", "digest": "0", "names": [], "new": {}, "old": {}}

    def overtake(method, path):
        if method == "PUT" and path.endswith("journal.json"):
            remote.files.pipe_file(path, json.dumps(journal).encode())

    proxy.fault = overtake
    assert "another job is uploading" in cli.fails(*job("npz", remote))
    assert list(remote.content()) == [".set.npz.tensordb-upload/journal.json"]


def test_unfinished_shards_name_their_output(remote, proxy, cli, impatient):
    proxy.fault = lambda method, path: (
        DROP if method == "PUT" and path.endswith("/set-00001-of-00002.parquet") else None
    )
    cli.fails(*job("parquet", remote))
    for name in ("", "set.parquet", "set-00000-of-00002.parquet"):
        assert f"run tensordb clean {remote / 'set.parquet'}." in cli.fails(
            "inspect", remote / name
        )


def test_a_bucket_itself_is_no_lmdb(cli, files):
    assert "a bucket itself cannot be" in cli.fails("create", "new.npz", "-o", "s3://datasets")
