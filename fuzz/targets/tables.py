"""Tables: CSV, JSON Lines, lists of pictures, Parquet's footer, and Arrow's headers."""

import gzip
from functools import partial

import tensordb
from fuzz.harness import Target, lay_out, nested_rows, picture, read_dataset, table

_PICTURE = picture()


def read_text_table(format, pieces, folder):
    """A file's text, and then any declared columns."""
    path = folder / "table"
    path.write_bytes(pieces[0])
    schema = [piece.decode(errors="replace") for piece in pieces[1:]]
    read_dataset(path, format=format, schema=schema)


def csv_examples(folder):
    tensordb.write(table(2), folder / "a.csv", columns=["label", "text", "x"])
    yield [(folder / "a.csv").read_bytes()]
    yield [b'id,name,score,ok\r\n007,"two\nlines ""q""",1.5e3,true\r\n8,,nan,false\r\n']
    yield [b"a\tb\tc\n1\t2\t3.5\n4\t5\t-inf\n"]
    yield [b"a;b\n1,5;2\n2,5;3\n"]
    yield ["label,p0,p1\n1,2,3\n4,5,6\n".encode("utf-16")]
    yield [gzip.compress(b"a,b\n1,x\n", mtime=0)]
    yield [b'a,b,c\n1,"[1,2]",0.5\n2,"[3,4]",1\n', b"a=uint8", b"b=int16[2]", b"c=float16"]


def jsonl_examples(folder):
    for job, data in enumerate([table(2), nested_rows()]):
        tensordb.write(data, folder / f"{job}.jsonl")
        text = (folder / f"{job}.jsonl").read_bytes()
        yield [text]
    yield [text, b"id=uint8", b"score=float16?"]
    yield [b'{"a":[[1,2],[3,4]],"b":null}\n\n{"a":[[NaN]],"b":["x"]}\n', b"a=float32[-1,-1]"]


def read_picture_list(pieces, folder):
    lay_out(folder, ["a.png", "cats/b c.png"], [_PICTURE, _PICTURE])
    path = folder / "list.txt"
    path.write_bytes(pieces[0])
    named = tensordb.open(path).source.files()
    # A mutated line can name any file on this machine.
    if all(file.is_relative_to(folder) and ".." not in file.parts for file in named):
        read_dataset(path)


def picture_list_examples(folder):
    yield [b'a.png 0\n"cats/b c.png" 1\n']
    yield [b"# notes\npath label\r\n./a.png 3\r\ncats\\b c.png -1\r\nmissing.jpg 2\r\n"]
    yield ["a.png 0\n".encode("utf-16")]


def read_parquet(pieces, folder):
    """The footer, and then the pages."""
    footer, pages = pieces[0], b"".join(pieces[1:])
    path = folder / "a.parquet"
    path.write_bytes(pages + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    read_dataset(path)


def parquet_examples(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    tensordb.write(table(2), folder / "ours.parquet")
    tensordb.write(nested_rows(), folder / "nested.parquet")
    plain = pa.table({"n": [1, None, 3], "list": [[1.5], [], [2.5]], "text": ["a", "b", "a"]})
    pq.write_table(plain, folder / "plain.parquet", row_group_size=2, store_schema=False)
    for path in sorted(folder.glob("*.parquet")):
        data = path.read_bytes()[:-4]
        start = len(data) - 4 - int.from_bytes(data[-4:], "little")
        yield [data[start:-4], data[:start]]


def read_arrow(pieces, folder):
    path = folder / "a.arrow"
    path.write_bytes(b"".join(pieces))
    read_dataset(path)


def arrow_examples(folder):
    """A compressed batch is cut into slices, however small it is."""
    import pyarrow as pa

    tensordb.write(table(2), folder / "ours.arrow")
    tensordb.write(nested_rows(), folder / "nested.feather")
    kinds = pa.array(["a", None, "a"]).dictionary_encode()
    plain = pa.table({"kind": kinds, "list": [[{"x": 1.5}], [], None], "text": ["a", "b", ""]})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(str(folder / "lz4.arrow"), plain.schema, options=options) as writer:
        writer.write_table(plain, max_chunksize=2)
    for name in ("ours.arrow", "nested.feather", "lz4.arrow"):
        yield [(folder / name).read_bytes()]


TARGETS = [
    Target("csv", partial(read_text_table, "csv"), csv_examples),
    Target("jsonl", partial(read_text_table, "jsonl"), jsonl_examples),
    Target("picture_list", read_picture_list, picture_list_examples),
    Target("parquet", read_parquet, parquet_examples),
    Target("arrow", read_arrow, arrow_examples),
]
