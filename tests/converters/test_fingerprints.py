"""`--resume` knows a finished output by its fingerprint, so a released job's must never change.

The values are those that commit 5f8b9b7 stores. A new option or column field may enter a
fingerprint only in jobs that use it.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tensordb.codecs.tensorprotos import checksum
from tensordb.formats.lmdb.database import Database
from tensordb.formats.mindrecord.shards import open_set
from tests.support import ROOT

RELEASED = ROOT / "tests/fixtures/released/1"
PLUGIN = "import tensordb\n\n\n@tensordb.step\ndef doubled(x):\n    return x * 2\n"

JOBS = {
    "create week1 -o db": "4ff0c20f17dd6af7ca639ed40956ad3a",
    "create week1 week2 -o db": "8f7789fbbe06711937614e0c7b2ad504",
    "export-bin week1 -s 'image |= decode' --name '{stem}.bin' -o out": (
        "9a899ffc3d3c80c4ca639ed40956ad3a"
    ),
    "convert week1 -o out.mindrecord": "18cf4efcddb352d4ca639ed40956ad3a",
    "create list.txt -o db": "4ff0c20f17dd6af71a17663633f3f6e9",
    "create old/lmdb -o db": "14e0e611e46c4b04dddcbaae2db46c11",
    "create old/lmdb --compact --shards 2 --key-format '{index:04d}' -o db": (
        "ce5e0c1d8f10223cdddcbaae2db46c11"
    ),
    "create old/set.mindrecord0 --on-error skip -o db": "9264dc979c6a5c6c7c1ff842d56a6c54",
    "create old/table.parquet -o db": "d19dd7eb3790faae5995c04fbc8fcfdf",
    "create table.csv -o db": "2bb6f243012c78e081ab0e79be0b1c59",
    "create table.jsonl -o db": "7d32c6a1b5e10743411e352aeffc2be5",
    "create old/bin old/lmdb-keyed.mdb -o db": "a8b4340b2d8bfa104ad5cb27d2f1816d",
    "create a=old/bin::x b=week1::label -o db": "af587c64ab4841028b4bfce6d946d255",
    "create old/bin --plugin plugin.py -s 'label |= doubled' -o db": (
        "e713a1bb5fbd26fc2cf43940c09b029c"
    ),
    "convert old/bin -c x,label --shards 2 -o out.mindrecord": "e39953d50e635dc82cf43940c09b029c",
    "export-bin old/bin -c x,label -b 2 --last-batch pad --npy label=y -o out": (
        "11fc4be70dd6879c2cf43940c09b029c"
    ),
    "export-bin old/bin -c x --first-index 1 --folder x=in --expect 'x=float32[1,2]' -o out": (
        "f674ea2d4b978ec12cf43940c09b029c"
    ),
    "create old/bin -c x,label --rows 1: --seed 3 -s 'shuffle(2)' -o db": (
        "168a3e898be0aa8e2cf43940c09b029c"
    ),
    "sample llnet --count 2 -o out_lmdb": "8fba4c1ecde29530d4735e3a265e16ee",
}


@pytest.fixture
def sources(here):
    """Every byte is given here or in a frozen fixture, so that no library's version matters."""
    shutil.copytree(RELEASED, here / "old")
    for shade, name in enumerate(["week1/ant/a", "week1/cat/b", "week1/dog/c", "week2/dog/d"]):
        Path(name).parent.mkdir(parents=True)
        Path(f"{name}.ppm").write_bytes(b"P6 2 2 255 " + bytes([shade] * 12))
    Path("list.txt").write_bytes(b"week1/cat/b.ppm 1\nweek1/ant/a.ppm 0\n")
    Path("table.csv").write_bytes(b"id,score,name\n1,0.5,ann\n2,1.5,bob\n")
    Path("table.jsonl").write_bytes(b'{"id": 1, "ids": [1]}\n{"id": 2, "ids": [2, 3]}\n')
    Path("plugin.py").write_bytes(PLUGIN.encode())


def stored_fingerprint(output):
    if (output / "tensordb.json").exists():
        return json.loads((output / "tensordb.json").read_bytes())["fingerprint"]
    if output.is_dir():
        return json.loads(checksum.manifest_of(Database(output).first()[1]))["fingerprint"]
    return open_set(min(Path().glob(f"{output}*")))[0].fingerprint


@pytest.mark.parametrize("job", JOBS)
def test_a_released_job_keeps_its_fingerprint(cli, sources, job):
    words = shlex.split(job)
    cli.ok(*words, "-q")
    assert stored_fingerprint(Path(words[-1])) == JOBS[job]
    assert "Nothing to do" in cli.ok(*words, "--resume", notes=...).out
