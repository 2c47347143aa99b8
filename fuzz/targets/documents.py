"""JSON documents, lines of labels, annotations, models, and the files that steps read."""

import json
from functools import partial

import numpy as np

import tensordb
from fuzz.harness import Target, gather, lay_out, picture, read_dataset
from fuzz.targets.tables import read_text_table
from tests import model_files

_COCO = {
    "images": [{"id": 7, "file_name": "a.png", "height": 4, "width": 5}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [0, 1, 2.5, 2], "iscrowd": 0}],
    "categories": [{"id": 3, "name": "cat"}],
}
_FOUND = [{"image_id": 7, "category_id": 3, "bbox": [0, 1, 2, 2], "score": 0.5}]
_VOC = (
    b"<annotation><size><width>5</width><height>4</height></size><object><name>cat</name><bndbox>"
    b"<xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>2.5</ymax></bndbox></object></annotation>"
)
_RESULT_FILES = ["tensordb.json", "0000000_0.bin", "0000001_0.bin"]


def json_examples(folder):
    yield [b'[{"a": [1, 2.5], "b": {"c": "x"}},\n {"a": [], "b": null}]']
    yield [b'{"a.jpg": 1,\n "b.jpg": 2}', b"label=uint8"]


def read_coco(pieces, folder):
    """The annotations, and then a results file."""
    lay_out(folder, ["truth.json", "found.json"], pieces)
    read_dataset(folder / "truth.json", format="coco")
    list(tensordb.pairs(folder / "found.json", folder / "truth.json", format="coco"))


def coco_examples(folder):
    yield [json.dumps(document).encode() for document in (_COCO, _FOUND)]


def read_model(pieces, folder):
    (folder / "model.onnx").write_bytes(pieces[0])
    data = {"x": np.ones((2, 4), np.float32)}
    tensordb.write(data, folder / "out", "bin", model=folder / "model.onnx", dry_run=True)


def model_examples(folder):
    model_files.linear(folder / "a.onnx", batch="n")
    model_files.write_mindir(folder / "b", [("x", "float32", [2, 4])], [("int32", [-1])] * 2)
    yield from ([(folder / name).read_bytes()] for name in ("a.onnx", "b"))


def read_results(pieces, folder):
    lay_out(folder, _RESULT_FILES, pieces)
    read_dataset(folder, format="results")


def results_examples(folder):
    tensordb.write({"y": [[1.5], [2.5, 3]]}, folder / "out", "results")
    yield gather(folder / "out", _RESULT_FILES)


def read_preprocessing(pieces, folder):
    (folder / "c.json").write_bytes(pieces[0])
    (folder / "a.png").write_bytes(picture())
    tensordb.open(folder / "a.png", steps=f'image |= preprocess("{folder}/c.json")').load()


def preprocessing_examples(folder):
    for config in (
        {"image_processor_type": "CLIPImageProcessor", "size": 6, "crop_size": [4, 5]},
        {"image_processor_type": "ConvNextImageProcessor", "size": 6, "crop_pct": 0.9},
        {"image_processor_type": "DetrImageProcessor", "size": 6, "max_size": 7, "pad_size": 8},
        {"pretrained_cfg": {"input_size": [3, 4, 4], "crop_pct": 0.9, "std": [1, 2, 3]}},
    ):
        yield [json.dumps(config).encode()]


TARGETS = [
    Target("json", partial(read_text_table, "json"), json_examples),
    Target("labels", partial(read_text_table, "lines:labels"), lambda _: [[b"a 1\nb:-2.5\n"]]),
    Target("coco", read_coco, coco_examples),
    Target("voc", partial(read_text_table, "voc"), lambda _: [[_VOC]]),
    Target("model", read_model, model_examples),
    Target("results", read_results, results_examples),
    Target("preprocessing", read_preprocessing, preprocessing_examples),
]
