import gzip

import pytest

from tensordb.core.errors import FormatError, LimitError
from tensordb.formats.text_files import read_lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_however_saved(tmp_path, encoding, ending):
    lines = ["a b.jpg 0", "", "猫.jpg\u2028 1"]
    (tmp_path / "t").write_bytes(ending.join([*lines, ""]).encode(encoding))
    assert list(read_lines(tmp_path / "t")) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n\xe9\n", "line 2.*UTF-8"),
        ("a\nb".encode("utf-16")[:-1], "line 2.*UTF-8"),
        (gzip.compress(b"a\n" * 99, mtime=0)[:-9], "gzip"),
    ],
)
def test_damage_is_named(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(FormatError, match=message):
        list(read_lines(tmp_path / "t"))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "100")
    (tmp_path / "t").write_text("a" * 1000)
    with pytest.raises(LimitError):
        list(read_lines(tmp_path / "t"))
