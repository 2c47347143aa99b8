"""JSON documents, lines of text, COCO and VOC."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError
from tensordb.io import json_files
from tests.evaluation.detections import write_coco
from tests.formats.dataset_samples import voc_xml, write_voc
from tests.steps.running import encoded
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("here")
ROWS = [
    {"text": f'naïve "{n}" ] }}', "x": [n * 1.25e-3, 1e5], "m": {"n": n * 1001}} for n in range(30)
]


def opened(name, content, **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tensordb.open(name, **options)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gzip"])
@pytest.mark.parametrize("piece", [1, 7, 1 << 16])
def test_a_list_is_read_as_json_lines_are(monkeypatch, indent, encoding, piece):
    monkeypatch.setattr(json_files, "_PIECE", piece)
    text = json.dumps(ROWS, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    data = gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
    expected = opened("a.jsonl", "\n".join(map(json.dumps, ROWS))).load()
    assert_same(opened("a.json", data).load(), expected)


def test_a_list_of_values_and_a_map():
    assert opened("a.json", "[1.5, 2]").load()["value"].tolist() == [1.5, 2]
    batch = opened("b.json", '{\n"b.jpg": 3,\n"a.jpg": 1}').load()
    assert (batch["key"].tolist(), batch["label"].tolist()) == (["b.jpg", "a.jpg"], [3, 1])
    assert batch.row_keys.tolist() == ["b.jpg", "a.jpg"]


def test_a_map_on_one_line_is_still_one_row_unless_asked():
    assert opened("a.json", '{"a": 3, "b": 1}').load().to_rows() == [{"a": 3, "b": 1}]
    assert len(tensordb.open("a.json", format="json")) == 2


@pytest.mark.filterwarnings("ignore::tensordb.TensorDBWarning")
@pytest.mark.parametrize("data", ["x.npy", "a.png"])
@pytest.mark.parametrize(
    "other", ["meta.json", "notes.txt", "coco.json", "a.xml", "Annotations/a.xml", "model.onnx"]
)
def test_a_folder_still_opens_beside_documents(data, other):
    coco, _ = write_coco()
    os.mkdir("data")
    if data == "x.npy":
        tensordb.write({"x": np.zeros((1, 9000))}, "data/x.npy")
    else:
        Path("data", data).write_bytes(encoded(np.zeros((2, 2), np.uint8)))
    expected = tensordb.open("data").load()
    texts = {"meta.json": '{\n "a": 1\n}', "coco.json": json.dumps(coco, indent=1)}
    Path("data", other).parent.mkdir(exist_ok=True)
    Path("data", other).write_text(
        "<annotation></annotation>" if "xml" in other else texts.get(other, "hello")
    )
    assert_same(tensordb.open("data").load(), expected)


def test_a_table_is_not_taken_to_describe_a_model():
    os.mkdir("data")
    Path("data/rows.csv").write_text("a,b\n1,2\n")
    Path("data/model.onnx").write_bytes(bytes(1000))
    assert len(tensordb.open("data")) == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[\n{"a": 1},\n{"a": 2', "line 3: this is not valid JSON"),
        ('[{"a": 1},]', "not valid JSON"),
        ('[{"a": 1}]\n[]', "line 2.*more follows"),
        ('{\n"a": 1,\n"a": 2}', "line 3: the name 'a' is also on line 2"),
        ("[" * 100_000, "nested too deeply"),
        (b'[\n"caf\xe9"]', "line 2: the text is not UTF-8"),
    ],
    ids=range(6),
)
def test_bad_json(text, said):
    with pytest.raises(TensorDBError, match=said):
        opened("a.json", text)


def test_lines_of_text_keep_blank_ones_in_their_places():
    dataset = opened("a.txt", "\ufeffIt is, well, fine.\r\n\r\n  Really 2\n\n")
    assert dataset.load()["text"].tolist() == ["It is, well, fine.", "", "  Really 2"]


def test_lines_of_labels():
    batch = opened("a.txt", "my file 1\n\nb:  -2\n", format="lines:labels").load()
    assert batch.to_rows() == [{"key": "my file", "label": 1}, {"key": "b", "label": -2}]
    with pytest.raises(TensorDBError, match=r"line 2.*as a name and a label"):
        opened("a.txt", "a 1\nb\n", format="lines:labels").load()


@pytest.mark.parametrize("indent", [None, 1])
def test_coco(indent):
    coco, _ = write_coco()
    os.makedirs("annotations")
    os.makedirs("val2017")
    for image in coco["images"]:
        Path("val2017", image["file_name"]).write_text(str(image["id"]))
    dataset = opened("annotations/instances_val2017.json", json.dumps(coco, indent=indent))
    assert dataset.schema["labels"].classes == ("car", "cat", "dog", "toothbrush")
    for row, image in zip(dataset, coco["images"], strict=True):
        own = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
        assert (row["key"], row["image"]) == (image["file_name"], str(image["id"]).encode())
        assert row["boxes"].tolist() == [
            [x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in own)
        ]
        assert row["category_ids"].tolist() == [each["category_id"] for each in own]
        assert row["labels"].tolist() == [[3, 17, 18].index(each["category_id"]) for each in own]
        assert row["crowd"].tolist() == [each["iscrowd"] for each in own]


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("annotations", {"image_id": -5}, "image_id -5, which is not listed"),
        ("annotations", {"category_id": 4}, "category_id 4"),
        ("annotations", {"bbox": [1, 2, 3]}, "'bbox'"),
        ("images", {"file_name": None}, "'file_name'"),
        ("categories", {"id": 3}, "have the id 3"),
    ],
)
def test_bad_coco(name, change, said):
    coco, _ = write_coco()
    coco[name][0] |= change
    with pytest.raises(TensorDBError, match=said):
        opened("bad.json", json.dumps(coco))


def test_a_picture_is_never_read_from_outside_its_folder():
    coco, _ = write_coco()
    os.mkdir("set")
    Path("secret").write_text("x")
    Path("set", coco["images"][1]["file_name"]).write_text("y")
    coco["images"][0]["file_name"] = "../secret"
    with pytest.raises(TensorDBError, match="leads out"):
        opened("set/a.json", json.dumps(coco))[0]


def test_voc():
    write_voc(Path("voc"))
    dataset = tensordb.open("voc")
    assert dataset.schema["labels"].classes == ("cat", "dog")
    assert [row["key"] for row in dataset] == [f"{n}.png" for n in range(5)]
    assert dataset[2]["boxes"].tolist() == [[1, 2, 4.5, 6]] * 2
    assert (dataset[2]["labels"].tolist(), dataset[2]["difficult"].tolist()) == (
        [1, 0],
        [False, True],
    )
    assert dataset[0]["boxes"].shape == (0, 4)
    assert_same(tensordb.open("voc/Annotations").load(), dataset.load())
    os.makedirs("voc/ImageSets/Main")
    assert opened("voc/ImageSets/Main/test.txt", "3\n1\n").load()["key"].tolist() == [
        "3.png",
        "1.png",
    ]
    Path("names.txt").write_text("dog\nbird\ncat\n")
    assert tensordb.open("voc", classes="names.txt")[2]["labels"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (voc_xml(1)[:-9], "not valid XML"),
        (voc_xml(1).replace("4.5", "wide"), "bndbox/xmax is 'wide'"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + voc_xml(1), "entities"),
    ],
    ids=range(3),
)
def test_bad_voc(text, said):
    with pytest.raises(TensorDBError, match=rf"a\.xml: .*{said}"):
        opened("a.xml", text)


def test_preview_draws_boxes_and_masks_in_their_places():
    image, mask = np.zeros((1, 64, 64, 3), np.uint8), np.zeros((1, 64, 64), np.uint8)
    mask[0, 40:, 40:] = 1
    tensordb.write({"image": image, "boxes": [[[4.0, 8, 20, 30]]], "mask": mask}, "a.npz")
    plain = np.asarray(tensordb.preview("a.npz", columns=["image"]).image)
    top, left = np.argwhere((plain == 0).all(axis=2)).min(axis=0)
    found = tensordb.preview("a.npz")
    assert (found.boxes, found.masks, list(found.columns)) == ("boxes", "mask", ["image", "mask"])
    drawn = np.asarray(found.image)[top : top + 128, left : left + 128].any(axis=2)
    assert drawn[16, 8:41].all() and drawn[60, 8:41].all() and drawn[80:, 80:].all()
    assert not drawn[18:58, 10:39].any() and not drawn[62:79].any()
