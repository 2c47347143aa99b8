"""The manual's recipes for published models, judged by their publishers' own code."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage import data

import tensordb
from tests.evaluation.runners import leave_results
from tests.examples import manual
from tests.steps.running import identical

# The labels and the boxes are model-labelled, and only roughly right.
PHOTOS = {
    "astronaut": (895, [(1, [20, 15, 345, 495])]),
    "chelsea": (285, [(17, [0, 0, 420, 300])]),
    "coffee": (967, [(47, [170, 18, 240, 280]), (50, [320, 60, 105, 270]), (67, [0, 0, 600, 400])]),
}
SENTENCES = {
    "A charming and often affecting journey.": 1,
    "Unflinchingly bleak, desperate and dull.": 0,
    "I LOVED it; the café scene is wonderful!": 1,
    "It's slow, very slow, and " + "far too long, " * 12: 0,
}
ANNOTATIONS = "annotations/instances_val2017.json"


def write_data():
    os.mkdir("val2017")
    os.mkdir("annotations")
    images, boxes = [], []
    for number, (name, (_, objects)) in enumerate(PHOTOS.items()):
        image = Image.fromarray(getattr(data, name)())
        image.save(f"val2017/{name}.jpg")
        sides = {"height": image.height, "width": image.width}
        images.append({"id": number, "file_name": f"{name}.jpg", **sides})
        for label, box in objects:
            entry = {"image_id": number, "category_id": label, "bbox": box, "iscrowd": 0}
            boxes.append({"id": len(boxes) + 1, "area": box[2] * box[3], **entry})
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 91)]
    coco = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    Path(ANNOTATIONS).write_text(json.dumps(coco))
    Path("val_label.txt").write_text("".join(f"{n}.jpg {own[0]}\n" for n, own in PHOTOS.items()))
    lines = (f"{sentence}\t{label}\n" for sentence, label in SENTENCES.items())
    Path("dev.tsv").write_text("sentence\tlabel\n" + "".join(lines), "utf-8")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Runs the page, and returns the Python names that it defines."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("recipes"))
        write_data()
        yield manual.run("docs/model-recipes.md", frameworks=True)[1]


def photos():
    return [Image.open(f"val2017/{name}.jpg") for name in PHOTOS]


def prepared(model, image):
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    return processor(image, return_tensors="pt")["pixel_values"]


def exported(name, column):
    return tensordb.open(f"{name}_inputs").load()[column]


def assert_agrees(name, *outputs):
    """The framework's own results stand in for a device that writes float16."""
    names = [Path(key).stem + ".bin" for key in tensordb.open(f"{name}_golden").load().row_keys]
    for index, batches in enumerate(outputs):
        halves = [np.asarray(batch).astype(np.float16) for batch in batches]
        leave_results(f"{name}_device", halves, names, "msame", index)
    found = tensordb.compare(f"{name}_device", f"{name}_golden", f"{name}.onnx")
    assert found.ok and found.outputs[0]["relative_error"] < 1e-3


@torch.no_grad()
def test_resnet50(page):
    inputs = torch.cat([prepared("microsoft/resnet-50", image) for image in photos()])
    identical(exported("resnet50", "image"), inputs)
    logits = page["resnet50"](torch.cat([inputs, inputs[:1] * 0])).logits
    assert_agrees("resnet50", logits.split(2))
    labels = torch.tensor([label for label, _ in PHOTOS.values()])
    expected = (logits[:3].topk(5).indices == labels[:, None]).sum().item() / 3
    found = tensordb.score("resnet50_golden", "resnet50_inputs", "label", "top5")
    assert found["top5"] == expected >= 2 / 3


@torch.no_grad()
def test_resnet18(page):
    model = page["resnet18"]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack(list(map(transform, photos())))
    identical(exported("resnet18", "image"), inputs)
    assert_agrees("resnet18", model(inputs).split(1))
    assert tensordb.score("resnet18_golden", "val_label.txt", metrics="top5")["top5"] >= 2 / 3


@torch.no_grad()
def test_distilbert(page):
    tokenizer = transformers.AutoTokenizer.from_pretrained(page["sst2"].name_or_path)
    tokens = tokenizer(
        list(SENTENCES), padding="max_length", truncation=True, max_length=32, return_tensors="pt"
    )
    inputs = [tokens[name] for name in ("input_ids", "attention_mask")]
    identical(exported("sst2", "input_ids"), inputs[0])
    identical(exported("sst2", "attention_mask"), inputs[1])
    assert_agrees("sst2", page["sst2"](*inputs).logits.split(2))
    assert tensordb.score("sst2_golden", "sst2_inputs", "label", "mcc")["mcc"] == 1


@torch.no_grad()
def test_detr(page, cli):
    name, found, outputs = "facebook/detr-resnet-50", [], []
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    for number, (image, ours) in enumerate(zip(photos(), exported("detr", "image"), strict=True)):
        identical(ours, prepared(name, image)[0])
        outputs.append(page["detr"](prepared(name, image)))
        [own] = processor.post_process_object_detection(outputs[-1], 0, [image.size[::-1]])
        for score, label, box in zip(
            *(own[k].tolist() for k in ("scores", "labels", "boxes")), strict=True
        ):
            box = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
            found.append({"image_id": number, "category_id": label, "bbox": box, "score": score})
    assert_agrees("detr", [each.logits for each in outputs], [each.pred_boxes for each in outputs])
    truth = COCO(ANNOTATIONS)
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    steps = [
        'pred_boxes |= box_format("cxcywh") | undo_resize(1, height, width)',
        "result = detections(pred_boxes, (logits | softmax)[:, :-1])",
    ]
    score = tensordb.score("detr_golden", ANNOTATIONS, "category_ids", "map", steps=steps)
    assert list(score.metrics.values()) == pytest.approx(evaluation.stats[:3], abs=1e-12)
    assert score["map50"] > 0.7


def test_mindir(page, monkeypatch):
    monkeypatch.syspath_prepend(".")
    script = importlib.import_module("make_network")
    model, tensor = tensordb.inspect("network.mindir"), script.mindspore.Tensor
    assert [(t.name, t.layout) for t in model.inputs] == [
        ("features", "float32[2,4]"),
        ("offset", "float32[2,1]"),
    ]
    offsets = np.arange(6, dtype=np.float32)[:, None]
    expected = script.network(tensor(script.features), tensor(offsets))
    for index, (values, output) in enumerate(zip(expected, model.outputs, strict=True)):
        batches = np.split(values.asnumpy(), 3)
        assert (output.dtype, output.shape) == (batches[0].dtype, batches[0].shape)
        leave_results("network_device", batches, output=index)
    found = tensordb.compare("network_device", "network_golden", maximum={"max_error": 1e-5})
    assert found.ok and len(found.outputs) == 2


@pytest.mark.parametrize("name", ["resnet50", "resnet18", "sst2", "detr"])
def test_the_signature_is_what_the_onnx_package_reads(page, name):
    graph, model = onnx.load(f"{name}.onnx").graph, tensordb.inspect(f"{name}.onnx")
    for theirs, ours in zip(
        [*graph.input, *graph.output], [*model.inputs, *model.outputs], strict=True
    ):
        kind = theirs.type.tensor_type
        shape = tuple(
            axis.dim_value if axis.HasField("dim_value") else -1 for axis in kind.shape.dim
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        assert (ours.name, ours.dtype, ours.shape) == (theirs.name, dtype, shape)
