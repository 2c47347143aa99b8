import pickle

import numpy as np
import pytest

import tensordb
from tensordb.codecs import pictures
from tensordb.core.batch import Batch
from tensordb.core.errors import OutputError, RecordError, SchemaError, TensorDBWarning, UsageError
from tensordb.core.text import natural_order
from tensordb.formats.base.shared_options import FileNaming
from tensordb.formats.images.format import Images
from tensordb.formats.sink import Checkpoint, OutputSpec, Stage
from tensordb.io.probe import Probe
from tests.formats.dataset_samples import find, read

PIXELS = np.random.default_rng(0).integers(0, 256, (600, 5, 6, 3), dtype=np.uint8)
PNG, JPEG = pictures.encode(PIXELS[0], "png"), pictures.encode(PIXELS[0], "jpg")


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes((PNG if name.lower().endswith("png") else JPEG) + name.encode())
    return root


def tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def write(batch, folder, interrupted=False, **options):
    """Drive the sink as a job does; an interrupted part is redone from an old checkpoint."""
    content = OutputSpec(batch.schema, len(batch), batch.row_keys is not None)
    sink = Images().sink(folder / "pictures", content, FileNaming(**options))
    stage = Stage(folder / "out", folder / "scratch")
    stage.scratch.mkdir(parents=True)
    sink.prepare(stage)
    done = []
    for part in sink.plan():
        writer = sink.open_part(stage, part, None)
        writer.write(sink.encode(batch[part.start : part.start + 1]))
        saved, rest = writer.checkpoint(), sink.encode(batch[part.start + 1 : part.stop])
        if interrupted:
            sink.open_part(stage, part, saved).write(rest)
            writer = sink.open_part(stage, part, saved)
        writer.write(rest)
        done.append(Checkpoint(writer.rows, writer.finish()))
    sink.commit(stage, done)
    [name] = sink.commit(stage, done)
    return stage.out / name


def test_a_flat_folder_sorts_naturally_and_counts_what_it_skips(tmp_path):
    random = np.random.default_rng(0)
    names = {"".join(random.choice(list("0019a -"), 4)) + ".JPG" for _ in range(200)}
    make(tmp_path, *names, ".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt")
    with pytest.warns(TensorDBWarning, match="skipped 1 file"):
        source = pickle.loads(pickle.dumps(find(tmp_path)))
    batch = read(source)
    assert batch.schema.names == ("image", "key")
    assert batch["key"].tolist() == sorted(names, key=natural_order)
    assert batch["image"].tolist() == [JPEG + key.encode() for key in batch.row_keys]
    assert source.details()["skipped_files"] == 1


def test_classes_are_numbered_by_code_point(tmp_path):
    make(tmp_path, "10/a.jpg", "2/b.jpg", "a/deep/c.png", "a/d.png")
    (tmp_path / "B").mkdir()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    batch = read(find(tmp_path))
    assert batch["key"].tolist() == ["10/a.jpg", "2/b.jpg", "a/d.png", "a/deep/c.png"]
    assert batch["label"].tolist() == [0, 1, 3, 3]


def test_which_folders_are_pictures(tmp_path):
    make(tmp_path, "set/train/cat/1.jpg", "set/val/cat/2.jpg", "mixed/preview.png")
    with pytest.raises(UsageError, match="glob"):
        find(tmp_path / "set")
    np.save(tmp_path / "mixed/data.npy", PIXELS)
    assert not Images().detect(Probe(tmp_path / "mixed"))
    (tmp_path / "mixed/preview.png").unlink()
    assert not Images().detect(Probe(tmp_path))


def test_files_and_globs(tmp_path):
    make(tmp_path, "x/a/1.jpg", "x/b/2.jpg")
    (tmp_path / "x/b/notes.txt").write_text("no picture")
    with pytest.warns(TensorDBWarning, match="skipped 1 file"):
        assert read(find(tmp_path / "x/*/*"))["key"].tolist() == ["a/1.jpg", "b/2.jpg"]
    assert read(find(tmp_path / "x/a/1.jpg"))["key"].tolist() == ["1.jpg"]
    (tmp_path / "1.txt").write_text("x/a/1.jpg 4")
    (tmp_path / "2.txt").write_text("x/b/2.jpg 5")
    assert read(find(tmp_path / "*.txt"))["label"].tolist() == [4, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_file(tmp_path, encoding):
    make(tmp_path, "my cats/a 1.jpg", "b.png")
    lines = ["path label", "my cats\\a 1.jpg 7", "", '"b.png"\t-1 ', "b.png x", "gone.jpg 2"]
    (tmp_path / "val.txt").write_bytes("\r\n".join(lines).encode(encoding))
    with pytest.warns(TensorDBWarning, match="'path label' as a title"):
        source = find(tmp_path / "val.txt")
    batch = read(source, [0, 1])
    assert batch["key"].tolist() == ["my cats/a 1.jpg", "b.png"]
    assert batch["label"].tolist() == [7, -1]
    for row, line in ((2, "line 5"), (3, "line 6")):
        with pytest.raises(RecordError, match=line):
            read(source, [row])


def test_audit_finds_a_truncated_picture(tmp_path):
    make(tmp_path, "a.jpg")
    (tmp_path / "b.jpg").write_bytes(JPEG[:-30])
    [error] = find(tmp_path).audit()
    assert "b.jpg" in str(error)


def test_a_folder_is_written_as_it_was_read(tmp_path):
    folder = make(tmp_path / "in", "cat/1.JPEG", "cat/x/é 2.png", "dog/1.jpg")
    assert tree(write(read(find(folder)), tmp_path)) == tree(folder)


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_labels_without_keys_read_back(tmp_path, axes, interrupted):
    labels = np.sort(np.random.default_rng(0).choice([1, 2, 10, 11], 600))
    batch = Batch({"image": PIXELS.transpose(axes), "label": labels})
    back = read(find(write(batch, tmp_path, interrupted)))
    assert back["key"][-1] == "11/0000599.png"
    assert np.array_equal(back["label"], labels)
    assert np.array_equal([pictures.decode(data) for data in back["image"]], PIXELS)


@pytest.mark.parametrize("keys", [{}, {"key": ["a/1.png", "a/2.png"]}])
def test_labels_that_folders_cannot_say_go_in_a_list(tmp_path, keys):
    with pytest.warns(TensorDBWarning, match="labels.txt"):
        folder = write(Batch({"image": PIXELS[:2], "label": [-1, 5], **keys}), tmp_path)
    batch = read(find(folder / "labels.txt"))
    assert batch["label"].tolist() == [-1, 5]


def test_names_and_folders(tmp_path):
    batch = Batch({"a": [JPEG], "b": PIXELS[:1, :, :, 0]})
    names = {"": "{column}{index}.bmp"}
    with pytest.warns(TensorDBWarning, match="came already encoded"):
        files = tree(write(batch, tmp_path, names=names, first_index=3, folders={"b": "masks"}))
    assert files["a/a3.jpg"] == JPEG
    assert pictures.sniff(files["masks/b3.bmp"]) == "bmp"


def test_keys_stay_inside_the_output(tmp_path):
    keys = ["../../up.png", "/top/x.png", "..", "a\n.jpg", ".hidden"]
    folder = write(Batch({"image": [PNG] * 5, "key": keys}), tmp_path)
    assert set(tree(folder)) == {"up.png", "top/x.png", "_.png", "a_.png", "_.hidden.png"}


@pytest.mark.parametrize("interrupted", [False, True])
def test_rows_of_different_parts_cannot_share_a_file(tmp_path, interrupted):
    keys = [f"{row % 599}.png" for row in range(600)]
    with pytest.raises(OutputError, match=r'names="\{index:07d\}"'):
        write(Batch({"image": [PNG] * 600, "key": keys}), tmp_path, interrupted)


@pytest.mark.parametrize(
    ("columns", "hint"),
    [
        ({"image": PIXELS[:1] / 255}, r"image \|= mul\(255\) \| round"),
        ({"image": [PNG], "label": [1], "score": [0.5]}, r"columns=\['image', 'label'\]"),
        ({"image": [b"text"]}, "row 0.*not a picture"),
    ],
)
def test_what_a_folder_cannot_hold_is_refused(tmp_path, columns, hint):
    with pytest.raises(SchemaError, match=hint):
        write(Batch(columns), tmp_path)


def test_a_label_that_would_not_read_back_is_refused(tmp_path):
    data = {"image": np.zeros((2, 2, 2), np.uint8), "label": [1, 2**40]}
    with pytest.raises(SchemaError, match="row 1, column 'label'"):
        tensordb.write(data, tmp_path / "out", "images")


def test_joined_class_folders_give_each_name_one_label(tmp_path):
    make(tmp_path, "a/cat/1.png", "a/dog/2.png", "b/ant/3.png", "b/dog/4.png")
    with pytest.warns(TensorDBWarning, match="ant, cat, dog"):
        joined = tensordb.open([tmp_path / "a", tmp_path / "b"])
    assert joined.load()["label"].tolist() == [1, 2, 0, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"version https://git-lfs.github", "LFS"), (b"<html>404", "web page")],
)
def test_what_a_failed_download_leaves_is_a_bad_row(tmp_path, content, cause):
    (make(tmp_path, "a.jpg") / "b.jpg").write_bytes(content)
    with pytest.raises(RecordError, match=f"b.jpg, row 1: .*{cause}"):
        tensordb.open(tmp_path).load()
    with pytest.warns(TensorDBWarning, match=r"skipped .*b.jpg"):
        assert len(tensordb.open(tmp_path, on_error="skip")) == 1


@pytest.mark.parametrize("line", ["a.jpg cat", "a.jpg", "a.jpg b.png", "a.jpg 0.5"])
def test_another_kind_of_list_is_given_a_way_to_be_read(cli, here, line):
    (make(here, "a.jpg") / "list.txt").write_text(f"{line}\n{line}\n")
    flags = ["--from", "csv:space,no-header", "--files", "column_0"]
    assert " ".join(flags[:2]) in cli.fails("dump", "list.txt")
    assert "JPG picture" in cli.ok("dump", "list.txt", *flags).out
