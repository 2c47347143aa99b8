"""Sources on a real S3 server."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.formats.test_contract import NOTES_OF_RANDOM_VALUES, READ_ONLY, WRITABLE, batch_for
from tests.s3 import seaweed
from tests.s3.proxy import CUT, DROP
from tests.support import COMMAND, assert_same

pytestmark = NOTES_OF_RANDOM_VALUES
BUILT_IN = [name for name in WRITABLE if name != "fvecs"]


def rows_of(count, width=1024, seed=0):
    return np.random.default_rng(seed).random((count, width), dtype=np.float32)


def stored(remote, name, rows, **options):
    tensordb.write({"data": rows}, f"local/{name}", **options)
    remote.files.put("local/", remote / "local/", recursive=True)
    shutil.rmtree("local")
    return remote / f"local/{name}"


@pytest.mark.parametrize("name", [*BUILT_IN, *READ_ONLY])
def test_every_format_reads_as_it_does_locally(name, remote):
    Path("set").mkdir()
    if name in READ_ONLY:
        READ_ONLY[name](Path("set"))
        path = next(map(str, Path("set").glob("data*")), "set")
    else:
        holds = WRITABLE[name]
        path = f"set/out{holds.suffix}"
        tensordb.write(batch_for(3, 40, holds), path, holds.to, **holds.options)
    remote.upload("set")
    format = WRITABLE[name].to if name in WRITABLE and WRITABLE[name].text else None
    local, far = (tensordb.open(at, format=format) for at in (path, remote / path))
    assert (far.format, far.schema) == (local.format, local.schema)
    assert_same(far.load(), local.load())
    assert tensordb.verify(remote / path, format=format).ok


def test_globs_joins_archives_and_the_files_that_a_job_names(remote, cli):
    Path("set").mkdir()
    for part in range(3):
        np.save(f"set/x{part}.npy", np.arange(4) + 4 * part)
    Path("set/names.csv").write_text("data,name\n" + "".join(f"{n},n{n}\n" for n in range(12)))
    shutil.make_archive("packed", "zip", "set")
    remote.upload("set")
    remote.upload("packed.zip")
    for pattern in ("set/x*.npy", "*/x?.npy", "**/*.npy", "packed.zip/x*.npy"):
        assert tensordb.open(remote / pattern).load()["data"].tolist() == list(range(12))
    joined = tensordb.open({"a": remote / "set/x0.npy", "b": "set/x1.npy"})
    assert joined[1] == {"a": 1, "b": 5}
    step = f'lookup("{remote / "set/names.csv"}", on=data)'
    assert "n5" in cli.ok("dump", remote / "set/x1.npy", "-s", step).out
    found = json.loads(cli.ok("inspect", remote / "set/x0.npy", "--json").out)
    assert found["paths"] == [remote / "set/x0.npy"]


@pytest.mark.parametrize("name", ["big_lmdb", "big.mindrecord", "big.parquet", "big.npy"])
def test_looking_moves_little_and_a_full_read_moves_little_more_than_the_file(
    name, remote, proxy, cli
):
    rows = rows_of(25_000)
    url = stored(remote, name, rows)
    size = remote.files.du(remote.key)
    cli.ok("inspect", url)
    assert proxy.received < 5e6
    for row in (12_345, 24_999):
        proxy.requests.clear()
        assert (tensordb.open(url)[row]["data"] == rows[row]).all()
        assert proxy.received < 20e6
    proxy.requests.clear()
    subprocess.run([*COMMAND, "convert", url, "-o", "copy.npy"], check=True)
    assert (np.load("copy.npy") == rows).all()
    assert proxy.received < 1.1 * size
    assert len(proxy.requests) < 400


def test_a_cache_that_is_too_small_changes_nothing(remote, monkeypatch):
    rows = rows_of(3000)
    url = stored(remote, "db_lmdb", rows)
    monkeypatch.setenv("TENSORDB_CACHE_BYTES", "500000")
    subprocess.run(
        [*COMMAND, "convert", url, "-o", "copy.npy", "-s", "slice(0, None, 7)"], check=True
    )
    assert (np.load("copy.npy") == rows[::7]).all()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_is_read_in_workers(method, remote):
    rows = rows_of(2000)
    dataset = tensordb.open(stored(remote, "db_lmdb", rows))
    assert (dataset[:300].load()["data"] == rows[:300]).all()  # Which leaves requests under way.
    results = multiprocessing.get_context(method).SimpleQueue()
    work = "results.put([float(dataset[row]['data'].sum()) for row in range(0, 2000, 97)])"
    worker = multiprocessing.get_context(method).Process(
        target=exec, args=[work, {"dataset": dataset, "results": results}]
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
    assert results.get() == [float(row.sum()) for row in rows[::97]]


@pytest.mark.parametrize("how", [["--workers", 2], ["--workers", 2, "--cluster", "local"]])
def test_a_job_runs_in_workers_from_one_url_to_another(how, remote, cli):
    rows = rows_of(1500)
    url = stored(remote, "in.mindrecord", rows)
    cli.ok("create", url, "-o", remote / "out", "--shards", 4, "-s", "data |= mul(2)", *how)
    assert (tensordb.open(remote / "out").load()["data"] == 2 * rows).all()


@pytest.mark.parametrize("fault", [500, 503, DROP, CUT])
def test_failed_requests_are_retried(fault, remote, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    rows, seen = rows_of(600), []
    url = stored(remote, "db_lmdb", rows)
    proxy.fault = lambda *request: fault if seen.append(request) or len(seen) % 4 == 0 else None
    assert (tensordb.open(url).load()["data"] == rows).all()
    assert len(seen) > 8


def test_a_lost_connection_skips_no_row(remote, proxy, cli, impatient):
    tensordb.write(tensordb.sample("classic", 30), "inputs", "bin")
    remote.upload("inputs")
    proxy.fault = lambda method, path: DROP if path.endswith("0000020.bin") else None
    error = cli.fails("create", remote / "inputs", "-o", "db", "--on-error", "skip")
    assert "0000020.bin: the request failed, and so did its retries" in error
    assert not Path("db").exists()


@pytest.mark.parametrize("change", ["same size", "shorter", "removed"])
@pytest.mark.parametrize("name", ["db.mdb", "x.npy"])
def test_an_object_that_changes_is_an_error(name, change, remote):
    url = stored(remote, name, rows_of(2000))
    dataset = tensordb.open(url)
    dataset[0]
    stored(remote, name, rows_of(2000 if change == "same size" else 5, seed=1))
    if change == "removed":
        remote.files.rm_file(url)
    with pytest.raises(tensordb.TensorDBError, match=f"{url}: the file was changed") as error:
        dataset.load()
    assert error.value.kind == "environment"
    if change == "same size":
        assert (tensordb.open(url).load()["data"] == rows_of(2000, seed=1)).all()


def test_a_change_after_the_last_read_stops_the_job(remote):
    url = stored(remote, "x.npy", rows_of(4))

    def change(done, total):
        if done == total:
            np.save("other.npy", rows_of(4, seed=1))
            remote.files.put_file("other.npy", url)

    with pytest.raises(tensordb.TensorDBError, match="changed while it was being read"):
        tensordb.write(url, "db_lmdb", progress=change)
    assert not Path("db_lmdb").exists()


def test_a_worker_of_an_earlier_job_sees_the_new_object(remote):
    url = stored(remote, "x.npy", rows_of(4))
    tensordb.open(url).load()
    stored(remote, "x.npy", rows_of(4, seed=1))
    script = f"import pickle, sys, tensordb; pickle.dump(tensordb.open({url!r}), sys.stdout.buffer)"
    sent = subprocess.run([COMMAND[0], "-c", script], check=True, capture_output=True).stdout
    assert (pickle.loads(sent).load()["data"] == rows_of(4, seed=1)).all()


@pytest.mark.parametrize("writes", [False, True])
def test_a_wrong_secret_no_secret_and_a_missing_bucket(writes, remote, cli, monkeypatch, files):
    url = stored(remote, "x.npy", rows_of(4))
    np.save("x.npy", rows_of(4))

    def error(url):
        job = ["convert", "x.npy", "-o", url] if writes else ["inspect", url]
        done = subprocess.run([*COMMAND, *job, "--debug"], capture_output=True, text=True)
        assert done.returncode == 2
        assert seaweed.SECRET not in done.stderr
        assert "wrong-secret" not in done.stderr
        return done.stderr.splitlines()[-1]

    assert error("s3://absent/x.npy").startswith("error: s3://absent: there is no such bucket")
    assert not files.exists("absent")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    assert "access is denied (Forbidden). Check AWS_ACCESS_KEY_ID" in error(url)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "access is denied (Unable to locate credentials)" in error(url)


def test_a_signed_url_is_read_and_never_shown(remote, cli):
    rows = rows_of(100)
    signed = remote.files.url(stored(remote, "x.npy", rows))
    query = signed.partition("?")[2]
    shown = cli.ok("inspect", signed).out + cli.ok("create", signed, "-o", "db", "--json").out
    assert (tensordb.open("db").load()["data"] == rows).all()
    shown += cli.fails("create", signed, "-o", "db2", "--save-pipeline", "job.json")
    shown += cli("inspect", signed.replace("x.npy", "y.npy"), "--debug").err
    written = b"".join(file.read_bytes() for file in Path("db").iterdir())
    for part in query.split("&"):
        assert part not in shown
        assert part.encode() not in written
    assert not Path("job.json").exists()
